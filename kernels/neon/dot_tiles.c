/* multiply_transposed, in tiles of up to 4 x 4 dot products. Each has one vector of sums, so its order is the same in
 * any tile. */
#include "neon/vectors.h"

#define TILE_ROWS 4
#define TILE_COLUMNS LANES
#define STEP (2 * LANES)

typedef struct tile {
    const float *a;
    float *c;
    int64_t columns; /* the last is repeated to fill the tile */
    const char *b[TILE_COLUMNS];
    const void *ahead[TILE_COLUMNS];
    int64_t ahead_offset;
    float tails[TILE_COLUMNS][STEP]; /* what is left of b after whole steps, padded with zeros */
} tile;

/* Given the intrinsic, gcc copies the sums. */
INLINE vector add_product(vector sum, vector a, vector b) {
    __asm__ volatile("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE void add_step(int64_t rows, int32_t dtype, const float *a, int64_t a_stride, const char *const b[TILE_COLUMNS],
                     int64_t k, float_line sums[]) {
    twin x[TILE_ROWS];
    UNROLL for (int64_t row = 0; row < rows; row++) x[row] = load_some(IOP_F32, a + row * a_stride, STEP);
    UNROLL for (int column = 0; column < TILE_COLUMNS; column++) {
        const twin y = load_some(dtype, element(dtype, b[column], k), STEP);
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row].at[column] =
            add_product(sums[row].at[column], x[row].low, y.low);
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row].at[column] =
            add_product(sums[row].at[column], x[row].high, y.high);
    }
}

INLINE void dot_tile(int64_t rows, int32_t dtype, const iop_product *p, const tile *t) {
    const int64_t whole = p->depth / STEP * STEP, a_stride = p->a_stride,
                  a_line = LINE_BYTES / iop_element_bytes(dtype);
    float_line sums[TILE_ROWS];
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row] = line_of(0);
    for (int64_t k = 0; k < whole; k += STEP) {
        if (k % a_line == 0) {
            UNROLL for (int i = 0; i < TILE_COLUMNS; i++)
                prefetch(t->ahead[i], t->ahead_offset + k * iop_element_bytes(dtype));
        }
        add_step(rows, dtype, t->a + k, a_stride, t->b, k, sums);
    }
    if (iop_element_bytes(dtype) > 1 && whole < p->depth) {
        const char *tails[TILE_COLUMNS];
        UNROLL for (int i = 0; i < TILE_COLUMNS; i++) tails[i] = (const char *)t->tails[i];
        add_step(rows, dtype, t->a + whole, a_stride, tails, 0, sums);
    }
    UNROLL for (int64_t row = 0; row < rows; row++) {
        const vector *s = sums[row].at, totals = vpaddq_f32(vpaddq_f32(s[0], s[1]), vpaddq_f32(s[2], s[3]));
        float *c = t->c + row * p->c_stride;
        if (t->columns == TILE_COLUMNS) {
            vst1q_f32(c, totals);
        } else {
            UNROLL for (int i = 0; i < TILE_COLUMNS - 1; i++) if (i < t->columns) c[i] = totals[i];
        }
    }
}

INLINE void find_columns(int32_t dtype, const iop_product *p, int64_t head, int64_t first, tile *t) {
    const int64_t tail = p->depth % STEP;
    t->columns = iop_min(TILE_COLUMNS, p->columns - first);
    UNROLL for (int64_t i = 0; i < TILE_COLUMNS; i++) {
        const int64_t column = first + iop_min(i, t->columns - 1);
        t->b[i] = (const char *)p->b_rows[column] + head * p->b_head_bytes;
        t->ahead[i] = (p->ahead ? p->ahead : p->b_rows)[column];
    }
    t->ahead_offset = head * p->b_head_bytes;
    for (int64_t i = 0; tail && i < TILE_COLUMNS; i++) {
        memset(t->tails[i], 0, sizeof t->tails[i]);
        memcpy(t->tails[i], element(dtype, t->b[i], p->depth - tail), (size_t)(tail * iop_element_bytes(dtype)));
    }
}

/* The heads of a few columns are neighbours in memory, and every row meets them while they are in the cache. */
INLINE void multiply_transposed(int32_t dtype, const iop_product *p) {
    const int64_t tiles = iop_ceil_div(p->columns, TILE_COLUMNS) * p->heads * iop_ceil_div(p->rows, TILE_ROWS);
    iop_prefetcher upcoming = iop_start_prefetching(&p->upcoming, tiles);
    for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) {
        for (int64_t head = 0; head < p->heads; head++) {
            tile t;
            find_columns(dtype, p, head, column, &t);
            for (int64_t row = 0, rows; row < p->rows; row += rows) {
                rows = next_tile_rows(p->rows - row, TILE_ROWS);
                t.a = p->a + (head * p->rows + row) * p->a_stride;
                t.c = p->c + (head * p->rows + row) * p->c_stride + column;
                iop_prefetch_turn(&upcoming);
                WITH_ROWS(rows, TILE_ROWS, dot_tile, dtype, p, &t);
            }
        }
    }
}

void iop_uk_multiply_transposed_neon(const iop_product *product) {
    WITH_CACHE_TYPE(product->b_dtype, multiply_transposed, product);
}
