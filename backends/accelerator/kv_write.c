#include "accelerator/operators.h"

void acc_write_cache(acc_job *job, iop_kv_write_args a, int32_t cache_layout) {
    const int32_t dtype = a.k_cache.dtype;
    const int64_t slots = a.k_cache.shape[0] * a.k_cache.shape[1];
    acc_needs(job, iop_element_bytes(dtype) == 2 && a.v_cache.dtype == dtype, "both caches in f16 or both in bf16");
    if (!acc_needs(job, slots >= 1 && slots <= INT32_MAX, "a cache of 1 to 2^31 - 1 slots, not %" PRId64, slots))
        return;
    const acc_indices guarded = acc_guard(job, a.slots, INT64_MIN, slots, ACC_BAD_SLOT);
    a.slots = acc_dense(job, guarded.safe, IOP_I32);
    job->kernels->fill_where(job, a.slots, guarded.skipped, -1);
    a.k = acc_dense(job, a.k, dtype);
    a.v = acc_dense(job, a.v, dtype);
    job->kernels->write_cache(job, &a, cache_layout);
}

void acc_kv_write(acc_job *job, const void *args) {
    acc_write_cache(job, *(const iop_kv_write_args *)args, IOP_CACHE_ROWS);
}
