/* Elementary functions. The polynomials are minimax fits, and NaN stays NaN. */
#ifndef IOP_KERNELS_AVX2_FUNCTIONS_H
#define IOP_KERNELS_AVX2_FUNCTIONS_H

#include "avx2/vectors.h"

/* The coefficients run from the constant one. */
INLINE __m256 polynomial(__m256 x, const float *coefficients, int count) {
    __m256 result = _mm256_set1_ps(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) result = _mm256_fmadd_ps(result, x, _mm256_set1_ps(coefficients[i]));
    return result;
}

/* 2^x for x <= 128, within 2e-7; exactly 0 below -126.5. */
INLINE __m256 power_of_two(__m256 x) {
    static const float fit[] = {
        1, 6.931469776e-01f, 2.402224209e-01f, 5.550733744e-02f, 9.671512649e-03f, 1.326472707e-03f};
    /* Adding this rounds to an integer and leaves it in the low bits, with the exponent's bias added. */
    const __m256 rounder = _mm256_set1_ps(0x1.8p23f + 127);
    x = _mm256_max_ps(_mm256_set1_ps(-127), x);
    const __m256 biased = _mm256_add_ps(x, rounder);
    const __m256 fraction = _mm256_sub_ps(x, _mm256_sub_ps(biased, rounder));
    const __m256 whole = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(biased), 23));
    return _mm256_mul_ps(polynomial(fraction, fit, IOP_COUNT(fit)), whole);
}

/* 1 + e^(factor * x) */
INLINE __m256 one_plus_exp(float factor, __m256 x) {
    const __m256 exponent = _mm256_mul_ps(x, _mm256_set1_ps(factor * (float)M_LOG2E));
    return _mm256_add_ps(_mm256_set1_ps(1), power_of_two(_mm256_min_ps(_mm256_set1_ps(128), exponent)));
}

INLINE __m256 hyperbolic_tangent(__m256 x) {
    /* Near zero the formula below cancels. */
    static const float fit[] = {1, -3.333314838e-01f, 1.332598731e-01f, -5.305295178e-02f, 1.725699362e-02f};
    const __m256 near = _mm256_mul_ps(x, polynomial(_mm256_mul_ps(x, x), fit, IOP_COUNT(fit)));
    const __m256 far = _mm256_sub_ps(_mm256_set1_ps(1), _mm256_div_ps(_mm256_set1_ps(2), one_plus_exp(2, x)));
    return _mm256_blendv_ps(far, near, _mm256_cmp_ps(magnitude(x), _mm256_set1_ps(0.5f), _CMP_LT_OQ));
}

/* The standard normal distribution, with a small relative error in the lower tail too. */
INLINE __m256 normal_distribution(__m256 x) {
    /* ln(erfc(z) / t) + z^2 in t = 1 / (1 + z/2), for z up to 10, past which erfc underflows. */
    static const float fit[] = {-1.265203992e+00f, 9.932153570e-01f,  4.372649911e-01f,
                                -2.271150053e-01f, 8.283679211e-01f,  -1.742919442e+00f,
                                1.437552603e+00f,  -5.354307742e-01f, 7.426811834e-02f};
    const __m256 one = _mm256_set1_ps(1), half = _mm256_set1_ps(0.5f);
    const __m256 z = _mm256_mul_ps(magnitude(x), _mm256_set1_ps((float)M_SQRT1_2));
    const __m256 t = _mm256_div_ps(one, _mm256_fmadd_ps(z, half, one));
    const __m256 exponent = _mm256_fnmadd_ps(z, z, polynomial(t, fit, IOP_COUNT(fit)));
    const __m256 tail =
        _mm256_mul_ps(_mm256_mul_ps(t, half), power_of_two(_mm256_mul_ps(exponent, _mm256_set1_ps((float)M_LOG2E))));
    return _mm256_blendv_ps(_mm256_sub_ps(one, tail), tail, x);
}

#endif
