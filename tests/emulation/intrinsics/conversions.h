#ifndef TEST_EMULATION_CONVERSIONS_H
#define TEST_EMULATION_CONVERSIONS_H

#include "lanes.h"

#define SOFT_CONVERSION(to_type, name, from_type, to, from, count)                                                     \
    SOFT_LANEWISE(to_type, name, (from_type a), to, count, SOFT_LANE(a, from, i))

SOFT_CONVERSION(__m512i, _mm512_cvtepi8_epi32, __m128i, i32, i8, 16)
SOFT_CONVERSION(__m512i, _mm512_cvtepu8_epi32, __m128i, i32, u8, 16)
SOFT_CONVERSION(__m512i, _mm512_cvtepu8_epi16, __m256i, i16, u8, 32)
SOFT_CONVERSION(__m512i, _mm512_cvtepi16_epi32, __m256i, i32, i16, 16)
SOFT_CONVERSION(__m512i, _mm512_cvtepu16_epi32, __m256i, i32, u16, 16)
SOFT_CONVERSION(__m512i, _mm512_cvtepu32_epi64, __m256i, i64, u32, 8)
SOFT_CONVERSION(__m256i, _mm512_cvtepi32_epi16, __m512i, u16, u32, 16)
SOFT_CONVERSION(__m128i, _mm512_cvtepi32_epi8, __m512i, u8, u32, 16)
SOFT_CONVERSION(__m128i, _mm256_cvtepi16_epi8, __m256i, u8, u16, 16)
SOFT_CONVERSION(__m512, _mm512_cvtepi32_ps, __m512i, f32, i32, 16)

SOFT_LANEWISE(__m512i, _mm512_cvtps_epi32, (__m512 a), m256i, 2, _mm256_cvtps_epi32(SOFT_LANE(a, m256, i)))
SOFT_LANEWISE(__m512i, _mm512_cvttps_epi32, (__m512 a), m256i, 2, _mm256_cvttps_epi32(SOFT_LANE(a, m256, i)))
SOFT_LANEWISE(__m512, _mm512_cvtph_ps, (__m256i a), m256, 2, _mm256_cvtph_ps(SOFT_LANE(a, m128i, i)))

static inline __m128i soft_round_to_f16(__m256 a, int rounding) {
    if (rounding & 3) model_fault("only rounding to nearest is modelled");
    return _mm256_cvtps_ph(a, _MM_FROUND_TO_NEAREST_INT);
}
SOFT_LANEWISE(__m256i, _mm512_cvtps_ph, (__m512 a, int rounding), m128i, 2,
              soft_round_to_f16(SOFT_LANE(a, m256, i), rounding))

SOFT_FUNCTION(float, _mm512_cvtss_f32, (__m512 a)) {
    return SOFT_LANE(a, f32, 0);
}

SOFT_FUNCTION(int, _mm512_cvtsi512_si32, (__m512i a)) {
    return SOFT_LANE(a, i32, 0);
}

#define _mm512_zextsi128_si512(a) _mm512_inserti32x4(_mm512_setzero_si512(), a, 0)
#define _mm512_zextsi256_si512(a) _mm512_inserti64x4(_mm512_setzero_si512(), a, 0)

#endif
