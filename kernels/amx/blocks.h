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
#ifndef IOP_KERNELS_AMX_BLOCKS_H
#define IOP_KERNELS_AMX_BLOCKS_H

#include <immintrin.h>

#include "amx/amx.h"
#include "templates/basics.h"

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

/* What the vector and load units do after each step, while the tiles multiply. The including file defines both. */
typedef struct chores chores;
INLINE void do_chores(variant v, chores *todo);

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

INLINE void multiply_tiles(variant v, int64_t rows, const block *k, chores *todo) {
    if (rows > IOP_AMX_TILE_ROWS)
        multiply_tall(v, k, todo);
    else
        multiply_short(v, k, todo);
}

#endif
