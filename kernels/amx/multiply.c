/* Products of pairs and of quads. */
#include "amx/blocks.h"

/* The rows of a block of integer sums that have yet to be scaled into c. */
typedef struct unscaled {
    const int32_t *sums; /* rows of BLOCK */
    const char *a_scale;
    float *c;
    int64_t rows;
    int64_t panels;
    __m512 b_scales[2];
} unscaled;

struct chores {
    unscaled previous;
    const iop_word_product *p;
    iop_prefetcher prefetchers[2];
    int64_t rows_a_step;
};

INLINE void scale_vector(const unscaled *u, int64_t panel, bool accumulate) {
    float *c = u->c + panel * IOP_PANEL_COLUMNS;
    const __m512 sums = _mm512_cvtepi32_ps(_mm512_load_si512(u->sums + panel * IOP_PANEL_COLUMNS));
    const __m512 before = accumulate ? _mm512_loadu_ps(c) : _mm512_setzero_ps();
    const __m512 a_scale = _mm512_set1_ps(*(const float *)u->a_scale);
    _mm512_storeu_ps(c, _mm512_fmadd_ps(_mm512_mul_ps(sums, u->b_scales[panel]), a_scale, before));
}

INLINE void scale_rows(const iop_word_product *p, unscaled *u, int64_t most) {
    for (; most > 0 && u->rows > 0; most--, u->rows--) {
        scale_vector(u, 0, p->accumulate);
        if (u->panels > 1) scale_vector(u, 1, p->accumulate);
        u->sums += BLOCK;
        u->a_scale += p->a_bytes;
        u->c += p->c_stride;
    }
}

INLINE void do_chores(variant v, chores *todo) {
    iop_prefetch_turn(&todo->prefetchers[0]);
    iop_prefetch_turn(&todo->prefetchers[1]);
    if (v.scaled) scale_rows(todo->p, &todo->previous, todo->rows_a_step);
}

/* Scaled sums go to `buffer`, and the next block's steps take them from there. */
INLINE void multiply_block(variant v, const iop_word_product *p, int64_t row, int64_t column, int32_t *buffer,
                           chores *todo) {
    const int64_t rows = iop_min(BLOCK, p->rows - row);
    float *c = (float *)p->c + row * p->c_stride + column;
    const block k = {.a = (const char *)p->a + row * p->a_bytes,
                     .a_bytes = p->a_bytes,
                     .b = (const char *)p->b + column / IOP_PANEL_COLUMNS * p->panel_bytes,
                     .panel_bytes = p->panel_bytes,
                     .c = v.scaled ? (char *)buffer : (char *)c,
                     .c_bytes = (v.scaled ? BLOCK : p->c_stride) * (int64_t)sizeof *c,
                     .steps = p->steps,
                     .accumulate = p->accumulate && !v.scaled};
    multiply_tiles(v, rows, &k, todo);
    if (!v.scaled) return;
    iop_tile_barrier(buffer);
    const float *b_scales = p->b_scales + column;
    todo->previous =
        (unscaled){.sums = buffer,
                   .a_scale = (const char *)p->a_scales + row * p->a_bytes,
                   .c = c,
                   .rows = rows,
                   .panels = 1 + v.wide,
                   .b_scales = {_mm512_loadu_ps(b_scales), _mm512_loadu_ps(b_scales + v.wide * IOP_PANEL_COLUMNS)}};
}

INLINE void multiply(const iop_word_product *p, bool quads, bool scaled) {
    _Alignas(64) int32_t buffers[2][BLOCK * BLOCK];
    const int64_t turns = iop_ceil_div(p->rows, BLOCK) * iop_ceil_div(p->columns, BLOCK) * p->steps;
    chores todo = {
        .p = p,
        .prefetchers = {iop_start_prefetching(&p->upcoming[0], turns), iop_start_prefetching(&p->upcoming[1], turns)},
        .rows_a_step = scaled ? iop_ceil_div(BLOCK, p->steps) : 0};
    const bool stream_a = p->rows > BLOCK && p->columns <= BLOCK;
    iop_tile_barrier(p);
    for (int64_t row = 0, parity = 0; row < p->rows; row += BLOCK) {
        iop_shape_tiles(p->session, iop_min(BLOCK, p->rows - row));
        for (int64_t column = 0; column < p->columns; column += BLOCK, parity ^= 1) {
            if (p->columns - column < BLOCK)
                multiply_block((variant){quads, scaled, false, true}, p, row, column, buffers[parity], &todo);
            else if (stream_a)
                multiply_block((variant){quads, scaled, true, true}, p, row, column, buffers[parity], &todo);
            else
                multiply_block((variant){quads, scaled, true, false}, p, row, column, buffers[parity], &todo);
        }
    }
    if (scaled) scale_rows(p, &todo.previous, BLOCK);
    iop_tile_barrier(p);
}

void iop_uk_multiply_pairs_amx(const iop_word_product *product) {
    multiply(product, false, false);
}

void iop_uk_multiply_quads_amx(const iop_word_product *product) {
    if (product->a_scales)
        multiply(product, true, true);
    else
        multiply(product, true, false);
}
