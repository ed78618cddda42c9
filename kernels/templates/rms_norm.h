#ifndef IOP_KERNELS_TEMPLATES_RMS_NORM_H
#define IOP_KERNELS_TEMPLATES_RMS_NORM_H

#include "templates/norms.h"

typedef struct row {
    const char *x;
    char *residual;
    char *out;
    const float *weight;
    const float *bias;
    int64_t next_x; /* bytes to the row that is prefetched */
    int64_t next_residual;
    float factor;
} row;

INLINE void normalize(int32_t dtype, bool with_residual, bool bypass, const row *r, int64_t i, int64_t n) {
    twin y = read_sum(dtype, r->x, with_residual ? r->residual : NULL, i, n);
    prefetch_lines(element(dtype, r->x, i), r->next_x, twin_bytes(dtype));
    if (with_residual) {
        prefetch_lines(element(dtype, r->residual, i), r->next_residual, twin_bytes(dtype));
        store_operand(dtype, false, element(dtype, r->residual, i), y, n);
    }
    y = times(y, all_lanes(r->factor));
    if (r->weight) y = times(y, load_as_operand(dtype, r->weight + i, n));
    if (r->bias) y = plus(y, load_as_operand(dtype, r->bias + i, n));
    store_operand(dtype, bypass, element(dtype, r->out, i), y, n);
}

/* Whole cache lines of `out`. The usual norm, with a weight and nothing else, gets a loop without branches. */
INLINE void normalize_past_cache(int32_t dtype, bool with_residual, row r, int64_t first, int64_t end) {
    if (r.weight && !r.bias) {
        _Pragma("GCC unroll 2") for (int64_t i = first; i < end; i += 2 * LANES)
            normalize(dtype, with_residual, true, &r, i, 2 * LANES);
        return;
    }
    for (int64_t i = first; i < end; i += 2 * LANES)
        normalize(dtype, with_residual, true, &r, i, 2 * LANES);
}

INLINE void normalize_rows(int32_t dtype, bool with_residual, const iop_norm *norm) {
    const int64_t bytes = iop_element_bytes(dtype), length = norm->length;
    for (int64_t index = 0; index < norm->rows; index++) {
        row r = {
            .x = element(dtype, norm->x.data, index * norm->x.stride),
            .residual = with_residual ? element(dtype, norm->residual.data, index * norm->residual.stride) : NULL,
            .out = element(dtype, norm->out.data, index * norm->out.stride),
            .weight = norm->weight,
            .bias = norm->bias,
            .next_x = norm->rows > 1 ? norm->x.stride * bytes : 0,
            .next_residual = norm->rows > 1 ? norm->residual.stride * bytes : 0,
        };
        r.factor = inverse_rms(sum_of_squares(dtype, r.x, r.residual, length), length, norm->eps);
        int64_t plain = length, bypassed = 0; /* only whole cache lines bypass */
        if (norm->bypass_cache) {
            plain = iop_min(length, (int64_t)(-(uintptr_t)r.out & 63) / bytes);
            const int64_t unit = iop_max(LINE_BYTES / bytes, 2 * LANES);
            bypassed = (length - plain) / unit * unit;
        }
        IN_TWINS(plain, normalize, dtype, with_residual, false, &r);
        normalize_past_cache(dtype, with_residual, r, plain, plain + bypassed);
        IN_TWINS_FROM(plain + bypassed, length, normalize, dtype, with_residual, false, &r);
    }
}

INLINE void rms_norm(int32_t dtype, const iop_norm *norm) {
    if (norm->residual.data)
        normalize_rows(dtype, true, norm);
    else
        normalize_rows(dtype, false, norm);
}

#endif
