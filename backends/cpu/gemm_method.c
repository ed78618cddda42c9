/* Which way a product with a weight runs. */
#include "cpu/gemm.h"
#include "cpu/quantised/layout.h"

/* Products of -128 and -128 could overflow 32 bits at this depth. */
#define OVERFLOWING_DEPTH (INT64_C(1) << 17)

/* The scales must change only between steps of quads. */
static bool fits_quads(const iop_weight *weight) {
    const int64_t differing = weight->packed || weight->piece_step == 0 ? 1 : weight->matrices;
    for (int64_t matrix = 0; matrix < differing; matrix++) {
        const iop_weight_piece *piece = iop_piece_of_row(weight, matrix, 0);
        const bool whole_steps =
            weight->scale_block[1] % IOP_QUAD_DEPTH == 0 && piece->scale_origin[1] % IOP_QUAD_DEPTH == 0;
        if (!iop_fits_panels(weight, matrix) || (piece->scale.shape[2] > 1 && !whole_steps)) return false;
    }
    return true;
}

iop_engine_choice iop_choose_engine(const iop_cpu *cpu, const iop_weight *weight, iop_gemm_input x) {
    const iop_word_kernels *w = &cpu->kernels.words;
    const bool exact = x.dtype == IOP_I8, dense = weight->format == IOP_FORMAT_DENSE;
    const bool rounded = x.activations == IOP_ACTIVATIONS_INT8 && !dense && weight->format != IOP_FORMAT_FP8;
    iop_engine_choice choice = {IOP_GEMM_PAIRS, 0};
    if (w->quads.multiply && weight->format == IOP_FORMAT_INT8 &&
        (exact ? weight->columns < OVERFLOWING_DEPTH : rounded && fits_quads(weight)))
        choice = (iop_engine_choice){IOP_GEMM_QUADS, w->quads.least_rows};
    else if (!exact && iop_may_pair(cpu, x.dtype) && iop_may_pair(cpu, weight->dtype))
        choice.least_rows = rounded ? w->pairs.least_rows_over_int8 : w->pairs.least_rows;
    if (choice.least_rows == 0)
        choice.least_rows = INT64_MAX;
    else if (cpu->batch_invariant)
        choice.least_rows = 1;
    return choice;
}

iop_gemm_method iop_vector_method_for(const iop_cpu *cpu, const iop_weight *weight, int64_t rows) {
    if (weight->packed) return IOP_GEMM_PACKED;
    if (weight->format != IOP_FORMAT_DENSE) return IOP_GEMM_REPACKED;
    return cpu->batch_invariant || rows <= IOP_MOST_ROWS_AS_STORED ? IOP_GEMM_STORED : IOP_GEMM_REPACKED;
}

iop_gemm_method iop_gemm_method_for(const iop_cpu *cpu, const iop_weight *weight, iop_gemm_input x, int64_t rows) {
    if (!iop_has_engines(cpu)) return iop_vector_method_for(cpu, weight, rows);
    const iop_engine_choice choice = iop_choose_engine(cpu, weight, x);
    return rows >= choice.least_rows ? choice.method : iop_vector_method_for(cpu, weight, rows);
}
