/* The RMS norm of a short row, within the fused operators. */
#pragma once

#include "threads.cuh"

/* What normalises the `length` values that read(first, count) gives. */
template <class Read>
DEVICE float inverse_rms(team sharers, int64_t length, float eps, Read read) {
    float squares = 0;
    sharers.for_runs(length, [&](int64_t first, int64_t count) {
        const run values = read(first, count);
        squares += sum_of(values * values);
    });
    return rsqrtf(sharers.sum(squares) / (float)length + eps);
}
