/* The sums of a tile in which each lane is one output: a value of a is broadcast, and meets `width` vectors of b.
 *
 * On Intel's cores every operation on 512 bits shares the two ports that multiply. Widening a vector of b thus costs
 * what one more row would, and only tiles of twelve rows come within a tenth of the peak. Up to six rows, a tile may be
 * four vectors wide, to have enough independent sums. */
#ifndef IOP_KERNELS_AVX512_SUMS_H
#define IOP_KERNELS_AVX512_SUMS_H

#include "avx512/vectors.h"
#include "templates/tiles.h"

#define WIDEST_TILE 4
#define TILE_WIDTHS 3 /* 1, 2 and 4 */

/* Where a tile's sums lie. */
typedef struct tile_output {
    char *c;
    int64_t row_bytes;
    int64_t vector_bytes;
    bool accumulate;
} tile_output;

/* Integer sums are kept as the bits of floats. */
typedef vector tile_sums[TALL_ROWS][WIDEST_TILE];

INLINE void start_sums(int64_t rows, int64_t width, tile_output from, tile_sums sums) {
    UNROLL for (int64_t row = 0; row < rows; row++) {
        UNROLL for (int64_t i = 0; i < width; i++) sums[row][i] = splat(0);
    }
    if (!from.accumulate) return;
    UNROLL for (int64_t row = 0; row < rows; row++, from.c += from.row_bytes) {
        OPAQUE(from.c);
        UNROLL for (int64_t i = 0; i < width; i++) sums[row][i] =
            load_16(IOP_F32, from.c + i * from.vector_bytes, LANES);
    }
}

INLINE void store_sums(int64_t rows, int64_t width, tile_output to, tile_sums sums) {
    UNROLL for (int64_t row = 0; row < rows; row++, to.c += to.row_bytes) {
        OPAQUE(to.c);
        UNROLL for (int64_t i = 0; i < width; i++) _mm512_storeu_ps((void *)(to.c + i * to.vector_bytes), sums[row][i]);
    }
}

/* One row of b times each row's float at `offset`. */
INLINE void add_products(int64_t rows, int64_t width, row_walk *a, int64_t offset, const vector *b, tile_sums sums) {
    UNROLL for (int64_t row = 0; row < rows; row++) {
        const vector factor = splat(*(const float *)in_row(a, row, offset));
        UNROLL for (int64_t i = 0; i < width; i++) {
            sums[row][i] = fused(factor, b[i], sums[row][i]);
            KEEP_APART(sums[row][i], b[i], width > 1 ? factor : b[i]); /* a lone product broadcasts for itself */
        }
    }
}

/* The tables of tiles go by the logarithm of the width, and then by rows from 1. Shapes that do not exist are NULL. */
#define DEFINE_NARROW_TILES(...) EACH_HEIGHT(DEFINE_TILE, 1, __VA_ARGS__) EACH_HEIGHT(DEFINE_TILE, 2, __VA_ARGS__)
#define DEFINE_TILES(...) DEFINE_NARROW_TILES(__VA_ARGS__) EACH_SHORT_HEIGHT(DEFINE_TILE, 4, __VA_ARGS__)
#define NARROW_TILES(name)                                                                                             \
    {EACH_HEIGHT(LIST_TILE, 1, name)}, {                                                                               \
        EACH_HEIGHT(LIST_TILE, 2, name)                                                                                \
    }
#define TILES(name)                                                                                                    \
    NARROW_TILES(name), {                                                                                              \
        EACH_SHORT_HEIGHT(LIST_TILE, 4, name)                                                                          \
    }

#endif
