/* The kernels that update a row of f32 in place. */
#ifndef IOP_KERNELS_TEMPLATES_ELEMENTWISE_H
#define IOP_KERNELS_TEMPLATES_ELEMENTWISE_H

#include "templates/functions.h"

typedef enum operation { SIGMOID = -4, SCALE = -3, SOFTCAP = -2, BLEND = -1 /* from 0: iop_activation */ } operation;

INLINE vector gelu_tanh(vector g) {
    /* (1 + tanh x) / 2 is the sigmoid of 2x, which does not cancel. */
    return g / one_plus_exp((float)(-M_2_SQRTPI * M_SQRT2), fused(g * g, g * 0.044715f, g));
}

INLINE vector swiglu_clamped(vector g, vector u, float alpha, float limit) {
    g = at_most(limit, g);
    return g / one_plus_exp(-alpha, g) * (at_least(-limit, at_most(limit, u)) + 1);
}

/* The new y, from the old one, another row's x and two parameters. */
INLINE vector apply(int32_t what, vector y, vector x, float first, float second) {
    switch (what) {
    case SIGMOID: return 1 / one_plus_exp(-1, y);
    case SCALE: return y * first;
    case SOFTCAP: return first * hyperbolic_tangent(y * second);
    case BLEND: return fused(x, splat(first), y * second);
    case IOP_ACTIVATION_SILU: return y / one_plus_exp(-1, y) * x;
    case IOP_ACTIVATION_GELU: return y * normal_distribution(y) * x;
    case IOP_ACTIVATION_GELU_TANH: return gelu_tanh(y) * x;
    default: return swiglu_clamped(y, x, first, second);
    }
}

INLINE void update_step(int32_t what, float *y, const float *x, float first, float second, int64_t i, int64_t n) {
    const twin old = load_some(IOP_F32, y + i, n), other = what < BLEND ? old : load_some(IOP_F32, x + i, n);
    const twin result = {apply(what, old.low, other.low, first, second),
                         apply(what, old.high, other.high, first, second)};
    store_some(IOP_F32, y + i, result, n);
}

INLINE void update(int32_t what, int64_t n, float *y, const float *x, float first, float second) {
    IN_TWINS(n, update_step, what, y, x, first, second);
}

INLINE void activate(int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up) {
    switch (activation) {
    case IOP_ACTIVATION_SILU: update(IOP_ACTIVATION_SILU, n, gate, up, alpha, limit); break;
    case IOP_ACTIVATION_GELU: update(IOP_ACTIVATION_GELU, n, gate, up, alpha, limit); break;
    case IOP_ACTIVATION_GELU_TANH: update(IOP_ACTIVATION_GELU_TANH, n, gate, up, alpha, limit); break;
    default: update(IOP_ACTIVATION_SWIGLU_CLAMPED, n, gate, up, alpha, limit); break;
    }
}

INLINE void max_magnitude_step(const float *x, twin *largest, int64_t i, int64_t n) {
    const twin values = load_some(IOP_F32, x + i, n);
    *largest = (twin){larger(magnitude(values.low), largest->low), larger(magnitude(values.high), largest->high)};
}

INLINE float max_magnitude(int64_t n, const float *x) {
    twin largest = all_lanes(0);
    IN_TWINS(n, max_magnitude_step, x, &largest);
    return largest_lane(larger(largest.low, largest.high));
}

#endif
