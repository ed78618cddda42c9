/* Quantised panels as floats: decoded into memory, or in registers for a product with a few rows. */
#include "avx512/codes.h"
#include "templates/tiles.h"

#define FLOAT_TILE_ROWS 4
#define CHAINS 4 /* of sums in a row, which would otherwise wait on one another */

INLINE void decode_panel(int32_t format, iop_code_panel b, int64_t steps, iop_panels to) {
    float *round = to.data;
    to.paired = false;
    for (iop_step_span span = {0}; iop_next_span(&b, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const group_factors g = load_group(format, &b, span.group, NIBBLE_PLACES);
        for (int64_t step = span.first; step < span.end; step++) {
            const uint8_t *quarter = b.codes + step * iop_quarter_bytes(format);
            for (int plane = 0; plane < IOP_PANEL_PLANES; plane++, quarter += b.plane_bytes, round += IOP_PANEL_STEP) {
                vector lines[IOP_QUARTER_DEPTH];
                UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) lines[k] = decode_line(format, quarter, k, &g);
                UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++)
                    _mm512_storeu_ps(round + iop_panel_offset(&to, k, 0), lines[k] * g.scales);
            }
        }
    }
}

void iop_uk_decode_panel_avx512(const iop_code_panel *panel, int64_t steps, const iop_panels *to) {
    WITH_FORMAT(panel->format, decode_panel, *panel, steps, *to);
}

typedef struct float_job {
    const iop_code_product *product;
    int64_t first_row;
    code_walk walk;
} float_job;

INLINE void add_step(int32_t format, int64_t rows, const group_factors *g, code_walk *walk, row_walk *a,
                     vector sums[][CHAINS]) {
    UNROLL for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++) {
        prefetch_quarter(format, walk, 0);
        UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) {
            const vector values = decode_line(format, walk->codes, k, g);
            UNROLL for (int64_t row = 0; row < rows; row++) {
                const float *x = in_row(a, row, (plane * IOP_QUARTER_DEPTH + k) * 4);
                sums[row][k % CHAINS] = fused(values, splat(*x), sums[row][k % CHAINS]);
                KEEP_APART(sums[row][k % CHAINS], values, values);
            }
        }
        finish_quarter(format, walk, plane);
    }
    advance_rows(rows, a, IOP_STEP_DEPTH * 4);
}

INLINE void float_tile(int32_t format, int64_t rows, int64_t width, float_job *job) {
    (void)width;
    const iop_code_product *p = job->product;
    code_walk walk = job->walk;
    row_walk a = start_rows(rows, a_row(p, job->first_row), p->a_bytes);
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const group_factors g = load_group(format, &p->b, span.group, rows <= 2 ? NIBBLE_PLACES : 2);
        vector sums[FLOAT_TILE_ROWS][CHAINS];
        UNROLL for (int64_t i = 0; i < rows * CHAINS; i++) sums[i / CHAINS][i % CHAINS] = splat(0);
        int64_t left = span.end - span.first;
        do
            add_step(format, rows, &g, &walk, &a, sums);
        while (--left > 0);
        UNROLL for (int64_t row = 0; row < rows; row++) {
            float *c = c_row(p, job->first_row + row);
            const vector sum = (sums[row][0] + sums[row][1]) + (sums[row][2] + sums[row][3]);
            _mm512_storeu_ps(c, fused(sum, g.scales, _mm512_loadu_ps(c)));
        }
    }
    job->walk.ahead = walk.ahead;
}

EACH_HEIGHT_TO_4(DEFINE_TILE, 1, floats_int8, float_tile, IOP_FORMAT_INT8, float_job)
EACH_HEIGHT_TO_4(DEFINE_TILE, 1, floats_fp8, float_tile, IOP_FORMAT_FP8, float_job)
EACH_HEIGHT_TO_4(DEFINE_TILE, 1, floats_int4, float_tile, IOP_FORMAT_INT4, float_job)
EACH_HEIGHT_TO_4(DEFINE_TILE, 1, floats_mxfp4, float_tile, IOP_FORMAT_MXFP4, float_job)

void iop_uk_multiply_floats_avx512(const iop_code_product *product) {
    static void (*const tiles[][FLOAT_TILE_ROWS])(float_job *) = {{EACH_HEIGHT_TO_4(LIST_TILE, 1, floats_int8)},
                                                                  {EACH_HEIGHT_TO_4(LIST_TILE, 1, floats_fp8)},
                                                                  {EACH_HEIGHT_TO_4(LIST_TILE, 1, floats_int4)},
                                                                  {EACH_HEIGHT_TO_4(LIST_TILE, 1, floats_mxfp4)}};
    float_job job = {product, 0, start_walk(product->b.format, product, FLOAT_TILE_ROWS)};
    for (; job.first_row < product->rows; job.first_row += FLOAT_TILE_ROWS)
        tiles[product->b.format - IOP_FORMAT_INT8][iop_min(FLOAT_TILE_ROWS, product->rows - job.first_row) - 1](&job);
}
