/* Turns rows of words into the lines of a panel. */
#ifndef IOP_KERNELS_NEON_TRANSPOSE_H
#define IOP_KERNELS_NEON_TRANSPOSE_H

#include "neon/vectors.h"

#define MOST_WORDS 8 /* in a vector */

/* `rows` holds a vector from each of the panel's columns. Word i of them all goes to the line at `first` +
 * i % per_plane * line bytes + i / per_plane * plane_bytes. */
INLINE void store_transposed(int64_t word_bytes, const uint8x16_t rows[IOP_PANEL_COLUMNS], void *first,
                             int64_t per_plane, int64_t plane_bytes) {
    const int64_t side = VECTOR_BYTES / word_bytes;
    UNROLL for (int64_t column = 0; column < IOP_PANEL_COLUMNS; column += side) {
        uint8x16_t square[MOST_WORDS], mixed[MOST_WORDS];
        UNROLL for (int64_t i = 0; i < side; i++) square[i] = rows[column + i];
        /* Interleaving the two halves over and over transposes them. */
        UNROLL for (int round = word_bytes == 2 ? 3 : 2; round > 0; round--) {
            UNROLL for (int64_t i = 0; i < side; i++) mixed[i] =
                interleave(word_bytes, i % 2, square[i / 2], square[(i + side) / 2]);
            UNROLL for (int64_t i = 0; i < side; i++) square[i] = mixed[i];
        }
        UNROLL for (int64_t i = 0; i < side; i++) vst1q_u8(
            (uint8_t *)first + i / per_plane * plane_bytes + (i % per_plane * IOP_PANEL_COLUMNS + column) * word_bytes,
            square[i]);
    }
}

/* The vector at `offset` in each of rows of `bytes`, with zeros past their ends. */
INLINE void load_columns(const void *const *rows, int64_t offset, int64_t bytes, uint8x16_t to[IOP_PANEL_COLUMNS]) {
    uint8_t padded[IOP_PANEL_COLUMNS][VECTOR_BYTES];
    if (offset + VECTOR_BYTES <= bytes) {
        UNROLL for (int i = 0; i < IOP_PANEL_COLUMNS; i++) to[i] = vld1q_u8((const uint8_t *)rows[i] + offset);
        return;
    }
    memset(padded, 0, sizeof padded);
    _Pragma("GCC unroll 1") for (int i = 0; offset < bytes && i < IOP_PANEL_COLUMNS; i++)
        memcpy(padded[i], (const char *)rows[i] + offset, (size_t)(bytes - offset));
    UNROLL for (int i = 0; i < IOP_PANEL_COLUMNS; i++) to[i] = vld1q_u8(padded[i]);
}

#endif
