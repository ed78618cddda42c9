#include "cpu/words/operand.h"

/* With room for the scale; and odd, which spreads the rows over the cache's sets. */
static int64_t lines_of(int64_t steps) {
    return (steps + 1) | 1;
}

static int64_t row_bytes_for(const iop_word_engine *engine, int64_t steps) {
    return engine->multiply ? (steps + 2 * iop_ceil_div(steps, engine->slice_steps)) * IOP_LINE_BYTES : 0;
}

int64_t iop_operand_row_bytes(const iop_cpu *cpu, int64_t depth) {
    const iop_word_kernels *w = &cpu->kernels.words;
    return iop_max(row_bytes_for(&w->pairs, iop_ceil_div(depth, IOP_PAIR_DEPTH)),
                   row_bytes_for(&w->quads, iop_ceil_div(depth, IOP_QUAD_DEPTH)));
}

iop_operand_slice iop_slice_of(const iop_operand *x, int64_t first, int64_t row) {
    const int64_t most = iop_slice_depth(x), depth = iop_min(most, x->depth - first);
    const int64_t steps = iop_ceil_div(depth, iop_step_depth(x)), row_bytes = lines_of(steps) * IOP_LINE_BYTES;
    const int64_t before = first / most * x->rows * lines_of(x->engine->slice_steps) * IOP_LINE_BYTES;
    return (iop_operand_slice){x->memory + before + row * row_bytes, row_bytes, depth, steps};
}

void iop_convert_row(const iop_operand *x, int64_t row, int32_t dtype, const void *values) {
    for (int64_t first = 0; first < x->depth; first += iop_slice_depth(x)) {
        const iop_operand_slice slice = iop_slice_of(x, first, row);
        const char *from = (const char *)values + first * iop_element_bytes(dtype);
        if (!iop_holds_quads(x)) {
            x->kernels->pair_row(dtype, slice.depth, from, slice.data);
        } else if (dtype != IOP_I8) {
            *iop_scale_of(&slice) = x->kernels->quad_row(dtype, slice.depth, from, slice.data);
        } else {
            memcpy(slice.data, from, (size_t)slice.depth);
            memset(slice.data + slice.depth, 0, (size_t)(slice.steps * IOP_QUAD_DEPTH - slice.depth));
        }
    }
}

void iop_copy_operand_row(const iop_operand *x, int64_t to, int64_t from) {
    for (int64_t first = 0; first < x->depth; first += iop_slice_depth(x)) {
        const iop_operand_slice slice = iop_slice_of(x, first, from);
        memcpy(slice.data + (to - from) * slice.row_bytes, slice.data, (size_t)slice.row_bytes);
    }
}
