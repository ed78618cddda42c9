/* Makes the operands of the quantised products: rounds activations, and transposes stored rows into a panel. */
#include "avx2/rounding.h"

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE iop_rounding rounding_of(int64_t steps, const float *x) {
    __m256i largest = _mm256_setzero_si256();
    for (int64_t step = 0; step < steps; step++) {
        UNROLL for (int64_t i = 0; i < IOP_STEP_DEPTH; i += LANES) largest =
            _mm256_max_epi32(largest, _mm256_castps_si256(magnitude(_mm256_loadu_ps(x + step * IOP_STEP_DEPTH + i))));
    }
    return rounding_for_lanes(largest);
}

void iop_uk_round_wide_avx2(int64_t steps, const float *x, iop_wide_step *to) {
    const iop_rounding rounding = rounding_of(steps, x);
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        UNROLL for (int64_t i = 0; i < IOP_STEP_DEPTH; i += 2 * LANES) _mm256_storeu_si256(
            (void *)(to->codes + i),
            _mm256_permute4x64_epi64(round_16(load_some(IOP_F32, x + i, 2 * LANES), rounding), 0xd8));
        to->scale = rounding.scale;
    }
}

INLINE void round_narrow_step(__m128i negated_offset, const float *x, iop_rounding rounding, iop_narrow_step *to) {
    const __m256i fours = _mm256_packs_epi16(round_16(load_some(IOP_F32, x, 2 * LANES), rounding),
                                             round_16(load_some(IOP_F32, x + 2 * LANES, 2 * LANES), rounding));
    const __m128i first = _mm256_castsi256_si128(fours), second = _mm256_extracti128_si256(fours, 1);
    const __m128i even_first = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    const __m128i low = _mm_shuffle_epi8(_mm_unpacklo_epi32(first, second), even_first);
    const __m128i high = _mm_shuffle_epi8(_mm_unpackhi_epi32(first, second), even_first);
    _mm_storeu_si128((void *)to->codes, low);
    _mm_storeu_si128((void *)(to->codes + 2 * LANES), high);
    __m128i sums = _mm_add_epi16(_mm_maddubs_epi16(_mm_set1_epi8(1), low), _mm_maddubs_epi16(_mm_set1_epi8(1), high));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0x4e));
    sums = _mm_add_epi16(sums, _mm_shuffle_epi32(sums, 0xb1));
    const int32_t offsets = _mm_cvtsi128_si32(_mm_mullo_epi16(sums, negated_offset));
    memcpy(to->offsets, &offsets, sizeof offsets);
    to->sum = _mm_cvtss_f32(_mm_cvtepi32_ps(_mm_madd_epi16(sums, _mm_set1_epi16(1))));
    to->scale = rounding.scale;
}

/* Finding a rounding is a long chain, so several are found before any is used. */
void iop_uk_round_narrow_avx2(int32_t format, int64_t steps, const float *x, iop_narrow_step *to) {
    enum { AT_ONCE = 16 };
    const __m128i negated_offset = _mm_set1_epi16((int16_t)-iop_nibble_offset(format));
    for (int64_t first = 0; first < steps; first += AT_ONCE) {
        iop_rounding roundings[AT_ONCE];
        const int64_t count = iop_min(AT_ONCE, steps - first);
        for (int64_t i = 0; i < count; i++)
            roundings[i] = rounding_of(1, x + (first + i) * IOP_STEP_DEPTH);
        for (int64_t i = 0; i < count; i++)
            round_narrow_step(negated_offset, x + (first + i) * IOP_STEP_DEPTH, roundings[i], to + first + i);
    }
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
