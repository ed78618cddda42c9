#include "cpu/cache_rows.h"

iop_rows iop_cache_slot(const iop_tensor *cache, int64_t slot) {
    return (iop_rows){iop_at(cache, iop_slot_offset(cache, slot)), cache->shape[2] > 1 ? cache->strides[2] : 0,
                      cache->dtype};
}

/* Stores a row's own scale, and returns it as it was rounded. */
static float store_row_scale(const iop_tensor *scale, int64_t offset, float wanted) {
    iop_set_float(scale, offset, wanted);
    if (iop_float_at(scale, offset) == 0) iop_set_float(scale, offset, 1);
    return iop_float_at(scale, offset);
}

static float scale_for(const iop_kernels *k, const float *values, const iop_tensor *cache, const iop_tensor *scale,
                       int64_t slot, int64_t head) {
    const int64_t offset = iop_scale_offset(scale, slot, head);
    if (!iop_has_row_scales(scale)) return iop_float_at(scale, offset);
    const float largest_code = cache->dtype == IOP_I8 ? IOP_I8_MAX : IOP_FP8_MAX;
    return store_row_scale(scale, offset, k->max_magnitude(cache->shape[3], values) / largest_code);
}

void iop_store_slot(const iop_kernels *k, const iop_rows *rows, const iop_tensor *cache, const iop_tensor *scale,
                    int64_t slot, float *buffer) {
    const iop_rows cached = iop_cache_slot(cache, slot);
    const int64_t size = cache->shape[3];
    for (int64_t head = 0; head < cache->shape[2]; head++) {
        const void *from = iop_row_of(rows, head);
        void *to = iop_row_of(&cached, head);
        if (rows->dtype == cache->dtype) {
            memcpy(to, from, (size_t)(size * iop_element_bytes(cache->dtype)));
            continue;
        }
        if (rows->dtype != IOP_F32) k->widen(rows->dtype, size, from, buffer);
        const float *values = rows->dtype == IOP_F32 ? from : buffer;
        if (iop_present(scale))
            k->quantize(cache->dtype, size, values, scale_for(k, values, cache, scale, slot, head), to);
        else
            k->narrow(cache->dtype, size, values, to);
    }
}
