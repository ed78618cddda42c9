#include "cpu/cache_rows.h"

static void gather_head(const iop_kernels *k, const iop_cache_gather_args *a, int64_t slot, int64_t head, char *to) {
    const iop_rows cached = iop_cache_slot(&a->cache, slot);
    const char *from = iop_row_of(&cached, head);
    const int64_t size = a->cache.shape[3];
    for (int64_t first = 0; first < size; first += IOP_PIECE) {
        const int64_t n = iop_min(IOP_PIECE, size - first);
        float values[IOP_PIECE];
        k->widen(cached.dtype, n, from + first * iop_element_bytes(cached.dtype), values);
        if (iop_present(&a->cache_scale))
            k->scale(n, iop_float_at(&a->cache_scale, iop_scale_offset(&a->cache_scale, slot, head)), values);
        k->narrow(a->out.dtype, n, values, to + first * iop_element_bytes(a->out.dtype));
    }
}

static void gather_tokens(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)worker;
    const iop_cache_gather_args *a = job;
    const iop_kernels *k = iop_kernels_of(call);
    const bool unchanged = a->cache.dtype == a->out.dtype && !iop_present(&a->cache_scale);
    const bool bypass = unchanged && iop_should_bypass_cache(call, &a->out);
    for (int64_t token = first; token < end; token++) {
        const int64_t slot = iop_index_at(&a->slots, token);
        const iop_rows out = iop_heads_of(&a->out, token);
        if (unchanged && slot >= 0) {
            iop_copy_float_rows(k, iop_cache_slot(&a->cache, slot), out, a->out.shape[1], a->out.shape[2], bypass);
            continue;
        }
        for (int64_t head = 0; head < a->out.shape[1]; head++) {
            if (slot < 0)
                memset(iop_row_of(&out, head), 0, (size_t)(a->out.shape[2] * iop_element_bytes(out.dtype)));
            else
                gather_head(k, a, slot, head, iop_row_of(&out, head));
        }
    }
    if (bypass) k->finish_bypass();
}

iop_status iop_cpu_cache_gather_query(const iop_call *call, iop_op_info *info) {
    return iop_answer(call, info, "cache_gather", 0, 0);
}

iop_status iop_cpu_cache_gather(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_cache_gather_args *a = call->args;
    iop_run_ranges(call, a, gather_tokens, a->out.shape[0], a->out.shape[1] * a->out.shape[2] * 4);
    return IOP_OK;
}
