/* What workloads' calls are built from. They are laid out as a serving engine would have them. */
#ifndef BENCH_BUILDERS_H
#define BENCH_BUILDERS_H

#include "workloads.h"

#define BLOCK_SIZE 16
#define EPS 1e-6

static inline int64_t or_default(int64_t value, int64_t fallback) {
    return value ? value : fallback;
}

static inline int32_t dtype_of(const workload *w) {
    return (int32_t)or_default(w->dtype, IOP_BF16);
}

static inline int64_t plain_size(const workload *w) {
    return or_default(w->plain_size, 128);
}

static inline int64_t rotary_size(const workload *w) {
    return or_default(w->rotary_size, 64);
}

static inline int64_t blocks_for(int64_t positions) {
    return (positions + BLOCK_SIZE - 1) / BLOCK_SIZE;
}

static inline call make_call(arena *memory, const char *op, const void *args) {
    return call_create(memory, iop_operator_find(op), args);
}

static inline iop_tensor random_rows(const workload *w, arena *memory, int64_t rows, int64_t width) {
    return random_tensor(memory, iop_tensor_2d(NULL, dtype_of(w), rows, width));
}

static inline iop_tensor random_heads(const workload *w, arena *memory, int64_t rows, int64_t heads, int64_t size) {
    return random_tensor(memory, iop_tensor_3d(NULL, dtype_of(w), rows, heads, size));
}

static inline iop_tensor random_vector(const workload *w, arena *memory, int64_t size) {
    return random_tensor(memory, iop_tensor_1d(NULL, dtype_of(w), size));
}

iop_tensor consecutive_positions(const workload *w, arena *memory);
iop_tensor rotary_table(const workload *w, arena *memory, int64_t size);
iop_tensor shuffled_slots(const workload *w, arena *memory);

#endif
