/* The slots pass through the workspace, so that sources and destinations may overlap in any way. */
#include "cpu/cache_rows.h"

static int64_t head_bytes(const iop_cache_copy_args *a) {
    return a->cache.shape[3] * iop_element_bytes(a->cache.dtype);
}

static int64_t scale_bytes(const iop_cache_copy_args *a) {
    return iop_has_row_scales(&a->cache_scale) ? a->cache.shape[2] * iop_element_bytes(a->cache_scale.dtype) : 0;
}

static int64_t slot_bytes(const iop_cache_copy_args *a) {
    return a->cache.shape[2] * head_bytes(a) + scale_bytes(a);
}

static char *move_bytes(bool reading, char *held, void *cached, int64_t bytes) {
    memcpy(reading ? held : cached, reading ? cached : held, (size_t)bytes);
    return held + bytes;
}

static void move_slots(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_cache_copy_args *a = call->args;
    const bool reading = *(const bool *)job;
    for (int64_t i = first; i < end; i++) {
        const int64_t source = iop_index_at(&a->src_slots, i), destination = iop_index_at(&a->dst_slots, i);
        if (source < 0 || destination < 0) continue;
        const int64_t slot = reading ? source : destination;
        const iop_rows heads = iop_cache_slot(&a->cache, slot);
        char *held = (char *)call->workspace + i * slot_bytes(a);
        for (int64_t head = 0; head < a->cache.shape[2]; head++)
            held = move_bytes(reading, held, iop_row_of(&heads, head), head_bytes(a));
        if (scale_bytes(a))
            move_bytes(reading, held, iop_at(&a->cache_scale, iop_slot_offset(&a->cache_scale, slot)), scale_bytes(a));
    }
}

iop_status iop_cpu_cache_copy_query(const iop_call *call, iop_op_info *info) {
    const iop_cache_copy_args *a = call->args;
    return iop_answer(call, info, "cache_copy", a->src_slots.shape[0] * slot_bytes(a), 0);
}

iop_status iop_cpu_cache_copy(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_cache_copy_args *a = call->args;
    iop_run_ranges(call, &(bool){true}, move_slots, a->src_slots.shape[0], slot_bytes(a));
    iop_run_ranges(call, &(bool){false}, move_slots, a->src_slots.shape[0], slot_bytes(a));
    return IOP_OK;
}
