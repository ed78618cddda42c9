#include "neon/matrix_tiles.h"

INLINE uint8x16_t multiply_squares(uint8x16_t sums, uint8x16_t a, uint8x16_t b) {
    __asm__ volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(a), "w"(b));
    return sums;
}

INLINE uint8x16_t first_sums(const word_tile *t, int64_t row, int i) {
    return t->product->accumulate ? vld1q_u8((const uint8_t *)row_of_c(t, row) + i * VECTOR_BYTES) : vdupq_n_u8(0);
}

INLINE void store_sums(const word_tile *t, int64_t row, int i, uint8x16_t sums) {
    vst1q_u8((uint8_t *)row_of_c(t, row) + i * VECTOR_BYTES, sums);
}

void iop_uk_multiply_pairs_neon_bf16(const iop_word_product *product) {
    for_each_tile(product, 2 * ROW_PAIRS, multiply_tile);
}
