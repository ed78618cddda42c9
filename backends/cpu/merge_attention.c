#include "cpu/driver.h"

static float lse_of(const iop_merge_attention_args *a, int64_t part, int64_t token, int64_t head) {
    return iop_float_at(&a->lses, part * a->lses.strides[0] + token * a->lses.strides[1] + head);
}

static char *place_of(const iop_tensor *out, int64_t token, int64_t head) {
    return iop_at(out, token * out->strides[0] + head * out->strides[1]);
}

static int64_t part_offset(const iop_tensor *outs, int64_t part, int64_t token, int64_t head) {
    return part * outs->strides[0] + token * outs->strides[1] + head * outs->strides[2];
}

/* The usual case in one pass: two parts that both saw keys. Returns whether it was that. */
static bool merge_two(const iop_kernels *k, const iop_merge_attention_args *a, int64_t token, int64_t head) {
    const int64_t size = a->outs.shape[3];
    if (a->outs.shape[0] != 2 || !k->combine || a->outs.dtype != a->out.dtype || size % IOP_COMBINE_STEP) return false;
    const float left = lse_of(a, 0, token, head), right = lse_of(a, 1, token, head);
    if (!isfinite(left - right)) return false;
    const float smaller = expf(-fabsf(left - right)), total = 1 + smaller;
    if (iop_present(&a->lse))
        iop_set_float(&a->lse, token * a->lse.strides[0] + head, (left > right ? left : right) + logf(total));
    k->combine(&(iop_combination){.operation = IOP_BLEND,
                                  .dtype = a->out.dtype,
                                  .n = size,
                                  .y = iop_at(&a->outs, part_offset(&a->outs, 0, token, head)),
                                  .x = iop_at(&a->outs, part_offset(&a->outs, 1, token, head)),
                                  .out = place_of(&a->out, token, head),
                                  .first = (left > right ? smaller : 1) / total,
                                  .second = (left > right ? 1 : smaller) / total});
    return true;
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
            const int64_t offset = part_offset(&a->outs, part, token, head);
            k->blend(n, expf(lse - largest) / total, iop_floats_of(k, &a->outs, offset + first, n, buffer), 1, sum);
        }
        k->narrow(a->out.dtype, n, sum, place_of(&a->out, token, head) + first * iop_element_bytes(a->out.dtype));
    }
}

static void merge_heads(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_merge_attention_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    for (int64_t row = first; row < end; row++) {
        const int64_t token = row / a->out.shape[1], head = row % a->out.shape[1];
        if (!merge_two(k, a, token, head)) merge_head(k, a, token, head);
    }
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
