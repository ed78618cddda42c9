/* The products that multiply a line of b by one value of a at a time. A tile of 6 x 16 has 24 sums and a line in
 * registers, which leaves too few to hold several values of each row. They are loaded one by one instead: ten loads for
 * 24 multiplies are within what any Neoverse core can do. */
#include "neon/vectors.h"

#define TILE_ROWS 6
#define BYTE_TILE_ROWS 4 /* widening 8-bit values takes the registers of two rows */
#define STREAM_AHEAD_BYTES 1024

typedef struct tile {
    const float *a;
    float *c;
    const char *panel;
    const void *const *ahead; /* may be NULL */
    int64_t b_offset;         /* in each listed row */
} tile;

INLINE void start_sums(int64_t rows, const iop_product *p, const tile *t, float_line sums[]) {
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row] =
        p->accumulate ? load_line(IOP_F32, t->c + row * p->c_stride) : line_of(0);
}

INLINE void store_sums(int64_t rows, const iop_product *p, const tile *t, const float_line sums[]) {
    UNROLL for (int64_t row = 0; row < rows; row++) store_line(t->c + row * p->c_stride, sums[row]);
}

/* One of the two rows that take turns in 64 bytes of bf16. */
INLINE float_line load_paired_line(const char *from, bool odd) {
    float_line values;
    FORGET(from);
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) {
        const uint16x8_t pairs = vld1q_u16((const uint16_t *)(from + i * VECTOR_BYTES)), zero = vdupq_n_u16(0);
        values.at[i] = (vector)(odd ? vtrn2q_u16(zero, pairs) : vtrn1q_u16(zero, pairs));
    }
    return values;
}

INLINE void panel_tile(int64_t rows, int32_t dtype, const iop_product *p, const tile *t, iop_prefetcher *upcoming) {
    const int64_t pair_bytes = IOP_PANEL_STEP * iop_element_bytes(dtype);
    const int64_t plane_bytes = dtype == IOP_BF16 ? pair_bytes : p->panels.plane_stride * iop_element_bytes(dtype);
    const int64_t round_bytes = dtype == IOP_BF16 ? IOP_PANEL_PLANES * pair_bytes : pair_bytes;
    const int64_t depth = p->depth, a_stride = p->a_stride;
    const char *round = t->panel;
    const float *a = t->a;
    float_line sums[TILE_ROWS];
    start_sums(rows, p, t, sums);
    for (int64_t k = 0; k < depth; k += IOP_PANEL_DEPTH, round += round_bytes) {
        iop_prefetch_turn(upcoming);
        _Pragma("GCC unroll 1") for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++, a += 2) {
            const char *pair = round + plane * plane_bytes;
            prefetch_lines(pair, STREAM_AHEAD_BYTES, pair_bytes);
            UNROLL for (int odd = 0; odd < 2; odd++) {
                const float_line b =
                    dtype == IOP_BF16 ? load_paired_line(pair, odd) : load_line(dtype, pair + odd * pair_bytes / 2);
                UNROLL for (int64_t row = 0; row < rows; row++) add_multiple(&sums[row], b, a[row * a_stride + odd]);
            }
        }
    }
    store_sums(rows, p, t, sums);
}

INLINE void multiply_panels(int32_t dtype, const iop_product *p) {
    const int64_t tiles = iop_ceil_div(p->rows, TILE_ROWS) * (p->columns / IOP_PANEL_COLUMNS);
    iop_prefetcher upcoming = iop_start_prefetching(&p->upcoming, tiles * iop_ceil_div(p->depth, IOP_PANEL_DEPTH));
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TILE_ROWS);
        tile t = {.a = p->a + row * p->a_stride, .c = p->c + row * p->c_stride, .panel = p->panels.data};
        for (int64_t column = 0; column < p->columns; column += IOP_PANEL_COLUMNS, t.c += IOP_PANEL_COLUMNS) {
            WITH_ROWS(rows, TILE_ROWS, panel_tile, dtype, p, &t, &upcoming);
            t.panel = element(dtype, t.panel, p->panels.panel_stride);
        }
    }
}

void iop_uk_multiply_panels_neon(const iop_product *product) {
    WITH_FLOAT_TYPE(product->b_dtype, multiply_panels, product);
}

INLINE void listed_tile(int64_t rows, int32_t dtype, const iop_product *p, const tile *t) {
    const void *const *b_rows = p->b_rows;
    const int64_t depth = p->depth;
    float_line sums[TILE_ROWS];
    for (int64_t k = 0; t->ahead && k < depth; k++)
        prefetch(t->ahead[k], t->b_offset);
    start_sums(rows, p, t, sums);
    for (int64_t k = 0; k < depth; k++) {
        const float_line b = load_line(dtype, (const char *)b_rows[k] + t->b_offset);
        UNROLL for (int64_t row = 0; row < rows; row++) add_multiple(&sums[row], b, t->a[row * IOP_KEY_TILE + k]);
    }
    store_sums(rows, p, t, sums);
}

INLINE void multiply_rows(int32_t dtype, const iop_product *p) {
    const int64_t bytes = iop_element_bytes(dtype), most = bytes == 1 ? BYTE_TILE_ROWS : TILE_ROWS;
    const int64_t tiles = p->heads * iop_ceil_div(p->rows, most) * (p->columns / IOP_PANEL_COLUMNS);
    iop_prefetcher upcoming = iop_start_prefetching(&p->upcoming, tiles);
    for (int64_t head = 0; head < p->heads; head++) {
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, most);
            for (int64_t column = 0; column < p->columns; column += IOP_PANEL_COLUMNS) {
                const tile t = {.a = p->a + (head * p->rows + row) * IOP_KEY_TILE,
                                .c = p->c + (head * p->rows + row) * p->c_stride + column,
                                .ahead = row == 0 && column * bytes % LINE_BYTES == 0 ? p->ahead : NULL,
                                .b_offset = head * p->b_head_bytes + column * bytes};
                iop_prefetch_turn(&upcoming);
                WITH_ROWS(rows, most, listed_tile, dtype, p, &t);
            }
        }
    }
}

void iop_uk_multiply_rows_neon(const iop_product *product) {
    WITH_CACHE_TYPE(product->b_dtype, multiply_rows, product);
}
