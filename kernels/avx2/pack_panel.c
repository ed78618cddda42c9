/* Transposes sixteen rows into a panel. Loading two rows into the halves of a vector leaves only in-lane shuffles. */
#include "avx2/vectors.h"

INLINE __m256i load_two_rows(const void *const *rows, int low, int high, int64_t offset) {
    const __m256i first = _mm256_castsi128_si256(load_128((const char *)rows[low] + offset));
    return _mm256_inserti128_si256(first, load_128((const char *)rows[high] + offset), 1);
}

/* Four vectors of 32-bit values, transposed in each half. */
INLINE void transpose_words(const __m256i in[4], __m256i out[4]) {
    const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]), b = _mm256_unpackhi_epi32(in[0], in[1]);
    const __m256i c = _mm256_unpacklo_epi32(in[2], in[3]), d = _mm256_unpackhi_epi32(in[2], in[3]);
    out[0] = _mm256_unpacklo_epi64(a, c);
    out[1] = _mm256_unpackhi_epi64(a, c);
    out[2] = _mm256_unpacklo_epi64(b, d);
    out[3] = _mm256_unpackhi_epi64(b, d);
}

/* Four rows of the panel, or one half of each. */
INLINE void store_four_rows(int64_t bytes, const __m256i words[4], char *to, int64_t plane_bytes) {
    __m256i rows[4];
    transpose_words(words, rows);
    UNROLL for (int k = 0; k < 4; k++)
        _mm256_storeu_si256((void *)(to + k / 2 * plane_bytes + k % 2 * IOP_PANEL_COLUMNS * bytes), rows[k]);
}

INLINE void pack_round(int64_t bytes, const void *const *rows, int64_t offset, char *to, int64_t plane_bytes) {
    __m256i words[2][4];
    if (bytes == 2) {
        UNROLL for (int i = 0; i < 4; i++) {
            const __m256i even = load_two_rows(rows, 2 * i, 2 * i + 8, offset);
            const __m256i odd = load_two_rows(rows, 2 * i + 1, 2 * i + 9, offset);
            words[0][i] = _mm256_unpacklo_epi16(even, odd);
            words[1][i] = _mm256_unpackhi_epi16(even, odd);
        }
        UNROLL for (int64_t half = 0; half < 2; half++)
            store_four_rows(bytes, words[half], to + 2 * half * plane_bytes, plane_bytes);
        return;
    }
    UNROLL for (int64_t half = 0; half < 2; half++) {
        UNROLL for (int side = 0; side < 2; side++) {
            UNROLL for (int i = 0; i < 4; i++) words[side][i] =
                load_two_rows(rows, 8 * side + i, 8 * side + i + 4, offset + 16 * half);
            store_four_rows(bytes, words[side], to + 2 * half * plane_bytes + side * sizeof(__m256i), plane_bytes);
        }
    }
}

INLINE void pack_panel(int64_t bytes, int64_t depth, const void *const *rows, const iop_panels *panels) {
    const int64_t plane_bytes = panels->plane_stride * bytes;
    char *to = panels->data;
    int64_t k = 0;
    for (; k + IOP_PANEL_DEPTH <= depth; k += IOP_PANEL_DEPTH, to += IOP_PANEL_STEP * bytes)
        pack_round(bytes, rows, k * bytes, to, plane_bytes);
    if (k == depth) return;
    uint32_t padded[IOP_PANEL_COLUMNS][IOP_PANEL_DEPTH] = {{0}};
    const void *padded_rows[IOP_PANEL_COLUMNS];
    for (int row = 0; row < IOP_PANEL_COLUMNS; row++)
        padded_rows[row] = memcpy(padded[row], (const char *)rows[row] + k * bytes, (size_t)((depth - k) * bytes));
    pack_round(bytes, padded_rows, 0, to, plane_bytes);
}

void iop_uk_pack_panel_avx2(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels) {
    if (dtype == IOP_F32)
        pack_panel(4, depth, rows, panels);
    else
        pack_panel(2, depth, rows, panels);
}
