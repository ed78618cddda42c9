/* Quads by sdot, in tiles of 4 x 16. A vector of a holds four lines' worth. */
#include "neon/word_tiles.h"

#define TILE_ROWS 4

INLINE void dot_tile(int64_t rows, word_tile *t) {
    const uint8_t *a = row_of_a(t, 0), *b = panel_of(t);
    const int64_t a_bytes = t->product->a_bytes;
    integer_line sums[TILE_ROWS] = {{{{0}}}};
    for (int64_t step = t->product->steps; step > 0; step--) {
        prefetch_upcoming(t);
        _Pragma("GCC unroll 1") for (int64_t done = 0; done < IOP_STEP_LINES; done += LANES, a += VECTOR_BYTES) {
            int8x16_t x[TILE_ROWS];
            UNROLL for (int64_t row = 0; row < rows; row++) x[row] = (int8x16_t)vld1q_u8(a + row * a_bytes);
            UNROLL for (int i = 0; i < LANES * LINE_VECTORS; i++, b += VECTOR_BYTES) {
                UNROLL for (int64_t row = 0; row < rows; row++) sums[row].at[i % LINE_VECTORS] =
                    add_quads(sums[row].at[i % LINE_VECTORS], vld1q_u8(b), x[row], i / LINE_VECTORS);
            }
        }
    }
    UNROLL for (int i = 0; i < rows * LINE_VECTORS; i++)
        store_quad_sums(t, i / LINE_VECTORS, i % LINE_VECTORS, sums[i / LINE_VECTORS].at[i % LINE_VECTORS]);
}

INLINE void multiply_tile(word_tile *t) {
    WITH_ROWS(t->rows, TILE_ROWS, dot_tile, t);
}

void iop_uk_multiply_quads_neon_dotprod(const iop_word_product *product) {
    for_each_tile(product, TILE_ROWS, multiply_tile);
}
