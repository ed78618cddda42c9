/* gated_activation and scale_add. Their work is pieces of rows, so that one long row is shared out too. */
#include "cpu/driver.h"

typedef struct piece {
    int64_t row;
    int64_t first;
    int64_t n;
} piece;

static int64_t pieces_per_row(const iop_tensor *tensor) {
    return iop_ceil_div(iop_row_length(tensor), IOP_PIECE);
}

static piece piece_at(const iop_tensor *tensor, int64_t index) {
    const int64_t first = index % pieces_per_row(tensor) * IOP_PIECE;
    return (piece){index / pieces_per_row(tensor), first, iop_min(IOP_PIECE, iop_row_length(tensor) - first)};
}

static int64_t offset_in(const iop_tensor *tensor, piece p) {
    return iop_row_offset(tensor, p.row) + p.first;
}

static void run_pieces(const iop_call *call, const iop_tensor *out, iop_range_fn *run) {
    const int64_t piece_bytes = iop_row_length(out) / pieces_per_row(out) * 8;
    iop_run_ranges(call, call->args, run, iop_row_count(out) * pieces_per_row(out), piece_bytes);
}

static void activate_pieces(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_gated_activation_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    for (int64_t index = first; index < end; index++) {
        const piece p = piece_at(&a->out, index);
        _Alignas(64) float gate[IOP_PIECE], buffer[IOP_PIECE];
        k->widen(a->gate.dtype, p.n, iop_at(&a->gate, offset_in(&a->gate, p)), gate);
        const float *up = iop_floats_of(k, &a->up, offset_in(&a->up, p), p.n, buffer);
        k->activate(a->activation, (float)a->alpha, (float)a->limit, p.n, gate, up);
        k->narrow(a->out.dtype, p.n, gate, iop_at(&a->out, offset_in(&a->out, p)));
    }
}

iop_status iop_cpu_gated_activation_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "gated_activation", 0, 0);
}

iop_status iop_cpu_gated_activation(const iop_call *call, iop_op_info *info) {
    (void)info;
    run_pieces(call, &((const iop_gated_activation_args *)call->args)->out, activate_pieces);
    return IOP_OK;
}

static void scale_add_pieces(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_scale_add_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    const float alpha = (float)a->alpha.value, beta = (float)a->beta.value;
    for (int64_t index = first; index < end; index++) {
        const piece p = piece_at(&a->out, index);
        _Alignas(64) float sum[IOP_PIECE], buffer[IOP_PIECE];
        k->widen(a->a.dtype, p.n, iop_at(&a->a, offset_in(&a->a, p)), sum);
        if (iop_present(&a->b))
            k->blend(p.n, beta, iop_floats_of(k, &a->b, offset_in(&a->b, p), p.n, buffer), alpha, sum);
        else if (alpha != 1)
            k->scale(p.n, alpha, sum);
        if (a->softcap != 0) k->softcap(p.n, (float)a->softcap, sum);
        k->narrow(a->out.dtype, p.n, sum, iop_at(&a->out, offset_in(&a->out, p)));
    }
}

iop_status iop_cpu_scale_add_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "scale_add", 0, 0);
}

iop_status iop_cpu_scale_add(const iop_call *call, iop_op_info *info) {
    (void)info;
    run_pieces(call, &((const iop_scale_add_args *)call->args)->out, scale_add_pieces);
    return IOP_OK;
}
