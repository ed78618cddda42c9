/* A twin is two vectors of f32: the unit of work, because that many 16-bit values fill one.
 * Needs `vector`, LANES, HAS_MASKS, splat, fused, larger and smaller. */
#ifndef IOP_KERNELS_TEMPLATES_TWINS_H
#define IOP_KERNELS_TEMPLATES_TWINS_H

#include "templates/basics.h"

/* In these two NaN stays NaN. */
INLINE vector at_most(float limit, vector x) {
    return smaller(splat(limit), x);
}

INLINE vector at_least(float limit, vector x) {
    return larger(splat(limit), x);
}

/* The coefficients run from the constant one. */
INLINE vector polynomial(vector x, const float *coefficients, int count) {
    vector result = splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) result = fused(result, x, splat(coefficients[i]));
    return result;
}

typedef struct twin {
    vector low;
    vector high;
} twin;

INLINE int64_t twin_bytes(int32_t dtype) {
    return 2 * LANES * iop_element_bytes(dtype);
}

INLINE twin times(twin a, twin b) {
    return (twin){a.low * b.low, a.high * b.high};
}

INLINE twin plus(twin a, twin b) {
    return (twin){a.low + b.low, a.high + b.high};
}

INLINE twin times_plus(twin a, twin b, twin c) {
    return (twin){fused(a.low, b.low, c.low), fused(a.high, b.high, c.high)};
}

INLINE twin all_lanes(float value) {
    return (twin){splat(value), splat(value)};
}

/* Runs step(..., i, count) over [first, end). The count is a constant for whole twins and, without masks, for halves.
 */
#define IN_TWINS_FROM(first, end, step, ...)                                                                           \
    do {                                                                                                               \
        const int64_t end_ = (end);                                                                                    \
        int64_t at_ = (first);                                                                                         \
        for (; at_ + 2 * LANES <= end_; at_ += 2 * LANES)                                                              \
            step(__VA_ARGS__, at_, 2 * LANES);                                                                         \
        if (!HAS_MASKS && end_ - at_ == LANES)                                                                         \
            step(__VA_ARGS__, at_, LANES);                                                                             \
        else if (at_ < end_)                                                                                           \
            step(__VA_ARGS__, at_, (end_ - at_) & (2 * LANES - 1));                                                    \
    } while (0)

#define IN_TWINS(n, ...) IN_TWINS_FROM(0, n, __VA_ARGS__)

#endif
