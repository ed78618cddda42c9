/* Products in blocks of 2 x 2 tiles of c, which stay in their tiles over the whole depth of a call.
 *
 *     tiles   17 to 32 rows                  up to 16 rows
 *     0, 1    c, upper rows                  c
 *     2, 3    c, lower rows                  b, of odd steps
 *     4, 5    a, upper and lower rows        a, of even and odd steps
 *     6, 7    b, left and right panel        b, of even steps
 *
 * A step of a full block is four loads for four multiplies of 16 cycles. The second-level cache can feed only half of
 * those loads, so the operand that is used once is loaded with the streaming hint, which leaves the other in the first.
 * Tiles are not renamed, so a load waits for the last multiply that reads its tile: hence the order of the
 * instructions, and the second set of operands for few rows. */
#include <immintrin.h>

#include "amx/amx.h"

#define INLINE static inline __attribute__((always_inline))
#define BLOCK (2 * IOP_AMX_TILE_ROWS) /* rows, and columns */

/* Known at compile time. */
typedef struct variant {
    bool quads;
    bool scaled;
    bool wide;     /* two panels */
    bool stream_a; /* else b */
} variant;

/* Macros, since a tile's number must be a literal. */
#define MULTIPLY(v, c, a, b)                                                                                           \
    do {                                                                                                               \
        if ((v).quads)                                                                                                 \
            _tile_dpbssd(c, a, b);                                                                                     \
        else                                                                                                           \
            _tile_dpbf16ps(c, a, b);                                                                                   \
    } while (0)

#define LOAD(tile, from, stride, streaming)                                                                            \
    do {                                                                                                               \
        if (streaming)                                                                                                 \
            _tile_stream_loadd(tile, from, stride);                                                                    \
        else                                                                                                           \
            _tile_loadd(tile, from, stride);                                                                           \
    } while (0)

#define START(tile, k, offset)                                                                                         \
    do {                                                                                                               \
        if ((k)->accumulate)                                                                                           \
            _tile_loadd(tile, (k)->c + (offset), (k)->c_bytes);                                                        \
        else                                                                                                           \
            _tile_zero(tile);                                                                                          \
    } while (0)

typedef struct block {
    const char *a;
    int64_t a_bytes;
    const char *b;
    int64_t panel_bytes;
    char *c;
    int64_t c_bytes;
    int64_t steps;
    bool accumulate;
} block;

/* The rows of a block of integer sums that have yet to be scaled into c. */
typedef struct unscaled {
    const int32_t *sums; /* rows of BLOCK */
    const char *a_scale;
    float *c;
    int64_t rows;
    int64_t panels;
    __m512 b_scales[2];
} unscaled;

/* What the vector and load units do while the tiles multiply. */
typedef struct chores {
    unscaled previous;
    const iop_word_product *p;
    iop_prefetcher prefetchers[2];
    int64_t rows_a_step;
} chores;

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

/* The last step stores each tile of c as soon as it is done, while the others still multiply. */
INLINE void tall_step(variant v, const block *k, const char *a, const char *b, bool last) {
    char *lower_c = k->c + IOP_AMX_TILE_ROWS * k->c_bytes;
    LOAD(4, a, k->a_bytes, v.stream_a);
    LOAD(6, b, IOP_LINE_BYTES, !v.stream_a);
    MULTIPLY(v, 0, 4, 6);
    if (v.wide) LOAD(7, b + k->panel_bytes, IOP_LINE_BYTES, !v.stream_a);
    if (v.wide) MULTIPLY(v, 1, 4, 7);
    LOAD(5, a + IOP_AMX_TILE_ROWS * k->a_bytes, k->a_bytes, v.stream_a);
    if (last) _tile_stored(0, k->c, k->c_bytes);
    MULTIPLY(v, 2, 5, 6);
    if (last && v.wide) _tile_stored(1, k->c + IOP_LINE_BYTES, k->c_bytes);
    if (v.wide) MULTIPLY(v, 3, 5, 7);
    if (last) _tile_stored(2, lower_c, k->c_bytes);
    if (last && v.wide) _tile_stored(3, lower_c + IOP_LINE_BYTES, k->c_bytes);
}

INLINE void multiply_tall(variant v, const block *k, chores *todo) {
    START(0, k, 0);
    if (v.wide) START(1, k, IOP_LINE_BYTES);
    START(2, k, IOP_AMX_TILE_ROWS * k->c_bytes);
    if (v.wide) START(3, k, IOP_AMX_TILE_ROWS * k->c_bytes + IOP_LINE_BYTES);
    const char *a = k->a, *b = k->b;
    for (int64_t step = 1; step < k->steps; step++, a += IOP_LINE_BYTES, b += IOP_STEP_BYTES) {
        tall_step(v, k, a, b, false);
        do_chores(v, todo);
    }
    tall_step(v, k, a, b, true);
    do_chores(v, todo);
}

#define SHORT_STEP(v, k, step, a_tile, left_tile, right_tile)                                                          \
    do {                                                                                                               \
        _tile_loadd(a_tile, (k)->a + (step)*IOP_LINE_BYTES, (k)->a_bytes);                                             \
        _tile_stream_loadd(left_tile, (k)->b + (step)*IOP_STEP_BYTES, IOP_LINE_BYTES);                                 \
        MULTIPLY(v, 0, a_tile, left_tile);                                                                             \
        if (!(v).wide) break;                                                                                          \
        _tile_stream_loadd(right_tile, (k)->b + (k)->panel_bytes + (step)*IOP_STEP_BYTES, IOP_LINE_BYTES);             \
        MULTIPLY(v, 1, a_tile, right_tile);                                                                            \
    } while (0)

INLINE void multiply_short(variant v, const block *k, chores *todo) {
    START(0, k, 0);
    if (v.wide) START(1, k, IOP_LINE_BYTES);
    for (int64_t step = 0; step < k->steps; step++) {
        if (step % 2)
            SHORT_STEP(v, k, step, 5, 2, 3);
        else
            SHORT_STEP(v, k, step, 4, 6, 7);
        do_chores(v, todo);
    }
    _tile_stored(0, k->c, k->c_bytes);
    if (v.wide) _tile_stored(1, k->c + IOP_LINE_BYTES, k->c_bytes);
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
    if (rows > IOP_AMX_TILE_ROWS)
        multiply_tall(v, &k, todo);
    else
        multiply_short(v, &k, todo);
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
