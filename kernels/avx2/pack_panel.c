/* Transposes sixteen rows into a panel, eight rows at a time: rows a power of two apart share a cache set, and more
 * than eight would push each other out before their lines were used up. */
#include "avx2/vectors.h"

/* Four vectors of 32-bit values, transposed in each half. */
INLINE void transpose_words(const __m256i in[4], __m256i out[4]) {
    const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]), b = _mm256_unpackhi_epi32(in[0], in[1]);
    const __m256i c = _mm256_unpacklo_epi32(in[2], in[3]), d = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = _mm256_unpacklo_epi64(a, c);
    out[1] = _mm256_unpackhi_epi64(a, c);
    out[2] = _mm256_unpacklo_epi64(b, d);
    out[3] = _mm256_unpackhi_epi64(b, d);
}

/* Where row k of a round is. */
INLINE char *panel_row(int64_t bytes, char *round, int64_t plane_bytes, int64_t k) {
    return round + k / 2 * plane_bytes + k % 2 * IOP_PANEL_COLUMNS * bytes;
}

/* `depth` is one round or two. */
INLINE void pack_16_bit(const char *const rows[LANES], int64_t offset, int64_t depth, char *to, int64_t plane_bytes) {
    __m256i words[2][4];
    UNROLL for (int64_t i = 0; i < 4; i++) {
        const __m256i even = load_codes(rows[2 * i] + offset, depth), odd = load_codes(rows[2 * i + 1] + offset, depth);
        words[0][i] = _mm256_unpacklo_epi16(even, odd);
        words[1][i] = _mm256_unpackhi_epi16(even, odd);
    }
    UNROLL for (int64_t half = 0; half < 2; half++) {
        __m256i out[4];
        transpose_words(words[half], out);
        UNROLL for (int64_t k = 0; k < 4; k++) {
            char *row = panel_row(2, to, plane_bytes, 4 * half + k);
            _mm_storeu_si128((void *)row, _mm256_castsi256_si128(out[k]));
            if (depth > IOP_PANEL_DEPTH)
                _mm_storeu_si128((void *)(row + 2 * IOP_PANEL_STEP), _mm256_extracti128_si256(out[k], 1));
        }
    }
}

/* One round. Loading two rows into the halves of a vector leaves only shuffles within the halves. */
INLINE void pack_32_bit(const char *const rows[LANES], int64_t offset, char *to, int64_t plane_bytes) {
    UNROLL for (int64_t half = 0; half < 2; half++) {
        __m256i words[4], out[4];
        UNROLL for (int i = 0; i < 4; i++) words[i] =
            _mm256_set_m128i(load_128(rows[i + 4] + offset + 16 * half), load_128(rows[i] + offset + 16 * half));
        transpose_words(words, out);
        UNROLL for (int64_t k = 0; k < 4; k++)
            _mm256_storeu_si256((void *)panel_row(4, to, plane_bytes, 4 * half + k), out[k]);
    }
}

INLINE void pack_round(int64_t bytes, const char *const rows[LANES], int64_t k, char *to, int64_t plane_bytes) {
    if (bytes == 2)
        pack_16_bit(rows, k * bytes, IOP_PANEL_DEPTH, to, plane_bytes);
    else
        pack_32_bit(rows, k * bytes, to, plane_bytes);
}

INLINE void pack_eight_rows(int64_t bytes, int64_t depth, const void *const *from, char *to, int64_t plane_bytes) {
    const char *rows[LANES];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = from[i];
    int64_t k = 0;
    for (; bytes == 2 && k + 2 * IOP_PANEL_DEPTH <= depth; k += 2 * IOP_PANEL_DEPTH, to += 2 * IOP_PANEL_STEP * bytes)
        pack_16_bit(rows, k * bytes, 2 * IOP_PANEL_DEPTH, to, plane_bytes);
    for (; k + IOP_PANEL_DEPTH <= depth; k += IOP_PANEL_DEPTH, to += IOP_PANEL_STEP * bytes)
        pack_round(bytes, rows, k, to, plane_bytes);
    if (k == depth) return;
    uint32_t padded[LANES][IOP_PANEL_DEPTH] = {{0}};
    UNROLL for (int i = 0; i < LANES; i++) rows[i] =
        memcpy(padded[i], rows[i] + k * bytes, (size_t)((depth - k) * bytes));
    pack_round(bytes, rows, 0, to, plane_bytes);
}

void iop_uk_pack_panel_avx2(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels) {
    for (int64_t column = 0; column < IOP_PANEL_COLUMNS; column += LANES) {
        char *to = element(dtype, panels->data, column);
        if (dtype == IOP_F32)
            pack_eight_rows(4, depth, rows + column, to, panels->plane_stride * 4);
        else
            pack_eight_rows(2, depth, rows + column, to, panels->plane_stride * 2);
    }
}
