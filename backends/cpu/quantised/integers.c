/* Rows that are int8 already, times an int8 weight with one scale a row. The sum is exact at any depth. */
#include "cpu/quantised/panel_source.h"
#include "cpu/quantised/product.h"
#include "cpu/quantised/split.h"

#define BATCH_ROWS 18 /* the scratch holds the whole depth of twelve rows of f32, and so of these */

static void widen_row(int64_t depth, const int8_t *x, iop_wide_step *to) {
    for (; depth >= IOP_STEP_DEPTH; depth -= IOP_STEP_DEPTH, x += IOP_STEP_DEPTH, to++) {
        for (int64_t k = 0; k < IOP_STEP_DEPTH; k++)
            to->codes[k] = (int16_t)x[k];
        to->scale = 1;
    }
    if (depth == 0) return;
    *to = (iop_wide_step){.scale = 1};
    for (int64_t k = 0; k < depth; k++)
        to->codes[k] = (int16_t)x[k];
}

/* `batch` has the rows and the whole depth. */
static void multiply_panel(iop_multiply_codes_fn *sum, iop_panel_source *source, const iop_gemm_block *block,
                           const iop_code_product *batch, int64_t column, float *out) {
    int64_t totals[BATCH_ROWS][IOP_PANEL_COLUMNS];
    int32_t sums[BATCH_ROWS][IOP_PANEL_COLUMNS];
    memset(totals, 0, (size_t)batch->rows * sizeof totals[0]);
    iop_code_product part = *batch;
    part.c = sums;
    part.c_stride = IOP_PANEL_COLUMNS;
    part.next_panel_bytes = source->layout.panel_bytes;
    const int64_t most = block->weight->packed ? 2048 : IOP_MOST_REPACKED_STEPS;
    int64_t step = 0;
    do {
        part.steps = iop_min(most, batch->steps - step);
        part.a = (const iop_wide_step *)batch->a + step;
        part.b = iop_panel_at(source, block->first_column + column, step, part.steps);
        sum(&part);
        for (int64_t row = 0; row < batch->rows; row++) {
            for (int64_t i = 0; i < IOP_PANEL_COLUMNS; i++)
                totals[row][i] += sums[row][i];
        }
        step += most;
    } while (step < batch->steps);
    for (int64_t i = 0; i < iop_min(IOP_PANEL_COLUMNS, block->columns - column); i++) {
        const float scale = iop_scale_at(part.b.scale_dtype, part.b.scales, i);
        const int64_t bias = block->sum_bias ? block->sum_bias[block->first_column + column + i] : 0;
        for (int64_t row = 0; row < batch->rows; row++)
            out[row * IOP_GEMM_SUM_STRIDE + column + i] = (float)((double)(totals[row][i] + bias) * scale);
    }
}

void iop_multiply_integers(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch) {
    const int64_t depth = block->weight->columns, steps = iop_ceil_div(depth, IOP_STEP_DEPTH);
    iop_panel_source source;
    iop_open_panels(&source, cpu, block->weight, block->matrix);
    iop_wide_step *x = (iop_wide_step *)scratch->x;
    iop_code_product batch = {.steps = steps, .a = x, .a_bytes = steps * (int64_t)sizeof *x};
    if (block->weight->packed) batch.b = iop_panel_at(&source, block->first_column, 0, steps);
    for (int64_t first_row = 0; first_row < block->rows; first_row += BATCH_ROWS) {
        batch.rows = iop_min(BATCH_ROWS, block->rows - first_row);
        /* The parts of a stored panel differ in `plane_bytes`. */
        const bool split = block->weight->packed && iop_split_x(cpu, block, first_row, 0, &batch, x);
        iop_multiply_codes_fn *sum = split ? cpu->quantised.sum_split : cpu->quantised.sum_wide;
        for (int64_t row = 0; !split && row < batch.rows; row++)
            widen_row(depth, block->x[first_row + row], x + row * steps);
        for (int64_t column = 0; column < block->columns; column += IOP_PANEL_COLUMNS)
            multiply_panel(sum, &source, block, &batch, column, scratch->sums + first_row * IOP_GEMM_SUM_STRIDE);
    }
}
