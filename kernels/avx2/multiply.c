/* Products in which each lane is one output: a value of a is broadcast, and meets a row of b. */
#include "avx2/tiles.h"

#define MAX_ROWS 6
#define STREAM_PREFETCH_BYTES 512
#define BURST_DEPTH 64

/* The sums for `rows` rows and `groups` runs of sixteen columns. Two pointers and a stride reach all rows of a. */
typedef struct tile {
    sixteen sums[MAX_ROWS][2];
    const char *a[2];
    int64_t a_bytes;
} tile;

/* Few rows take two groups, to have enough independent sums. */
INLINE int groups_for(int rows) {
    return rows <= 3 ? 2 : 1;
}

INLINE void start_tile(int32_t dtype, int rows, int groups, const iop_product *p, const float *a, const float *c,
                       tile *t) {
    t->a_bytes = p->a_stride * (int64_t)sizeof *a;
    t->a[0] = (const char *)a;
    t->a[1] = t->a[0] + (rows > 3 ? 3 * t->a_bytes : 0);
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int group = 0; group < groups; group++) t->sums[row][group] = (sixteen){{0}, {0}};
    }
    if (!p->accumulate) return;
    const int64_t stride = p->c_stride;
    UNROLL for (int row = 0; row < rows; row++, c += stride) {
        PIN(c);
        UNROLL for (int group = 0; group < groups; group++) t->sums[row][group] =
            cross_lanes(dtype, load_some(IOP_F32, c + group * IOP_PANEL_COLUMNS, 2 * LANES));
    }
}

INLINE void finish_tile(int32_t dtype, int rows, int groups, int64_t stride, float *c, const tile *t) {
    UNROLL for (int row = 0; row < rows; row++, c += stride) {
        PIN(c);
        UNROLL for (int group = 0; group < groups; group++)
            store_16(IOP_F32, c + group * IOP_PANEL_COLUMNS, cross_lanes(dtype, t->sums[row][group]));
    }
}

/* Read again for each group, since no register is free to keep it. */
INLINE __m256 broadcast(const float *value) {
    __m256 lanes;
    __asm__ volatile("vbroadcastss %1, %0" : "=x"(lanes) : "m"(*value));
    return lanes;
}

/* Column `k` of a, counted from the tile's pointers, times one row of a group. */
INLINE void add_products(int32_t dtype, int rows, int group, int64_t k, const char *b, tile *t) {
    const sixteen values = load_operand(dtype, b);
    UNROLL for (int row = 0; row < rows; row++) {
        const __m256 factor = broadcast((const float *)(t->a[row / 3] + row % 3 * t->a_bytes) + k);
        t->sums[row][group].low = multiply_add(factor, values.low, t->sums[row][group].low);
        t->sums[row][group].high = multiply_add(factor, values.high, t->sums[row][group].high);
    }
}

INLINE void advance_a(int rows, int64_t columns, tile *t) {
    UNROLL for (int i = 0; i < (rows + 2) / 3; i++) {
        t->a[i] += columns * (int64_t)sizeof(float);
        PIN(t->a[i]);
    }
}

/* One round of the planes. `b` has each group's first and third plane. */
INLINE void add_panel_round(int32_t dtype, int rows, int groups, bool streaming, const char *b[2][2],
                            int64_t plane_bytes, tile *t) {
    const int64_t row_bytes = IOP_PANEL_COLUMNS * iop_element_bytes(dtype);
    UNROLL for (int k = 0; k < IOP_PANEL_DEPTH; k++) {
        UNROLL for (int group = 0; group < groups; group++) {
            const char *row = b[group][k / 4] + k / 2 % 2 * plane_bytes + k % 2 * row_bytes;
            if (streaming && k * row_bytes % LINE == 0) prefetch(row, STREAM_PREFETCH_BYTES);
            add_products(dtype, rows, group, k, row, t);
        }
    }
    UNROLL for (int i = 0; i < 2 * groups; i++) {
        b[i / 2][i % 2] += 2 * row_bytes;
        PIN(b[i / 2][i % 2]);
    }
    advance_a(rows, IOP_PANEL_DEPTH, t);
}

INLINE void panel_tile(int32_t dtype, int rows, int groups, const iop_product *p, const float *a, float *c,
                       int64_t column, prefetcher *upcoming) {
    const int64_t plane_bytes = p->panels.plane_stride * iop_element_bytes(dtype);
    const char *b[2][2];
    UNROLL for (int group = 0; group < groups; group++) {
        b[group][0] = element(dtype, p->panels.data, (column / IOP_PANEL_COLUMNS + group) * p->panels.panel_stride);
        b[group][1] = b[group][0] + 2 * plane_bytes;
    }
    tile t;
    start_tile(dtype, rows, groups, p, a, c + column, &t);
    if (p->rows == rows && p->upcoming.count == 0) {
        for (int64_t left = p->depth; left > 0; left -= IOP_PANEL_DEPTH)
            add_panel_round(dtype, rows, groups, true, b, plane_bytes, &t);
    } else {
        for (int64_t left = p->depth; left > 0; left -= BURST_DEPTH) {
            UNROLL for (int group = 0; group < groups; group++) prefetch_burst(upcoming);
            for (int64_t burst_left = iop_min(left, BURST_DEPTH); burst_left > 0; burst_left -= IOP_PANEL_DEPTH)
                add_panel_round(dtype, rows, groups, false, b, plane_bytes, &t);
        }
    }
    finish_tile(dtype, rows, groups, p->c_stride, c + column, &t);
}

/* Four rows of b. Two neighbouring tiles of a 16-bit b share their lines, so each prefetches for every other row. */
INLINE void add_four_rows(int32_t dtype, int rows, int groups, const void *const *b, const void *const *ahead,
                          int64_t offset, tile *t) {
    const int64_t group_bytes = IOP_PANEL_COLUMNS * iop_element_bytes(dtype);
    UNROLL for (int k = 0; k < 4; k++) {
        UNROLL for (int group = 0; group < groups; group++) {
            if (ahead && (k * groups + group) * group_bytes % LINE == 0)
                prefetch(ahead[k], offset + group * group_bytes);
            add_products(dtype, rows, group, k, (const char *)b[k] + offset + group * group_bytes, t);
        }
    }
    advance_a(rows, 4, t);
}

INLINE void listed_tile(int32_t dtype, int rows, int groups, const iop_product *p, const float *a, float *c,
                        int64_t head_offset, int64_t column, const void *const *ahead) {
    const int64_t group_bytes = IOP_PANEL_COLUMNS * iop_element_bytes(dtype);
    int64_t offset = head_offset + column * iop_element_bytes(dtype);
    PIN(offset);
    const void *const *b = p->b_rows, *const *whole_end = b + (p->depth & ~3), *const *end = b + p->depth;
    tile t;
    start_tile(dtype, rows, groups, p, a, c + column, &t);
    if (ahead) {
        if (groups * group_bytes < LINE) ahead += column / IOP_PANEL_COLUMNS & 1;
        for (; b != whole_end; b += 4, ahead += 4)
            add_four_rows(dtype, rows, groups, b, ahead, offset, &t);
    }
    for (; b != whole_end; b += 4)
        add_four_rows(dtype, rows, groups, b, NULL, offset, &t);
    for (; b != end; b++) {
        UNROLL for (int group = 0; group < groups; group++)
            add_products(dtype, rows, group, 0, (const char *)*b + offset + group * group_bytes, &t);
        advance_a(rows, 1, &t);
    }
    finish_tile(dtype, rows, groups, p->c_stride, c + column, &t);
}

/* A row of tiles: `rows` rows from `row` of one head, and all columns. */
typedef void tile_row_fn(const iop_product *p, int64_t head, int64_t row, prefetcher *upcoming);

INLINE void panel_tile_row(int32_t dtype, int rows, const iop_product *p, int64_t head, int64_t row,
                           prefetcher *upcoming) {
    (void)head;
    const float *a = p->a + row * p->a_stride;
    float *c = p->c + row * p->c_stride;
    const int groups = groups_for(rows);
    int64_t column = 0;
    for (; column + groups * IOP_PANEL_COLUMNS <= p->columns; column += groups * IOP_PANEL_COLUMNS)
        panel_tile(dtype, rows, groups, p, a, c, column, upcoming);
    if (groups > 1 && column < p->columns) panel_tile(dtype, rows, 1, p, a, c, column, upcoming);
}

INLINE void listed_tile_row(int32_t dtype, int rows, const iop_product *p, int64_t head, int64_t row,
                            prefetcher *upcoming) {
    const float *a = p->a + (head * p->rows + row) * p->a_stride;
    float *c = p->c + (head * p->rows + row) * p->c_stride;
    const void *const *ahead = row == 0 ? p->ahead : NULL;
    const int64_t head_offset = head * p->b_head_bytes;
    const int groups = groups_for(rows);
    int64_t column = 0;
    for (; column + groups * IOP_PANEL_COLUMNS <= p->columns; column += groups * IOP_PANEL_COLUMNS) {
        UNROLL for (int group = 0; group < groups; group++) prefetch_burst(upcoming);
        listed_tile(dtype, rows, groups, p, a, c, head_offset, column, ahead);
    }
    if (groups > 1 && column < p->columns) listed_tile(dtype, rows, 1, p, a, c, head_offset, column, ahead);
}

/* A function for each type and height, so that the registers of each are allocated on their own. */
#define DEFINE_TILE_ROW(form, dtype, rows)                                                                             \
    static void form##_##dtype##_##rows(const iop_product *p, int64_t head, int64_t row, prefetcher *upcoming) {       \
        form(dtype, rows, p, head, row, upcoming);                                                                     \
    }
#define NAME_TILE_ROW(form, dtype, rows) [(dtype)-IOP_F32][(rows)-1] = form##_##dtype##_##rows,
#define EACH_HEIGHT(X, form, dtype)                                                                                    \
    X(form, dtype, 1) X(form, dtype, 2) X(form, dtype, 3) X(form, dtype, 4) X(form, dtype, 5) X(form, dtype, 6)
#define EACH_TILE_ROW(X, form)                                                                                         \
    EACH_HEIGHT(X, form, IOP_F32) EACH_HEIGHT(X, form, IOP_F16) EACH_HEIGHT(X, form, IOP_BF16)

EACH_TILE_ROW(DEFINE_TILE_ROW, panel_tile_row)
EACH_TILE_ROW(DEFINE_TILE_ROW, listed_tile_row)

INLINE void multiply(const iop_product *p, tile_row_fn *const by_height[MAX_ROWS], int64_t bursts_per_tile) {
    const int64_t tiles = p->heads * iop_ceil_div(p->rows, MAX_ROWS) * (p->columns / IOP_PANEL_COLUMNS);
    prefetcher upcoming = start_prefetcher(&p->upcoming, tiles * bursts_per_tile);
    for (int64_t head = 0; head < p->heads; head++) {
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, MAX_ROWS);
            by_height[rows - 1](p, head, row, &upcoming);
        }
    }
}

void iop_uk_multiply_panels_avx2(const iop_product *product) {
    static tile_row_fn *const functions[3][MAX_ROWS] = {EACH_TILE_ROW(NAME_TILE_ROW, panel_tile_row)};
    multiply(product, functions[product->b_dtype - IOP_F32], iop_ceil_div(product->depth, BURST_DEPTH));
}

void iop_uk_multiply_rows_avx2(const iop_product *product) {
    static tile_row_fn *const functions[3][MAX_ROWS] = {EACH_TILE_ROW(NAME_TILE_ROW, listed_tile_row)};
    multiply(product, functions[product->b_dtype - IOP_F32], 1);
}
