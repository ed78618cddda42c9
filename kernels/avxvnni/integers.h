/* What templates/integer_products.h and templates/quads.h are written in. */
#ifndef IOP_KERNELS_AVXVNNI_INTEGERS_H
#define IOP_KERNELS_AVXVNNI_INTEGERS_H

#include "avx2/quantised_tiles.h"
#include "avxvnni/avxvnni.h"
#include "templates/tiles.h"

#define WIDE_ROWS SHORT_ROWS
#define NARROW_ROWS 4
#define EACH_WIDE_HEIGHT EACH_SHORT_HEIGHT
#define EACH_NARROW_HEIGHT EACH_HEIGHT_TO_4

typedef __m256i words;
typedef twin panel_row;

INLINE vector part_of(panel_row row, int64_t part) {
    return part ? row.high : row.low;
}

INLINE vector load_vector(const float *from) {
    return _mm256_loadu_ps(from);
}

INLINE void store_vector(float *to, vector x) {
    _mm256_storeu_ps(to, x);
}

INLINE words no_words(void) {
    return _mm256_setzero_si256();
}

INLINE words load_words(const void *from) {
    return load_256(from);
}

INLINE words splat_word(const void *from) {
    return _mm256_set1_epi32(read_word(from));
}

INLINE words add_words(words a, words b) {
    return _mm256_add_epi32(a, b);
}

INLINE int32_t sum_of_words(words x) {
    __m128i sums = _mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
    sums = _mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sums, _mm_shuffle_epi32(sums, 0xb1)));
}

INLINE vector to_floats(words x) {
    return _mm256_cvtepi32_ps(x);
}

INLINE words widen_codes(const void *from) {
    return _mm256_cvtepi8_epi16(load_128(from));
}

INLINE words add_pairs(words sums, words b, words a) {
    return _mm256_dpwssd_avx_epi32(sums, b, a);
}

INLINE words add_quads(words sums, words b, words a) {
    return _mm256_dpbusd_avx_epi32(sums, b, a);
}

#endif
