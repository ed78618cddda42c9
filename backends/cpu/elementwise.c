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

/* Two rows and a result, if all are of one type and the instruction set can take them in one pass. */
typedef struct one_pass {
    const iop_tensor *y, *x, *out;
    iop_combination combination;
    bool possible;
} one_pass;

static one_pass plan_one_pass(const iop_call *call, const iop_tensor *y, const iop_tensor *x, const iop_tensor *out,
                              iop_combination combination) {
    combination.dtype = out->dtype;
    /* An activation waits on its arithmetic, and is a tenth slower past the caches. */
    combination.bypass_cache = combination.operation == IOP_BLEND && out->data != y->data && out->data != x->data &&
                               iop_should_bypass_cache(call, out);
    return (one_pass){y, x, out, combination,
                      iop_kernels_of(call)->combine && y->dtype == out->dtype && x->dtype == out->dtype};
}

/* Returns what is left of the piece. */
static piece run_in_one_pass(const iop_kernels *k, const one_pass *pass, piece p) {
    iop_combination c = pass->combination;
    c.n = p.n - p.n % IOP_COMBINE_STEP;
    if (!pass->possible || c.n == 0) return p;
    c.y = iop_at(pass->y, offset_in(pass->y, p));
    c.x = iop_at(pass->x, offset_in(pass->x, p));
    c.out = iop_at(pass->out, offset_in(pass->out, p));
    k->combine(&c);
    return (piece){p.row, p.first + c.n, p.n - c.n};
}

static void activate_pieces(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_gated_activation_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    const one_pass pass =
        plan_one_pass(call, &a->gate, &a->up, &a->out,
                      (iop_combination){a->activation, .first = (float)a->alpha, .second = (float)a->limit});
    for (int64_t index = first; index < end; index++) {
        const piece p = run_in_one_pass(k, &pass, piece_at(&a->out, index));
        if (p.n == 0) continue;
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
    one_pass pass =
        plan_one_pass(call, &a->a, &a->b, &a->out, (iop_combination){IOP_BLEND, .first = beta, .second = alpha});
    pass.possible &= a->softcap == 0;
    for (int64_t index = first; index < end; index++) {
        const piece p = run_in_one_pass(k, &pass, piece_at(&a->out, index));
        if (p.n == 0) continue;
        _Alignas(64) float sum[IOP_PIECE], buffer[IOP_PIECE];
        k->widen(a->a.dtype, p.n, iop_at(&a->a, offset_in(&a->a, p)), sum);
        if (iop_present(&a->b))
            k->blend(p.n, beta, iop_floats_of(k, &a->b, offset_in(&a->b, p), p.n, buffer), alpha, sum);
        else if (alpha != 1)
            k->scale(p.n, alpha, sum);
        if (a->softcap != 0) k->softcap(p.n, (float)a->softcap, sum);
        k->narrow(a->out.dtype, p.n, sum, iop_at(&a->out, offset_in(&a->out, p)));
    }
    if (pass.combination.bypass_cache) k->finish_bypass();
}

iop_status iop_cpu_scale_add_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "scale_add", 0, 0);
}

iop_status iop_cpu_scale_add(const iop_call *call, iop_op_info *info) {
    (void)info;
    run_pieces(call, &((const iop_scale_add_args *)call->args)->out, scale_add_pieces);
    return IOP_OK;
}
