/* What templates/integer_products.h is written in, but for the products themselves. */
#ifndef IOP_KERNELS_AVX512_INTEGERS_H
#define IOP_KERNELS_AVX512_INTEGERS_H

#include "avx512/codes.h"

#define WIDE_ROWS 8
#define NARROW_ROWS 8
#define EACH_WIDE_HEIGHT EACH_HEIGHT_TO_8
#define EACH_NARROW_HEIGHT EACH_HEIGHT_TO_8

typedef __m512i words;
typedef vector panel_row;

INLINE vector part_of(panel_row row, int64_t part) {
    (void)part;
    return row;
}

INLINE vector load_vector(const float *from) {
    return _mm512_loadu_ps(from);
}

INLINE void store_vector(float *to, vector x) {
    _mm512_storeu_ps(to, x);
}

INLINE words no_words(void) {
    return _mm512_setzero_si512();
}

INLINE words load_words(const void *from) {
    return _mm512_loadu_si512(from);
}

INLINE words splat_word(const void *from) {
    return _mm512_set1_epi32(read_word(from));
}

INLINE words add_words(words a, words b) {
    return _mm512_add_epi32(a, b);
}

INLINE vector to_floats(words x) {
    return _mm512_cvtepi32_ps(x);
}

INLINE words widen_codes(const void *from) {
    return _mm512_cvtepi8_epi16(load_256(from, 32));
}

/* The low or high nibbles as bytes; for mxfp4, its doubled values plus `offset`. */
INLINE words nibbles_of(int32_t format, words codes, int64_t high, char offset) {
    const words nibbles = _mm512_and_si512(high ? _mm512_srli_epi32(codes, 4) : codes, _mm512_set1_epi8(15));
    if (format != IOP_FORMAT_MXFP4) return nibbles;
    static const int8_t doubled[64] = {IOP_DOUBLED_E2M1, IOP_DOUBLED_E2M1, IOP_DOUBLED_E2M1, IOP_DOUBLED_E2M1};
    return _mm512_shuffle_epi8(_mm512_add_epi8(load_words(doubled), _mm512_set1_epi8(offset)), nibbles);
}

#endif
