/* Rounds activations to 8 bits, and makes the int8 operands of words.h. */
#include "avx512/transpose.h"

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE __m512i largest_bits(twin x) {
    return _mm512_max_epi32(_mm512_castps_si512(magnitude(x.low)), _mm512_castps_si512(magnitude(x.high)));
}

INLINE void widen_range(int32_t dtype, const void *x, __m512i *largest, int64_t i, int64_t n) {
    *largest = _mm512_max_epi32(*largest, largest_bits(load_some(dtype, element(dtype, x, i), n)));
}

INLINE iop_rounding rounding_of(int32_t dtype, int64_t n, const void *x) {
    __m512i largest = _mm512_setzero_si512();
    IN_TWINS(n, widen_range, dtype, x, &largest);
    return iop_rounding_for(iop_f32_from_bits((uint32_t)_mm512_reduce_max_epi32(largest)));
}

/* 32 codes as 16-bit values. They are arbitrary if the scale is NaN. */
INLINE __m512i round_twin(twin x, iop_rounding rounding) {
    x = times(times(x, all_lanes(rounding.boost)), all_lanes(rounding.inverse));
    const __m512i fours = _mm512_packs_epi32(_mm512_cvtps_epi32(x.low), _mm512_cvtps_epi32(x.high));
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), fours);
}

void iop_uk_round_wide_avx512(int64_t steps, const float *x, iop_wide_step *to) {
    const iop_rounding rounding = rounding_of(IOP_F32, steps * IOP_STEP_DEPTH, x);
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        _mm512_storeu_si512(to->codes, round_twin(load_some(IOP_F32, x, IOP_STEP_DEPTH), rounding));
        to->scale = rounding.scale;
    }
}

INLINE void round_narrow_step(int16_t offset, const float *x, iop_rounding rounding, iop_narrow_step *to) {
    const __m128i even_first = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    const __m256i codes =
        _mm256_shuffle_epi8(_mm512_cvtepi16_epi8(round_twin(load_some(IOP_F32, x, IOP_STEP_DEPTH), rounding)),
                            _mm256_set_m128i(even_first, even_first));
    store_256(to->codes, codes, sizeof codes);
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
    __m128i sums = _mm_add_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0x4e));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0xb1));
    const int32_t both = _mm_cvtsi128_si32(sums);
    const int16_t first = (int16_t)both, second = (int16_t)(both >> 16);
    to->offsets[0] = (int16_t)(-offset * first);
    to->offsets[1] = (int16_t)(-offset * second);
    to->sum = (float)(first + second);
    to->scale = rounding.scale;
}

/* Finding a rounding is a long chain, so several are found before any is used. */
void iop_uk_round_narrow_avx512(int32_t format, int64_t steps, const float *x, iop_narrow_step *to) {
    for (; steps > 0; steps -= LANES, x += LANES * IOP_STEP_DEPTH, to += LANES) {
        iop_rounding roundings[LANES];
        const int64_t count = iop_min(steps, LANES);
        for (int64_t i = 0; i < count; i++)
            roundings[i] = rounding_of(IOP_F32, IOP_STEP_DEPTH, x + i * IOP_STEP_DEPTH);
        for (int64_t i = 0; i < count; i++)
            round_narrow_step(iop_nibble_offset(format), x + i * IOP_STEP_DEPTH, roundings[i], to + i);
    }
}

INLINE void quad_step(int32_t dtype, const void *from, iop_rounding rounding, int8_t *to, int64_t i, int64_t n) {
    store_256(to + i, _mm512_cvtepi16_epi8(round_twin(load_some(dtype, element(dtype, from, i), n), rounding)),
              2 * LANES);
}

INLINE float quad_row(int32_t dtype, int64_t n, const void *from, int8_t *to) {
    const iop_rounding rounding = rounding_of(dtype, n, from);
    _mm512_storeu_si512(to + (n - 1) / IOP_QUAD_DEPTH * IOP_QUAD_DEPTH, _mm512_setzero_si512());
    IN_TWINS(n, quad_step, dtype, from, rounding, to);
    return rounding.scale;
}

float iop_uk_quad_row_avx512(int32_t dtype, int64_t n, const void *from, void *to) {
    return WITH_FLOAT_TYPE(dtype, quad_row, n, from, to);
}

void iop_uk_quad_codes_avx512(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming) {
    const iop_code_panel b = *codes;
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, steps);
    char *line = panel;
    for (int64_t step = 0; step < steps; step++) {
        iop_prefetch_turn(&prefetcher);
        UNROLL for (int64_t i = 0; i < 2 * IOP_PANEL_PLANES; i++, line += LINE_BYTES) _mm512_storeu_si512(
            line,
            interleave_halves(_mm512_loadu_si512(b.codes + i / 2 * b.plane_bytes + (2 * step + i % 2) * LINE_BYTES)));
    }
    if (steps % 2) memset(line, 0, IOP_STEP_BYTES / 2);
}
