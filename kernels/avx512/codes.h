/* Reads a panel of codes, whose sixteen columns are one vector. */
#ifndef IOP_KERNELS_AVX512_CODES_H
#define IOP_KERNELS_AVX512_CODES_H

#include "avx512/vectors.h"
#include "templates/code_walk.h"

/* A group's sixteen bytes of scales or zeros. */
INLINE __m512i load_group_bytes(const void *all, int64_t group) {
    const char *from = (const char *)all + group * LANES;
    prefetch(from, STREAM_AHEAD_BYTES);
    return _mm512_cvtepu8_epi32(load_128(from, LANES));
}

INLINE vector load_float_scales(int32_t dtype, const void *scales, int64_t group) {
    const char *from = element(dtype, scales, group * LANES);
    prefetch(from, STREAM_AHEAD_BYTES);
    return load_16(dtype, from, LANES);
}

/* As iop_scale_at. */
INLINE vector load_scales(int32_t format, const iop_code_panel *b, int64_t group) {
    if (format != IOP_FORMAT_MXFP4) return WITH_FLOAT_TYPE(b->scale_dtype, load_float_scales, b->scales, group);
    const __m512i codes = load_group_bytes(b->scales, group), one = _mm512_set1_epi32(1);
    return _mm512_castsi512_ps(_mm512_max_epi32(_mm512_slli_epi32(_mm512_sub_epi32(codes, one), 23),
                                                _mm512_slli_epi32(_mm512_add_epi32(codes, one), 21)));
}

/* Minus the zero points of int4, plus `offset`. */
INLINE vector load_negated_zeros(const iop_code_panel *b, int64_t group, float offset) {
    if (!b->zeros) return splat(offset - IOP_INT4_ZERO);
    return offset - _mm512_cvtepi32_ps(load_group_bytes(b->zeros, group));
}

/* An integer code is widened where it lies: it is put under an exponent that gives its lowest bit the weight 1, and
 * that power of two is subtracted along with the zero point. This is exact, and needs no shift and no conversion. */
INLINE float power_under(int64_t bit) {
    return (float)(1 << (23 - bit));
}

#define NIBBLE_PLACES 4 /* at most. Each takes three registers, and the later nibbles are shifted to them. */

/* What a group of steps shares. */
typedef struct group_factors {
    vector scales; /* of the values that decode_line gives */
    vector offsets[NIBBLE_PLACES];
    int64_t places;
} group_factors;

INLINE group_factors load_group(int32_t format, const iop_code_panel *b, int64_t group, int64_t places) {
    group_factors g = {.scales = load_scales(format, b, group), .places = places};
    if (format == IOP_FORMAT_FP8) g.scales *= 256;
    if (format != IOP_FORMAT_INT4) return g;
    const vector negated_zeros = load_negated_zeros(b, group, 0);
    UNROLL for (int64_t place = 0; place < places; place++) g.offsets[place] = negated_zeros - power_under(4 * place);
    return g;
}

/* `flip` is the bits of the code that are inverted. */
INLINE vector lift_code(__m512i words, int64_t bit, int32_t mask, uint32_t flip) {
    return _mm512_castsi512_ps(_mm512_ternarylogic_epi32(
        words, _mm512_set1_epi32(mask << bit),
        _mm512_set1_epi32((int32_t)(iop_f32_bits(power_under(bit)) | flip << bit)), (BITS_A & BITS_B) ^ BITS_C));
}

/* The values at depth k of a quarter, without their scales. */
INLINE vector decode_line(int32_t format, const uint8_t *quarter, int64_t k, const group_factors *g) {
    if (format == IOP_FORMAT_FP8) {
        /* Multiplying a pair by 128 and 0 sign-extends and shifts one of its codes. */
        const __m512i shifted = _mm512_maddubs_epi16(_mm512_set1_epi16(k % 2 ? INT16_MIN : 0x80),
                                                     _mm512_loadu_si512(quarter + k / 4 * LINE_BYTES));
        const twin values = widen_halves(fp8_as_halves(shifted));
        return k / 2 % 2 ? values.high : values.low;
    }
    if (format == IOP_FORMAT_INT8) {
        const __m512i pairs = _mm512_cvtepu16_epi32(load_256(quarter + k / 2 * 32, 32));
        return lift_code(pairs, k % 2 * 8, 0xff, 0x80) - (power_under(k % 2 * 8) + 0x80);
    }
    const __m512i words = _mm512_loadu_si512(quarter);
    if (format == IOP_FORMAT_MXFP4) {
        static const float doubled[LANES] = {IOP_DOUBLED_E2M1};
        return _mm512_permutexvar_ps(k ? _mm512_srli_epi32(words, (unsigned)(4 * k)) : words, _mm512_loadu_ps(doubled));
    }
    const int64_t place = k % g->places;
    const __m512i shifted = k == place ? words : _mm512_srli_epi32(words, (unsigned)(4 * (k - place)));
    return lift_code(shifted, 4 * place, 15, 0) + g->offsets[place];
}

#endif
