#include "cpu/driver.h"

typedef struct buffers {
    float *weight;
    float *bias;
} buffers;

static buffers take_buffers(const iop_rms_norm_args *a, iop_arena *scratch) {
    buffers b;
    b.weight = iop_take_floats(scratch, iop_present(&a->weight) ? iop_row_length(&a->x) : 0);
    b.bias = iop_take_floats(scratch, iop_present(&a->bias) ? iop_row_length(&a->x) : 0);
    return b;
}

static const float *weight_with_offset(const iop_kernels *k, const iop_rms_norm_args *a, float *buffer) {
    if (!iop_present(&a->weight)) return NULL;
    const int64_t length = iop_row_length(&a->x);
    const float *weight = iop_floats_of(k, &a->weight, 0, length, buffer);
    if (a->weight_offset == 0) return weight;
    const float offset = (float)a->weight_offset;
    for (int64_t i = 0; i < length; i++)
        buffer[i] = weight[i] + offset;
    return buffer;
}

/* From `row` to the end of the innermost axis that has more than one row. */
static iop_rows rows_from(const iop_tensor *tensor, int32_t axis, int64_t row) {
    if (!iop_present(tensor)) return (iop_rows){0};
    return (iop_rows){iop_at(tensor, iop_row_offset(tensor, row)), axis >= 0 ? tensor->strides[axis] : 0,
                      tensor->dtype};
}

static void normalize_rows(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    const iop_rms_norm_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    iop_arena scratch = iop_scratch_of(call, 0, worker);
    const buffers b = take_buffers(a, &scratch);
    iop_norm norm = {
        .length = iop_row_length(&a->x), .weight = weight_with_offset(k, a, b.weight), .eps = (float)a->eps};
    if (iop_present(&a->bias)) norm.bias = iop_floats_of(k, &a->bias, 0, norm.length, b.bias);
    norm.bypass_cache = a->out.data != a->x.data && iop_should_bypass_cache(call, &a->out);

    int32_t axis = a->x.rank - 2;
    while (axis >= 0 && a->x.shape[axis] == 1)
        axis--;
    const int64_t run = axis >= 0 ? a->x.shape[axis] : 1;
    for (int64_t row = first; row < end; row += norm.rows) {
        norm.rows = iop_min(end - row, run - row % run);
        norm.x = rows_from(&a->x, axis, row);
        norm.residual = rows_from(&a->residual, axis, row);
        norm.out = rows_from(&a->out, axis, row);
        k->rms_norm(&norm);
    }
    if (norm.bypass_cache) k->finish_bypass();
}

iop_status iop_cpu_rms_norm_query(const iop_call *call, iop_op_info *info) {
    iop_arena scratch = {0};
    take_buffers(call->args, &scratch);
    return iop_answer(call, info, "rms_norm", 0, scratch.used);
}

iop_status iop_cpu_rms_norm(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_rms_norm_args *a = call->args;
    iop_run_ranges(call, a, normalize_rows, iop_row_count(&a->x), iop_row_length(&a->x) * 4);
    return IOP_OK;
}
