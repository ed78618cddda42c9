/* Tiles of 6 x 16 for smmla and bfmmla, which multiply two rows by two columns over two words. Their operands are
 * zipped together in registers: eleven zips for 24 products. A sum does not depend on the row or column that it shares
 * an instruction with. */
#ifndef IOP_KERNELS_NEON_MATRIX_TILES_H
#define IOP_KERNELS_NEON_MATRIX_TILES_H

#include "neon/word_tiles.h"

#define ROW_PAIRS 3
#define SQUARES (IOP_PANEL_COLUMNS / 2)

/* The includer defines these three. The first is assembly, because around the intrinsics gcc copies the sums. */
INLINE uint8x16_t multiply_squares(uint8x16_t sums, uint8x16_t a, uint8x16_t b);

/* The four sums from the tile's column LANES * i, before the product and after it. */
INLINE uint8x16_t first_sums(const word_tile *t, int64_t row, int i);
INLINE void store_sums(const word_tile *t, int64_t row, int i, uint8x16_t sums);

/* Two lines of b. */
INLINE void add_lines(int64_t pairs, const uint8_t *const a[][2], int64_t offset, const uint8_t *b,
                      uint8x16_t sums[][SQUARES]) {
    uint8x16_t x[ROW_PAIRS];
    UNROLL for (int64_t pair = 0; pair < pairs; pair++) x[pair] =
        vcombine_u8(vld1_u8(a[pair][0] + offset), vld1_u8(a[pair][1] + offset));
    UNROLL for (int i = 0; i < SQUARES; i++) {
        const uint8_t *words = b + i / 2 * VECTOR_BYTES;
        const uint8x16_t columns = interleave(4, i % 2, vld1q_u8(words), vld1q_u8(words + IOP_LINE_BYTES));
        UNROLL for (int64_t pair = 0; pair < pairs; pair++) sums[pair][i] =
            multiply_squares(sums[pair][i], x[pair], columns);
    }
}

/* An odd last row is paired with itself. */
INLINE void matrix_tile(int64_t pairs, word_tile *t) {
    const uint8_t *a[ROW_PAIRS][2], *b = panel_of(t);
    uint8x16_t sums[ROW_PAIRS][SQUARES];
    UNROLL for (int64_t pair = 0; pair < pairs; pair++) {
        const int64_t upper = 2 * pair, lower = iop_min(upper + 1, t->rows - 1);
        a[pair][0] = row_of_a(t, upper);
        a[pair][1] = row_of_a(t, lower);
        UNROLL for (int i = 0; i < SQUARES; i++) sums[pair][i] =
            interleave(8, i % 2, first_sums(t, upper, i / 2), first_sums(t, lower, i / 2));
    }
    for (int64_t offset = 0, end = t->product->steps * IOP_LINE_BYTES; offset < end;) {
        prefetch_upcoming(t);
        _Pragma("GCC unroll 1") for (int64_t done = 0; done < IOP_STEP_LINES;
                                     done += 2, offset += 8, b += 2 * IOP_LINE_BYTES)
            add_lines(pairs, (const uint8_t *const(*)[2])a, offset, b, sums);
    }
    UNROLL for (int64_t row = 0; row < 2 * pairs; row++) {
        if (row == t->rows) return;
        UNROLL for (int i = 0; i < LINE_VECTORS; i++)
            store_sums(t, row, i, interleave(8, row % 2, sums[row / 2][2 * i], sums[row / 2][2 * i + 1]));
    }
}

INLINE void multiply_tile(word_tile *t) {
    WITH_ROWS((t->rows + 1) / 2, ROW_PAIRS, matrix_tile, t);
}

#endif
