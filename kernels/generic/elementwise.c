#include <math.h>

#include "generic/generic.h"

void iop_uk_scale_generic(int64_t n, float factor, float *x) {
    for (int64_t i = 0; i < n; i++)
        x[i] *= factor;
}

void iop_uk_blend_generic(int64_t n, float alpha, const float *x, float beta, float *y) {
    for (int64_t i = 0; i < n; i++)
        y[i] = alpha * x[i] + beta * y[i];
}

void iop_uk_softcap_generic(int64_t n, float cap, float *x) {
    for (int64_t i = 0; i < n; i++)
        x[i] = cap * tanhf(x[i] / cap);
}

static float times_sigmoid(float value, float x) {
    return value / (1 + expf(-x));
}

/* Comparisons, not fminf, so that NaN stays NaN. */
static float at_most(float x, float limit) {
    return x > limit ? limit : x;
}

static float activate(int32_t activation, float alpha, float limit, float g, float u) {
    switch (activation) {
    case IOP_ACTIVATION_SILU: return times_sigmoid(g, g) * u;
    case IOP_ACTIVATION_GELU: return 0.5f * g * erfcf(-g * (float)M_SQRT1_2) * u;
    case IOP_ACTIVATION_GELU_TANH: /* (1 + tanh x) / 2 is the sigmoid of 2x, which does not cancel */
        return times_sigmoid(g, (float)(M_2_SQRTPI * M_SQRT2) * (g + 0.044715f * g * g * g)) * u;
    default: g = at_most(g, limit); return times_sigmoid(g, alpha * g) * (1 - at_most(-at_most(u, limit), limit));
    }
}

void iop_uk_activate_generic(int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up) {
    for (int64_t i = 0; i < n; i++)
        gate[i] = activate(activation, alpha, limit, gate[i], up[i]);
}
