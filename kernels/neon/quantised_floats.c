/* Quantised panels as floats: decoded into memory, or in registers for a product with a few rows. */
#include "neon/codes.h"

#define TILE_ROWS 4

INLINE void store_lines(void *to, int64_t k, float_line even, float_line odd) {
    const iop_panels *panels = to;
    float *pair = (float *)panels->data + iop_panel_offset(panels, k, 0);
    store_line(pair, even);
    store_line(pair + IOP_PANEL_COLUMNS, odd);
}

void iop_uk_decode_panel_neon(const iop_code_panel *panel, int64_t steps, const iop_panels *to) {
    iop_panels planes = {.data = to->data, .plane_stride = to->plane_stride};
    WITH_FORMAT(panel->format, decode_steps, *panel, steps, (iop_prefetcher){0}, store_lines, &planes);
}

INLINE void add_quarter(int64_t rows, int32_t format, const uint8_t *quarter, float_line zeros, const float *x,
                        int64_t x_stride, float_line sums[]) {
    UNROLL for (int pair = 0; pair < IOP_QUARTER_DEPTH / 2; pair++) {
        if (rows > 2) FORGET(quarter);
        const code_pair codes = load_code_pair(format, quarter, pair);
        UNROLL for (int odd = 0; odd < 2; odd++) {
            const float_line values = decode_line(format, codes, odd, zeros);
            UNROLL for (int64_t row = 0; row < rows; row++)
                add_multiple(&sums[row], values, x[row * x_stride + 2 * pair + odd]);
        }
    }
}

INLINE void float_tile(int64_t rows, int32_t format, const iop_code_product *p, int64_t first_row) {
    const iop_code_panel b = p->b;
    const int64_t x_stride = p->a_bytes / (int64_t)sizeof(float), ahead = prefetch_distance(p, first_row);
    const float *x = (const float *)a_row(p, first_row);
    for (iop_step_span span = {0}; iop_next_span(&b, p->steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const float_line zeros = load_zeros(format, &b, span.group);
        float_line sums[TILE_ROWS];
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row] = line_of(0);
        for (int64_t step = span.first; step < span.end; step++) {
            _Pragma("GCC unroll 1") for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++, x += IOP_QUARTER_DEPTH) {
                const uint8_t *quarter = quarter_at(format, &b, step, plane);
                prefetch_lines(quarter, ahead, iop_quarter_bytes(format));
                add_quarter(rows, format, quarter, zeros, x, x_stride, sums);
            }
        }
        const float_line scales = scales_of_decoded(format, &b, span.group);
        UNROLL for (int64_t row = 0; row < rows; row++) add_to_row(p, first_row + row, sums[row], scales);
    }
}

INLINE void multiply_floats(int32_t format, const iop_code_product *p) {
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TILE_ROWS);
        WITH_ROWS(rows, TILE_ROWS, float_tile, format, p, row);
    }
}

void iop_uk_multiply_floats_neon(const iop_code_product *product) {
    WITH_FORMAT(product->b.format, multiply_floats, product);
}
