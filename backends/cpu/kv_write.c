#include "cpu/cache_rows.h"

static float *take_buffer(const iop_kv_write_args *a, iop_arena *scratch) {
    return iop_take_floats(scratch, iop_max(a->k.shape[2], a->v.shape[2]));
}

static void write_tokens(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    const iop_kv_write_args *a = job;
    iop_arena scratch = iop_scratch_of(call, 0, worker);
    float *buffer = take_buffer(a, &scratch);
    for (int64_t token = first; token < end; token++) {
        const int64_t slot = iop_index_at(&a->slots, token);
        if (slot < 0) continue;
        const iop_rows keys = iop_heads_of(&a->k, token), values = iop_heads_of(&a->v, token);
        iop_store_slot(iop_kernels_of(call), &keys, &a->k_cache, &a->k_scale, slot, buffer);
        iop_store_slot(iop_kernels_of(call), &values, &a->v_cache, &a->v_scale, slot, buffer);
    }
}

iop_status iop_cpu_kv_write_query(const iop_call *call, iop_op_info *info) {
    iop_arena scratch = {0};
    take_buffer(call->args, &scratch);
    return iop_answer(call, info, "kv_write", 0, scratch.used);
}

iop_status iop_cpu_kv_write(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_kv_write_args *a = call->args;
    iop_run_ranges(call, a, write_tokens, a->k.shape[0], a->k.shape[1] * (a->k.shape[2] + a->v.shape[2]) * 4);
    return IOP_OK;
}
