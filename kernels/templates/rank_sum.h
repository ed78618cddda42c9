/* The communicator's sum, as sums.h describes it. */
#ifndef IOP_KERNELS_TEMPLATES_RANK_SUM_H
#define IOP_KERNELS_TEMPLATES_RANK_SUM_H

#include "sums.h"

/* Most parts lie in another core's cache, which is further away than the CPU's own prefetching assumes. */
#define SUM_PREFETCH_BYTES 1024

INLINE vector with_one_nan(vector x) {
    typedef int32_t words __attribute__((vector_size(sizeof(vector))));
    const words is_nan = x != x; /* NOLINT(misc-redundant-expression) */
    return (vector)((is_nan & IOP_SUM_NAN) | (~is_nan & (words)x));
}

INLINE twin load_term(int32_t dtype, const void *part, int64_t at, int64_t n) {
    prefetch_lines(element(dtype, part, at), SUM_PREFETCH_BYTES, twin_bytes(dtype));
    return load_operand(dtype, element(dtype, part, at), n);
}

INLINE void sum_step(int32_t dtype, const void *const *parts, int32_t count, void *out, int64_t at, int64_t n) {
    twin sum = load_term(dtype, parts[0], at, n);
    for (int32_t part = 1; part < count; part++)
        sum = plus(sum, load_term(dtype, parts[part], at, n));
    store_operand(dtype, false, element(dtype, out, at), (twin){with_one_nan(sum.low), with_one_nan(sum.high)}, n);
}

INLINE void sum_typed(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    IN_TWINS(n, sum_step, dtype, parts, count, out);
}

INLINE void sum_parts(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    if (count == 2) {
        const void *const pair[] = {parts[0], parts[1]}; /* a copy, which can stay in registers */
        WITH_FLOAT_TYPE(dtype, sum_typed, n, pair, 2, out);
    } else {
        WITH_FLOAT_TYPE(dtype, sum_typed, n, parts, count, out);
    }
}

#endif
