/* Rows of a paged cache, and their scales. */
#pragma once

#include "threads.cuh"

ANYWHERE bool has_row_scales(const iop_tensor &scale) {
    return scale.rank == 3;
}

/* One head at one slot. */
struct cache_row {
    cursor values;
    cursor scale; /* may be absent */
    bool own_scale;
};

DEVICE cache_row row_of_cache(const iop_tensor &cache, const iop_tensor &scales, int64_t slot, int64_t head) {
    int64_t block = slot;
    const int64_t row = take_digit(block, cache.shape[1]);
    const bool own_scale = has_row_scales(scales);
    return {at(cache, block, row, head), own_scale ? at(scales, block, row, head) : at(scales, head), own_scale};
}

/* What a cache of this type stores, before rounding. Only an 8-bit one has a divisor. */
DEVICE run cache_codes(int dtype, const run &values, float divisor) {
    if (bytes_of(dtype) != 1) return values;
    const float limit = dtype == IOP_I8 ? 127 : 448;
    return make_run([&](int i) { return clamp_float(values[i] / divisor, -limit, limit); });
}

DEVICE void store_in_cache(cursor to, const run &values, int64_t count, float divisor) {
    store_run(to, cache_codes(to.dtype, values, divisor), count);
}

/* From each member's largest magnitude. Returns the scale as its type holds it. */
DEVICE float store_row_scale(const cache_row &row, team sharers, float largest) {
    float scale = sharers.largest(largest) / (row.values.dtype == IOP_I8 ? 127 : 448);
    if (row.scale.dtype == IOP_F16) scale = __half2float(__float2half_rn(scale));
    if (row.scale.dtype == IOP_BF16) scale = __bfloat162float(__float2bfloat16_rn(scale));
    if (scale == 0) scale = 1;
    if (sharers.member() == 0) store(row.scale, scale);
    return scale;
}

/* produce(write) has the team call write(first, values, count) for each run of the row, with zeros past `count`. It
 * is called twice if the row has a scale of its own. */
template <class Produce>
DEVICE void write_cache_row(const cache_row &row, team sharers, Produce produce) {
    float divisor = row.own_scale ? 1 : load_or(row.scale, 1), largest = 0;
#pragma unroll 1
    for (bool measuring = row.own_scale;; measuring = false) {
        produce([&](int64_t first, const run &values, int64_t count) {
            if (measuring)
                largest = largest_magnitude(values, largest);
            else
                store_in_cache(row.values + first, values, count, divisor);
        });
        if (!measuring) return;
        divisor = store_row_scale(row, sharers, largest);
    }
}
