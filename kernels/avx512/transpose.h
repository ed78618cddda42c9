#ifndef IOP_KERNELS_AVX512_TRANSPOSE_H
#define IOP_KERNELS_AVX512_TRANSPOSE_H

#include "avx512/vectors.h"

/* Sixteen vectors of sixteen 32-bit words: first within the quarters of four at a time, then the quarters. */
INLINE void transpose_words(__m512i x[LANES]) {
    UNROLL for (int i = 0; i < LANES; i += 4) {
        const __m512i a = _mm512_unpacklo_epi32(x[i], x[i + 1]), b = _mm512_unpackhi_epi32(x[i], x[i + 1]);
        const __m512i c = _mm512_unpacklo_epi32(x[i + 2], x[i + 3]), d = _mm512_unpackhi_epi32(x[i + 2], x[i + 3]);
        x[i] = _mm512_unpacklo_epi64(a, c);
        x[i + 1] = _mm512_unpackhi_epi64(a, c);
        x[i + 2] = _mm512_unpacklo_epi64(b, d);
        x[i + 3] = _mm512_unpackhi_epi64(b, d);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        const __m512i a = _mm512_shuffle_i32x4(x[i], x[i + 4], 0x44), b = _mm512_shuffle_i32x4(x[i], x[i + 4], 0xee);
        const __m512i c = _mm512_shuffle_i32x4(x[i + 8], x[i + 12], 0x44);
        const __m512i d = _mm512_shuffle_i32x4(x[i + 8], x[i + 12], 0xee);
        x[i] = _mm512_shuffle_i32x4(a, c, 0x88);
        x[i + 4] = _mm512_shuffle_i32x4(a, c, 0xdd);
        x[i + 8] = _mm512_shuffle_i32x4(b, d, 0x88);
        x[i + 12] = _mm512_shuffle_i32x4(b, d, 0xdd);
    }
}

/* The 16-bit values of the two halves of a vector take turns. */
INLINE __m512i interleave_halves(__m512i x) {
    static const uint16_t places[2 * LANES] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                               8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    return _mm512_permutexvar_epi16(_mm512_loadu_si512(places), x);
}

/* The reverse. */
INLINE __m512i separate_halves(__m512i x) {
    static const uint16_t places[2 * LANES] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                                               1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};
    return _mm512_permutexvar_epi16(_mm512_loadu_si512(places), x);
}

#endif
