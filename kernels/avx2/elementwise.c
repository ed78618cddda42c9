#include "avx2/functions.h"

typedef enum operation { SCALE = -3, BLEND = -2, SOFTCAP = -1 /* from 0: iop_activation */ } operation;

INLINE __m256 gelu_tanh(__m256 g) {
    /* (1 + tanh x) / 2 is the sigmoid of 2x, which does not cancel. */
    const __m256 inner = _mm256_fmadd_ps(_mm256_mul_ps(g, g), _mm256_mul_ps(g, _mm256_set1_ps(0.044715f)), g);
    return _mm256_div_ps(g, one_plus_exp((float)(-M_2_SQRTPI * M_SQRT2), inner));
}

INLINE __m256 swiglu_clamped(__m256 g, __m256 u, float alpha, float limit) {
    g = _mm256_min_ps(_mm256_set1_ps(limit), g);
    u = _mm256_max_ps(_mm256_set1_ps(-limit), _mm256_min_ps(_mm256_set1_ps(limit), u));
    return _mm256_mul_ps(_mm256_div_ps(g, one_plus_exp(-alpha, g)), _mm256_add_ps(u, _mm256_set1_ps(1)));
}

/* The new y, from the old one, another row's x and two parameters. */
INLINE __m256 apply(int32_t what, __m256 y, __m256 x, float first, float second) {
    switch (what) {
    case SCALE: return _mm256_mul_ps(y, _mm256_set1_ps(first));
    case BLEND: return _mm256_fmadd_ps(x, _mm256_set1_ps(first), _mm256_mul_ps(y, _mm256_set1_ps(second)));
    case SOFTCAP:
        return _mm256_mul_ps(_mm256_set1_ps(first), hyperbolic_tangent(_mm256_mul_ps(y, _mm256_set1_ps(second))));
    case IOP_ACTIVATION_SILU: return _mm256_mul_ps(_mm256_div_ps(y, one_plus_exp(-1, y)), x);
    case IOP_ACTIVATION_GELU: return _mm256_mul_ps(_mm256_mul_ps(y, normal_distribution(y)), x);
    case IOP_ACTIVATION_GELU_TANH: return _mm256_mul_ps(gelu_tanh(y), x);
    default: return swiglu_clamped(y, x, first, second);
    }
}

INLINE void step(int32_t what, float *y, const float *x, float first, float second, int64_t i, int64_t n) {
    const sixteen old = load_some(IOP_F32, y + i, n);
    const sixteen other = what == SCALE || what == SOFTCAP ? old : load_some(IOP_F32, x + i, n);
    const sixteen result = {apply(what, old.low, other.low, first, second),
                            apply(what, old.high, other.high, first, second)};
    store_some(IOP_F32, y + i, result, n);
}

INLINE void update(int32_t what, int64_t n, float *y, const float *x, float first, float second) {
    IN_SIXTEENS(n, step, what, y, x, first, second);
}

void iop_uk_scale_avx2(int64_t n, float factor, float *x) {
    update(SCALE, n, x, x, factor, 0);
}

void iop_uk_blend_avx2(int64_t n, float alpha, const float *x, float beta, float *y) {
    update(BLEND, n, y, x, alpha, beta);
}

void iop_uk_softcap_avx2(int64_t n, float cap, float *x) {
    update(SOFTCAP, n, x, x, cap, 1 / cap);
}

void iop_uk_activate_avx2(int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up) {
    switch (activation) {
    case IOP_ACTIVATION_SILU: update(IOP_ACTIVATION_SILU, n, gate, up, alpha, limit); break;
    case IOP_ACTIVATION_GELU: update(IOP_ACTIVATION_GELU, n, gate, up, alpha, limit); break;
    case IOP_ACTIVATION_GELU_TANH: update(IOP_ACTIVATION_GELU_TANH, n, gate, up, alpha, limit); break;
    default: update(IOP_ACTIVATION_SWIGLU_CLAMPED, n, gate, up, alpha, limit); break;
    }
}
