#include "cpu/rotary.h"

static iop_rotary rotary_of(const iop_rope_args *a) {
    return (iop_rotary){&a->positions, &a->cos_sin_table, a->mrope_section, a->mrope_interleaved, a->style};
}

static void rotate_in_place(const iop_kernels *k, iop_rotation *rotation, const iop_tensor *heads, int64_t token) {
    rotation->heads = heads->shape[1];
    rotation->size = heads->shape[2];
    rotation->x = rotation->out = iop_heads_of(heads, token);
    k->rope(rotation);
}

static void rotate_tokens(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    const iop_rope_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    const iop_rotary rotary = rotary_of(a);
    iop_arena scratch = iop_scratch_of(call, 0, worker);
    float *buffer = iop_take_floats(&scratch, iop_rotary_buffer_size(&rotary));
    for (int64_t token = first; token < end; token++) {
        iop_rotation rotation = iop_rotation_of(k, &rotary, token, buffer);
        if (rotation.pairs == 0) continue;
        rotate_in_place(k, &rotation, &a->q, token);
        if (iop_present(&a->k)) rotate_in_place(k, &rotation, &a->k, token);
    }
}

iop_status iop_cpu_rope_query(const iop_call *call, iop_op_info *info) {
    const iop_rotary rotary = rotary_of(call->args);
    iop_arena scratch = {0};
    iop_take_floats(&scratch, iop_rotary_buffer_size(&rotary));
    return iop_answer(call, info, "rope", 0, scratch.used);
}

iop_status iop_cpu_rope(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_rope_args *a = call->args;
    const int64_t heads = a->q.shape[1] + (iop_present(&a->k) ? a->k.shape[1] : 0);
    iop_run_ranges(call, a, rotate_tokens, a->q.shape[0], heads * a->cos_sin_table.shape[1] * 4);
    return IOP_OK;
}
