/* Index tensors, whose values only the device can check. The first bad one is kept for the next synchronisation. */
#pragma once

#include "values.cuh"

/* In host memory that the device can write. The strings are host addresses, which the device only carries. */
struct fault {
    const char *operator_name;
    const char *argument;
    int64_t row; /* -1 for a tensor of rank 1 */
    int64_t column;
    int64_t value;
    int64_t lowest;
    int64_t highest;
    int complete;
};

struct fault_log {
    int *claimed; /* in device memory, where an atomic can choose the first of many threads */
    fault *first;
};

/* The `lowest` of an index where every negative value is padding. */
constexpr int64_t ANY_NEGATIVE = INT64_MIN;

struct index_list {
    const void *data; /* NULL if absent */
    int64_t row_stride;
    int64_t lowest;
    int64_t highest;
    const char *operator_name;
    const char *argument;
    fault_log log;
    int32_t dtype;
    int32_t rank;

    ANYWHERE explicit operator bool() const {
        return dtype != IOP_DTYPE_NONE;
    }

    DEVICE int64_t unchecked(int64_t column, int64_t row = 0) const {
        const int64_t offset = row * row_stride + column;
        return dtype == IOP_I64 ? ((const int64_t *)data)[offset] : ((const int32_t *)data)[offset];
    }

    DEVICE bool admits(int64_t value) const {
        return value >= lowest && value <= highest;
    }

    DEVICE void report(int64_t column, int64_t row, int64_t value, int64_t low, int64_t high) const {
        if (atomicExch(log.claimed, 1)) return;
        *log.first = {operator_name, argument, rank == 2 ? row : -1, column, value, low, high, 0};
        __threadfence_system();
        *(volatile int *)&log.first->complete = 1;
    }

    /* Reports a value from `unchecked` if it is bad. */
    DEVICE bool accepts(int64_t value, int64_t column, int64_t row = 0) const {
        if (!admits(value)) report(column, row, value, lowest, highest);
        return admits(value);
    }

    /* A bad index is reported, and reads as -1. */
    DEVICE int64_t get(int64_t column, int64_t row = 0) const {
        const int64_t value = unchecked(column, row);
        return accepts(value, column, row) ? value : -1;
    }

    /* For a bound that depends on other data. A bad value is reported, and reads as the nearest good one. */
    DEVICE int64_t get_within(int64_t column, int64_t low, int64_t high) const {
        const int64_t value = unchecked(column);
        if (value < low || value > high) report(column, 0, value, low, high);
        return clamped(value, low, high);
    }
};
