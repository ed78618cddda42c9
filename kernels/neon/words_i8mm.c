#include "neon/matrix_tiles.h"

INLINE uint8x16_t multiply_squares(uint8x16_t sums, uint8x16_t a, uint8x16_t b) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

INLINE uint8x16_t first_sums(const word_tile *t, int64_t row, int i) {
    (void)t, (void)row, (void)i;
    return vdupq_n_u8(0);
}

INLINE void store_sums(const word_tile *t, int64_t row, int i, uint8x16_t sums) {
    store_quad_sums(t, row, i, (int32x4_t)sums);
}

void iop_uk_multiply_quads_neon_i8mm(const iop_word_product *product) {
    for_each_tile(product, 2 * ROW_PAIRS, multiply_tile);
}
