/* Sources and destinations may overlap in any way. If they do, the slots pass through the workspace. */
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

/* Where a slot is, or belongs, in a hash set of 2^bits places. Free places hold -1. */
static int64_t *place_of(int64_t *set, int bits, int64_t slot) {
    uint64_t place = (uint64_t)slot * UINT64_C(0x9e3779b97f4a7c15) >> (64 - bits);
    while (set[place] >= 0 && set[place] != slot)
        place = (place + 1) & ((UINT64_C(1) << bits) - 1);
    return set + place;
}

/* Whether a destination is also a source. The set of sources borrows the workspace, which tiny slots leave too small.
 */
static bool may_overlap(const iop_call *call, const iop_cache_copy_args *a) {
    const int64_t count = a->src_slots.shape[0];
    int bits = 1;
    while (INT64_C(1) << bits < 2 * count)
        bits++;
    if ((int64_t)sizeof(int64_t) << bits > count * slot_bytes(a)) return true;
    int64_t *set = memset(call->workspace, 0xff, sizeof *set << bits);
    for (int64_t i = 0; i < count; i++) {
        const int64_t source = iop_index_at(&a->src_slots, i);
        if (source >= 0) *place_of(set, bits, source) = source;
    }
    for (int64_t i = 0; i < count; i++) {
        const int64_t destination = iop_index_at(&a->dst_slots, i);
        if (destination >= 0 && *place_of(set, bits, destination) == destination) return true;
    }
    return false;
}

static void copy_and_prefetch(char *to, const char *from, int64_t bytes, const char *next_to, const char *next_from) {
    int64_t done = 0;
    for (; done + 64 <= bytes; done += 64) {
        __builtin_prefetch(next_from + done);
        __builtin_prefetch(next_to + done, 1);
        memcpy(to + done, from + done, 64);
    }
    memcpy(to + done, from + done, (size_t)(bytes - done));
}

static void copy_slots(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const iop_cache_copy_args *a = job;
    const bool joined = a->cache.strides[2] == a->cache.shape[3];
    const int64_t runs = joined ? 1 : a->cache.shape[2], run_bytes = a->cache.shape[2] / runs * head_bytes(a);
    for (int64_t i = first; i < end; i++) {
        const int64_t source = iop_index_at(&a->src_slots, i), destination = iop_index_at(&a->dst_slots, i);
        if (source < 0 || destination < 0) continue;
        const iop_rows from = iop_cache_slot(&a->cache, source), to = iop_cache_slot(&a->cache, destination);
        const int64_t next = iop_min(i + 1, end - 1);
        const iop_rows next_from = iop_cache_slot(&a->cache, iop_max(0, iop_index_at(&a->src_slots, next)));
        const iop_rows next_to = iop_cache_slot(&a->cache, iop_max(0, iop_index_at(&a->dst_slots, next)));
        for (int64_t run = 0; run < runs; run++)
            copy_and_prefetch(iop_row_of(&to, run), iop_row_of(&from, run), run_bytes, iop_row_of(&next_to, run),
                              iop_row_of(&next_from, run));
        if (scale_bytes(a))
            memcpy(iop_at(&a->cache_scale, iop_slot_offset(&a->cache_scale, destination)),
                   iop_at(&a->cache_scale, iop_slot_offset(&a->cache_scale, source)), (size_t)scale_bytes(a));
    }
}

iop_status iop_cpu_cache_copy_query(const iop_call *call, iop_op_info *info) {
    const iop_cache_copy_args *a = call->args;
    return iop_answer(call, info, "cache_copy", a->src_slots.shape[0] * slot_bytes(a), 0);
}

iop_status iop_cpu_cache_copy(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_cache_copy_args *a = call->args;
    if (!may_overlap(call, a)) {
        iop_run_ranges(call, a, copy_slots, a->src_slots.shape[0], slot_bytes(a));
        return IOP_OK;
    }
    iop_run_ranges(call, &(bool){true}, move_slots, a->src_slots.shape[0], slot_bytes(a));
    iop_run_ranges(call, &(bool){false}, move_slots, a->src_slots.shape[0], slot_bytes(a));
    return IOP_OK;
}
