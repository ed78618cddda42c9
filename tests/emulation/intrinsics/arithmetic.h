#ifndef TEST_EMULATION_ARITHMETIC_H
#define TEST_EMULATION_ARITHMETIC_H

#include "lanes.h"

SOFT_LANEWISE(__m512i, _mm512_srai_epi32, (__m512i a, unsigned by), i32, 16,
              SOFT_LANE(a, i32, i) >> (by < 32 ? by : 31))

/* The tiles' two. Vectors are passed in memory 16 bytes at a time, so SIMDe's wider reads wait for the stores. */
#undef _mm512_set1_ps
#undef _mm512_fmadd_ps
SOFT_LANEWISE(__m512, _mm512_set1_ps, (float a), m128, 4, _mm_set1_ps(a))
SOFT_LANEWISE(__m512, _mm512_fmadd_ps, (__m512 a, __m512 b, __m512 c), m128, 4,
              _mm_fmadd_ps(SOFT_LANE(a, m128, i), SOFT_LANE(b, m128, i), SOFT_LANE(c, m128, i)))

/* SIMDe's flushes subnormals, and overflows in the power before it multiplies. */
static inline float soft_scale(float a, float b) {
    if (isinf(b) && !isnan(a)) return a * (b > 0 ? INFINITY : 0);
    if (isinf(b)) return b > 0 ? INFINITY : 0; /* even for a quiet NaN */
    return isnan(b) ? a + b : ldexpf(a, (int)floorf(b < -400 ? -400 : b > 400 ? 400 : b));
}
#undef _mm512_scalef_ps
#undef _mm512_mask_scalef_ps
#undef _mm512_maskz_scalef_ps
SOFT_LANEWISE(__m512, _mm512_scalef_ps, (__m512 a, __m512 b), f32, 16,
              soft_scale(SOFT_LANE(a, f32, i), SOFT_LANE(b, f32, i)))
#define _mm512_maskz_scalef_ps(mask, a, b) _mm512_maskz_mov_ps(mask, _mm512_scalef_ps(a, b))

/* Only the fraction above the floor. It is rounded down too, so that a tiny negative number does not give 1. */
static inline float soft_reduce(float a, int mode) {
    if (mode != (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)) model_fault("only reducing by the floor is modelled");
    if (isinf(a)) return 0;
    const float whole = floorf(a), fraction = a - whole;
    return fraction + whole > a ? nextafterf(fraction, 0) : fraction;
}
SOFT_LANEWISE(__m512, _mm512_reduce_ps, (__m512 a, int mode), f32, 16, soft_reduce(SOFT_LANE(a, f32, i), mode))

/* Halves are folded, as in gcc's and clang's. */
#define SOFT_REDUCTION(type, name, vector, member, fold)                                                               \
    SOFT_FUNCTION(type, name, (vector all)) {                                                                          \
        soft_vector lanes;                                                                                             \
        memcpy(&lanes, &all, sizeof all);                                                                              \
        for (int half = 8; half; half /= 2)                                                                            \
            for (int i = 0; i < half; i++) {                                                                           \
                const __typeof__(lanes.member[0]) a = lanes.member[i + half], b = lanes.member[i];                     \
                lanes.member[i] = (fold);                                                                              \
            }                                                                                                          \
        return (type)lanes.member[0];                                                                                  \
    }

SOFT_REDUCTION(float, _mm512_reduce_add_ps, __m512, f32, a + b)
SOFT_REDUCTION(float, _mm512_reduce_max_ps, __m512, f32, a > b ? a : b)
SOFT_REDUCTION(int, _mm512_reduce_add_epi32, __m512i, u32, a + b)
SOFT_REDUCTION(int, _mm512_reduce_max_epi32, __m512i, i32, a > b ? a : b)
SOFT_REDUCTION(int, _mm512_reduce_min_epi32, __m512i, i32, a < b ? a : b)
SOFT_REDUCTION(unsigned, _mm512_reduce_max_epu32, __m512i, u32, a > b ? a : b)

/* AVX-VNNI. The sums of pairs are widened before they are added, so nothing saturates. */
SOFT_FUNCTION(__m256i, _mm256_dpbusd_avx_epi32, (__m256i sums, __m256i a, __m256i b)) {
    const __m256i even =
        _mm256_madd_epi16(_mm256_and_si256(a, _mm256_set1_epi16(255)), _mm256_srai_epi16(_mm256_slli_epi16(b, 8), 8));
    const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a, 8), _mm256_srai_epi16(b, 8));
    return _mm256_add_epi32(sums, _mm256_add_epi32(even, odd));
}
#define _mm256_dpwssd_avx_epi32(sums, a, b) _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))

/* SIMDe's alias takes the wrong arguments. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* SIMDe's go a lane at a time. */
#undef _mm512_dpbusd_epi32
#undef _mm512_dpwssd_epi32
SOFT_LANEWISE(__m512i, _mm512_dpbusd_epi32, (__m512i sums, __m512i a, __m512i b), m256i, 2,
              _mm256_dpbusd_avx_epi32(SOFT_LANE(sums, m256i, i), SOFT_LANE(a, m256i, i), SOFT_LANE(b, m256i, i)))
SOFT_LANEWISE(__m512i, _mm512_dpwssd_epi32, (__m512i sums, __m512i a, __m512i b), m256i, 2,
              _mm256_dpwssd_avx_epi32(SOFT_LANE(sums, m256i, i), SOFT_LANE(a, m256i, i), SOFT_LANE(b, m256i, i)))

#endif
