#include "cpu/driver.h"

static float lse_of(const iop_merge_attention_args *a, int64_t part, int64_t token, int64_t head) {
    return iop_float_at(&a->lses, part * a->lses.strides[0] + token * a->lses.strides[1] + head);
}

static void merge_head(const iop_kernels *k, const iop_merge_attention_args *a, int64_t token, int64_t head) {
    const int64_t parts = a->outs.shape[0], size = a->outs.shape[3];
    float largest = -INFINITY, total = 0;
    for (int64_t part = 0; part < parts; part++)
        largest = fmaxf(largest, lse_of(a, part, token, head));
    for (int64_t part = 0; part < parts; part++) {
        if (lse_of(a, part, token, head) != -INFINITY) total += expf(lse_of(a, part, token, head) - largest);
    }
    if (iop_present(&a->lse)) iop_set_float(&a->lse, token * a->lse.strides[0] + head, largest + logf(total));

    for (int64_t first = 0; first < size; first += IOP_PIECE) {
        const int64_t n = iop_min(IOP_PIECE, size - first);
        float sum[IOP_PIECE], buffer[IOP_PIECE];
        memset(sum, 0, (size_t)n * sizeof *sum);
        for (int64_t part = 0; part < parts; part++) {
            const float lse = lse_of(a, part, token, head);
            if (lse == -INFINITY) continue;
            const int64_t offset = part * a->outs.strides[0] + token * a->outs.strides[1] + head * a->outs.strides[2];
            k->blend(n, expf(lse - largest) / total, iop_floats_of(k, &a->outs, offset + first, n, buffer), 1, sum);
        }
        k->narrow(a->out.dtype, n, sum, iop_at(&a->out, token * a->out.strides[0] + head * a->out.strides[1] + first));
    }
}

static void merge_heads(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_merge_attention_args *a = job;
    for (int64_t row = first; row < end; row++)
        merge_head(iop_kernels_of(call), a, row / a->out.shape[1], row % a->out.shape[1]);
}

iop_status iop_cpu_merge_attention_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "merge_attention", 0, 0);
}

iop_status iop_cpu_merge_attention(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_merge_attention_args *a = call->args;
    iop_run_ranges(call, a, merge_heads, iop_row_count(&a->out), a->outs.shape[0] * a->outs.shape[3] * 4);
    return IOP_OK;
}
