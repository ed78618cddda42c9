/* Makes the operands of the quantised products: rounds activations, and transposes stored rows into a panel. */
#include "avx2/rounding.h"

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE __m256i largest_lanes(int64_t steps, const float *x) {
    __m256i largest = _mm256_setzero_si256();
    for (int64_t step = 0; step < steps; step++) {
        UNROLL for (int64_t i = 0; i < IOP_STEP_DEPTH; i += LANES) largest =
            _mm256_max_epi32(largest, _mm256_castps_si256(magnitude(_mm256_loadu_ps(x + step * IOP_STEP_DEPTH + i))));
    }
    return largest;
}

void iop_uk_round_wide_avx2(int64_t steps, const float *x, iop_wide_step *to) {
    const iop_rounding rounding = rounding_for_lanes(largest_lanes(steps, x));
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        UNROLL for (int64_t i = 0; i < IOP_STEP_DEPTH; i += 2 * LANES) _mm256_storeu_si256(
            (void *)(to->codes + i),
            _mm256_permute4x64_epi64(round_16(load_some(IOP_F32, x + i, 2 * LANES), rounding), 0xd8));
        to->scale = rounding.scale;
    }
}

INLINE __m256i combine(bool largest, __m256i a, __m256i b) {
    return largest ? _mm256_max_epi32(a, b) : _mm256_add_epi16(a, b);
}

/* Lane i is the largest lane of v[i], or else the sum of its lanes, in two halves of 16 bits. */
INLINE __m256i reduce_each(bool largest, const __m256i v[LANES]) {
    __m256i twos[4], fours[2];
    UNROLL for (int64_t i = 0; i < 4; i++) twos[i] =
        combine(largest, _mm256_unpacklo_epi32(v[2 * i], v[2 * i + 1]), _mm256_unpackhi_epi32(v[2 * i], v[2 * i + 1]));
    UNROLL for (int64_t i = 0; i < 2; i++) fours[i] =
        combine(largest, _mm256_unpacklo_epi64(twos[2 * i], twos[2 * i + 1]),
                _mm256_unpackhi_epi64(twos[2 * i], twos[2 * i + 1]));
    return combine(largest, _mm256_permute2x128_si256(fours[0], fours[1], 0x20),
                   _mm256_permute2x128_si256(fours[0], fours[1], 0x31));
}

typedef struct roundings {
    float boosts[LANES];
    float inverses[LANES];
    float scales[LANES];
} roundings;

/* iop_rounding_for each lane. */
INLINE void find_roundings(__m256 largest, roundings *to) {
    const __m256 usual = _mm256_and_ps(_mm256_cmp_ps(largest, splat(0x1p-100f), _CMP_GE_OQ),
                                       _mm256_cmp_ps(largest, splat(INFINITY), _CMP_LT_OQ));
    _mm256_storeu_ps(to->boosts, splat(1));
    _mm256_storeu_ps(to->inverses, _mm256_div_ps(splat(IOP_I8_MAX), _mm256_blendv_ps(splat(1), largest, usual)));
    _mm256_storeu_ps(to->scales, _mm256_div_ps(largest, splat(IOP_I8_MAX)));
    for (int others = _mm256_movemask_ps(usual) ^ 0xff; others; others &= others - 1) {
        const int i = __builtin_ctz((unsigned)others);
        const iop_rounding rounding = iop_rounding_for(largest[i]);
        to->boosts[i] = rounding.boost;
        to->inverses[i] = rounding.inverse;
        to->scales[i] = rounding.scale;
    }
}

/* Returns the sums of the codes' pairs. */
INLINE __m256i round_narrow_step(const float *x, iop_rounding rounding, int8_t *to) {
    const __m256i fours = _mm256_packs_epi16(round_16(load_some(IOP_F32, x, 2 * LANES), rounding),
                                             round_16(load_some(IOP_F32, x + 2 * LANES, 2 * LANES), rounding));
    const __m256i in_order = _mm256_permutevar8x32_epi32(fours, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    const __m128i even_first = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    const __m256i codes = _mm256_shuffle_epi8(in_order, _mm256_set_m128i(even_first, even_first));
    _mm256_storeu_si256((void *)to, codes);
    return _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
}

/* A lane for each of several steps shares out the reductions and the divisions. */
INLINE void round_narrow_steps(int16_t offset, int64_t steps, const float *x, iop_narrow_step *to) {
    __m256i each[LANES];
    UNROLL for (int64_t i = 0; i < LANES; i++) each[i] =
        i < steps ? largest_lanes(1, x + i * IOP_STEP_DEPTH) : _mm256_castps_si256(splat(1));
    roundings r;
    find_roundings(_mm256_castsi256_ps(reduce_each(true, each)), &r);
    for (int64_t i = 0; i < steps; i++)
        each[i] = round_narrow_step(x + i * IOP_STEP_DEPTH, (iop_rounding){r.boosts[i], r.inverses[i], 0}, to[i].codes);
    const __m256i halves = reduce_each(false, each);
    const __m256 sums = _mm256_cvtepi32_ps(_mm256_madd_epi16(halves, _mm256_set1_epi16(1)));
    int16_t offsets[LANES][2];
    _mm256_storeu_si256((void *)offsets, _mm256_mullo_epi16(halves, _mm256_set1_epi16((int16_t)-offset)));
    for (int64_t i = 0; i < steps; i++) {
        to[i].scale = r.scales[i];
        to[i].sum = sums[i];
        memcpy(to[i].offsets, offsets[i], sizeof offsets[i]);
    }
}

void iop_uk_round_narrow_avx2(int32_t format, int64_t steps, const float *x, iop_narrow_step *to) {
    for (int64_t first = 0; first < steps; first += LANES)
        round_narrow_steps(iop_nibble_offset(format), iop_min(LANES, steps - first), x + first * IOP_STEP_DEPTH,
                           to + first);
}

/* Transposes a square of words in each half of the vectors, by interleaving their two halves over and over. */
INLINE void transpose(int64_t side, __m256i vectors[LANES]) {
    UNROLL for (int64_t done = 1; done < side; done *= 2) {
        __m256i mixed[LANES];
        UNROLL for (int64_t i = 0; i < side / 2; i++) {
            const __m256i a = vectors[i], b = vectors[i + side / 2];
            mixed[2 * i] = side == LANES ? _mm256_unpacklo_epi16(a, b) : _mm256_unpacklo_epi32(a, b);
            mixed[2 * i + 1] = side == LANES ? _mm256_unpackhi_epi16(a, b) : _mm256_unpackhi_epi32(a, b);
        }
        UNROLL for (int64_t i = 0; i < side; i++) vectors[i] = mixed[i];
    }
}

INLINE void pack_step(int32_t format, const uint8_t *const rows[LANES], int64_t byte, uint8_t *to,
                      int64_t plane_bytes) {
    __m256i words[LANES];
    if (iop_has_nibbles(format)) {
        UNROLL for (int64_t i = 0; i < 4; i++) words[i] =
            _mm256_set_m128i(load_128(rows[i + 4] + byte), load_128(rows[i] + byte));
        transpose(4, words);
        UNROLL for (int64_t i = 0; i < 4; i++) _mm256_storeu_si256((void *)(to + i * plane_bytes), words[i]);
        return;
    }
    UNROLL for (int64_t i = 0; i < LANES; i++) words[i] = load_256(rows[i] + byte);
    transpose(LANES, words);
    UNROLL for (int64_t i = 0; i < LANES; i++) {
        uint8_t *line = to + i / 4 * plane_bytes + i % 4 * 32;
        _mm256_storeu2_m128i((void *)(line + 2 * plane_bytes), (void *)line, words[i]);
    }
}

/* Eight rows at a time, for the reason given in pack_panel.c. */
INLINE void pack_codes(int32_t format, int64_t bytes, const void *const *from, int64_t ahead, iop_code_panel panel) {
    const int64_t step_bytes = iop_code_bytes(format, IOP_STEP_DEPTH);
    for (int64_t column = 0; column < IOP_PANEL_COLUMNS; column += LANES) {
        const uint8_t *rows[LANES];
        UNROLL for (int64_t i = 0; i < LANES; i++) rows[i] = from[column + i];
        uint8_t *to = panel.codes + column * iop_word_bytes(format);
        int64_t byte = 0;
        for (; byte + step_bytes <= bytes; byte += step_bytes, to += iop_quarter_bytes(format)) {
            if (byte % 64 == 0) {
                UNROLL for (int64_t i = 0; i < LANES; i++) prefetch(rows[i], byte + ahead);
            }
            pack_step(format, rows, byte, to, panel.plane_bytes);
        }
        if (byte == bytes) continue;
        uint8_t padded[LANES][IOP_STEP_DEPTH] = {{0}};
        UNROLL for (int64_t i = 0; i < LANES; i++) rows[i] = memcpy(padded[i], rows[i] + byte, (size_t)(bytes - byte));
        pack_step(format, rows, 0, to, panel.plane_bytes);
    }
}

void iop_uk_pack_codes_avx2(int64_t bytes, const void *const *rows, int64_t ahead, const iop_code_panel *panel) {
    if (iop_has_nibbles(panel->format))
        pack_codes(IOP_FORMAT_INT4, bytes, rows, ahead, *panel);
    else
        pack_codes(IOP_FORMAT_INT8, bytes, rows, ahead, *panel);
}
