/* What the products of words.h share: the walk over tiles of 16 columns, and how the sums of quads reach c. */
#ifndef IOP_KERNELS_NEON_WORD_TILES_H
#define IOP_KERNELS_NEON_WORD_TILES_H

#include "neon/quads.h"

typedef struct word_tile {
    const iop_word_product *product;
    int64_t row;
    int64_t rows;
    int64_t column;
    iop_prefetcher upcoming[2];
} word_tile;

INLINE const uint8_t *panel_of(const word_tile *t) {
    return (const uint8_t *)t->product->b + t->column / IOP_PANEL_COLUMNS * t->product->panel_bytes;
}

INLINE const uint8_t *row_of_a(const word_tile *t, int64_t row) {
    return (const uint8_t *)t->product->a + (t->row + row) * t->product->a_bytes;
}

/* Its elements are f32 or int32_t. */
INLINE void *row_of_c(const word_tile *t, int64_t row) {
    return (float *)t->product->c + (t->row + row) * t->product->c_stride + t->column;
}

/* Once for each step of each tile. */
INLINE void prefetch_upcoming(word_tile *t) {
    iop_prefetch_turn(&t->upcoming[0]);
    iop_prefetch_turn(&t->upcoming[1]);
}

INLINE void for_each_tile(const iop_word_product *p, int64_t most_rows, void (*multiply)(word_tile *t)) {
    const int64_t turns = iop_ceil_div(p->rows, most_rows) * (p->columns / IOP_PANEL_COLUMNS) * p->steps;
    word_tile t = {
        .product = p,
        .upcoming = {iop_start_prefetching(&p->upcoming[0], turns), iop_start_prefetching(&p->upcoming[1], turns)}};
    for (; t.row < p->rows; t.row += t.rows) {
        t.rows = iop_min(most_rows, p->rows - t.row);
        for (t.column = 0; t.column < p->columns; t.column += IOP_PANEL_COLUMNS)
            multiply(&t);
    }
}

/* The four sums from the tile's column LANES * i. */
INLINE void store_quad_sums(const word_tile *t, int64_t row, int i, int32x4_t sums) {
    const iop_word_product *p = t->product;
    if (!p->a_scales) {
        int32_t *c = (int32_t *)row_of_c(t, row) + i * LANES;
        vst1q_s32(c, p->accumulate ? vaddq_s32(sums, vld1q_s32(c)) : sums);
        return;
    }
    float *c = (float *)row_of_c(t, row) + i * LANES;
    const float a_scale = *(const float *)((const char *)p->a_scales + (t->row + row) * p->a_bytes);
    const vector scaled = vcvtq_f32_s32(sums) * vld1q_f32(p->b_scales + t->column + i * LANES) * a_scale;
    vst1q_f32(c, p->accumulate ? vld1q_f32(c) + scaled : scaled);
}

#endif
