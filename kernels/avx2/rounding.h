/* Rounds activations to 8 bits. */
#ifndef IOP_KERNELS_AVX2_ROUNDING_H
#define IOP_KERNELS_AVX2_ROUNDING_H

#include "avx2/vectors.h"

/* From the bits of magnitudes. */
INLINE iop_rounding rounding_for_lanes(__m256i largest) {
    __m128i best = _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    best = _mm_max_epi32(best, _mm_shuffle_epi32(best, 0x4e));
    best = _mm_max_epi32(best, _mm_shuffle_epi32(best, 0xb1));
    return iop_rounding_for(_mm_cvtss_f32(_mm_castsi128_ps(best)));
}

/* Sixteen codes as 16-bit values: 0-3, 8-11, 4-7, 12-15. They are arbitrary if the scale is NaN. */
INLINE __m256i round_16(twin x, iop_rounding rounding) {
    const twin boosted = times(x, all_lanes(rounding.boost));
    const twin scaled = times(boosted, all_lanes(rounding.inverse));
    return _mm256_packs_epi32(_mm256_cvtps_epi32(scaled.low), _mm256_cvtps_epi32(scaled.high));
}

#endif
