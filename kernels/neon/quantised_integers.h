/* Products of integer weights with 8-bit activations. Two files build them, with and without the dot product. */
#ifndef IOP_KERNELS_NEON_QUANTISED_INTEGERS_H
#define IOP_KERNELS_NEON_QUANTISED_INTEGERS_H

#include "neon/codes.h"
#include "neon/quads.h"

#if defined(__ARM_FEATURE_DOTPROD)
#define TILE_ROWS 4
#else
#define TILE_ROWS 2
#endif

INLINE void sum_wide_steps(int64_t rows, const iop_code_product *p, int64_t first_row, int64_t first, int64_t end,
                           integer_line sums[]) {
    const int64_t ahead = prefetch_distance(p, first_row);
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row] = (integer_line){{{0}}};
    for (int64_t step = first; step < end; step++) {
        _Pragma("GCC unroll 1") for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane += 2) {
            int8x16_t x[TILE_ROWS]; /* two quarters */
            UNROLL for (int64_t row = 0; row < rows; row++) {
                const int16_t *codes =
                    ((const iop_wide_step *)a_row(p, first_row + row))[step].codes + plane * IOP_QUARTER_DEPTH;
                x[row] = vuzp1q_s8((int8x16_t)vld1q_s16(codes), (int8x16_t)vld1q_s16(codes + IOP_QUARTER_DEPTH));
            }
            UNROLL for (int quad = 0; quad < 4; quad++) {
                const uint8_t *quarter = quarter_at(IOP_FORMAT_INT8, &p->b, step, plane + quad / 2);
                prefetch(quarter, ahead + quad % 2 * LINE_BYTES);
                UNROLL for (int i = 0; i < LINE_VECTORS; i++) {
                    const uint8x16_t b = load_quads(quarter, quad % 2, i);
                    UNROLL for (int64_t row = 0; row < rows; row++) sums[row].at[i] =
                        add_quads(sums[row].at[i], b, x[row], quad);
                }
            }
        }
    }
}

INLINE void wide_tile(int64_t rows, bool scaled, const iop_code_product *p, int64_t first_row) {
    integer_line sums[TILE_ROWS];
    if (!scaled) {
        sum_wide_steps(rows, p, first_row, 0, p->steps, sums);
        UNROLL for (int64_t row = 0; row < rows; row++) {
            int32_t *c = (int32_t *)p->c + (first_row + row) * p->c_stride;
            UNROLL for (int i = 0; i < LINE_VECTORS; i++) vst1q_s32(c + i * LANES, sums[row].at[i]);
        }
        return;
    }
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
        sum_wide_steps(rows, p, first_row, span.first, span.end, sums);
        const float_line scales = load_scales(IOP_FORMAT_INT8, &p->b, span.group);
        UNROLL for (int64_t row = 0; row < rows; row++)
            add_to_row(p, first_row + row, scaled_line(to_floats(sums[row]), scales),
                       line_of(((const iop_wide_step *)a_row(p, first_row + row))[span.first].scale));
    }
}

INLINE void multiply_wide(bool scaled, const iop_code_product *p) {
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TILE_ROWS);
        WITH_ROWS(rows, TILE_ROWS, wide_tile, scaled, p, row);
    }
}

/* A word's low nibbles are its even depths, which is how a narrow step orders them. */
INLINE void sum_narrow_step(int64_t rows, int32_t format, const iop_code_panel *b, int64_t step, int64_t ahead,
                            const iop_narrow_step *const x[], integer_line sums[]) {
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row] = (integer_line){{{0}}};
    UNROLL for (int plane = 0; plane < IOP_PANEL_PLANES; plane++) {
        const uint8_t *quarter = quarter_at(format, b, step, plane);
        prefetch(quarter, ahead);
        UNROLL for (int i = 0; i < 2 * LINE_VECTORS; i++) {
            const uint8x16_t quads = nibbles_of(format, vld1q_u8(quarter + i / 2 * VECTOR_BYTES), i % 2, 0);
            UNROLL for (int64_t row = 0; row < rows; row++) sums[row].at[i / 2] =
                add_quads(sums[row].at[i / 2], quads, vld1q_s8(x[row][step].codes + plane / 2 * VECTOR_BYTES),
                          plane % 2 * 2 + i % 2);
        }
    }
}

/* Every step has its own scale. The totals stay in c, since registers would hold those of only two rows. */
INLINE void narrow_tile(int64_t rows, int32_t format, const iop_code_product *product, int64_t first_row) {
    const iop_code_product p = *product; /* a copy, which no store can alias */
    const int64_t ahead = prefetch_distance(&p, first_row);
    const iop_narrow_step *x[TILE_ROWS];
    UNROLL for (int64_t row = 0; row < rows; row++) x[row] = (const iop_narrow_step *)a_row(&p, first_row + row);
    for (iop_step_span span = {0}; iop_next_span(&p.b, p.steps, 1, &span);) {
        integer_line sums[TILE_ROWS];
        sum_narrow_step(rows, format, &p.b, span.first, ahead, x, sums);
        const float_line scales = load_scales(format, &p.b, span.group);
        const float_line negated_zeros = difference(line_of(BYTE_BASE), load_zeros(format, &p.b, span.group));
        UNROLL for (int64_t row = 0; row < rows; row++) {
            float_line sum = to_floats(sums[row]);
            if (format == IOP_FORMAT_INT4) add_multiple(&sum, negated_zeros, x[row][span.first].sum);
            add_to_row(&p, first_row + row, scaled_line(sum, scales), line_of(x[row][span.first].scale));
        }
    }
}

INLINE void multiply_narrow(const iop_code_product *p) {
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TILE_ROWS);
        if (p->b.format == IOP_FORMAT_MXFP4)
            WITH_ROWS(rows, TILE_ROWS, narrow_tile, IOP_FORMAT_MXFP4, p, row);
        else
            WITH_ROWS(rows, TILE_ROWS, narrow_tile, IOP_FORMAT_INT4, p, row);
    }
}

#endif
