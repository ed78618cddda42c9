/* kv_write, cache_gather and cache_copy. */
#include "cache_rows.cuh"
#include "operators.cuh"

namespace {

__global__ void kv_write_kernel(const __grid_constant__ iop_kv_write_args a, const __grid_constant__ index_list slots,
                                team sharers) {
    int64_t token = sharers.index();
    const int64_t head = take_digit(token, a.k.shape[1]);
    const bool is_value = take_digit(token, 2);
    const int64_t slot = token < a.k.shape[0] ? slots.get(token) : -1;
    if (slot < 0) return;
    const iop_tensor &source = is_value ? a.v : a.k;
    const cache_row row = row_of_cache(is_value ? a.v_cache : a.k_cache, is_value ? a.v_scale : a.k_scale, slot, head);
    write_cache_row(row, sharers, [&](auto write) {
        sharers.for_runs(source.shape[2], [&](int64_t first, int64_t count) {
            write(first, load_run(at(source, token, head) + first, count), count);
        });
    });
}

__global__ void cache_gather_kernel(const __grid_constant__ iop_cache_gather_args a,
                                    const __grid_constant__ index_list slots) {
    int64_t token = thread_index();
    const int64_t length = a.cache.shape[3], first = take_digit(token, ceil_div(length, RUN)) * RUN;
    const int64_t head = take_digit(token, a.cache.shape[2]);
    if (token >= a.out.shape[0]) return;
    const int64_t slot = slots.get(token);
    run values = {};
    if (slot >= 0) {
        const cache_row row = row_of_cache(a.cache, a.cache_scale, slot, head);
        values = load_run(row.values + first, length - first) * load_or(row.scale, 1);
    }
    store_run(at(a.out, token, head) + first, values, length - first);
}

/* Every source is saved before any destination is written. A thread moves one piece of a row. */
struct copy_work {
    iop_tensor cache;
    iop_tensor scale;
    index_list sources;
    index_list destinations;
    uint4 *saved_pieces;
    uint32_t *saved_scales;
    int64_t pairs;
    int64_t row_bytes;
};

constexpr int PIECE = sizeof(uint4);

DEVICE void exchange_bytes(bool saving, char *cached, void *saved, int64_t count) {
    char *const to = saving ? (char *)saved : cached;
    const char *const from = saving ? cached : (char *)saved;
    if (count == PIECE && (uintptr_t)cached % PIECE == 0) {
        *(uint4 *)to = *(const uint4 *)from;
        return;
    }
    for (int i = 0; i < count; i++)
        to[i] = from[i];
}

__global__ void cache_copy_kernel(const __grid_constant__ copy_work w, bool saving) {
    int64_t pair = thread_index();
    const int64_t first = take_digit(pair, ceil_div(w.row_bytes, PIECE)) * PIECE;
    const int64_t head = take_digit(pair, w.cache.shape[2]);
    if (pair >= w.pairs) return;
    const int64_t source = w.sources.get(pair), destination = w.destinations.get(pair);
    if (source < 0 || destination < 0) return;
    const cache_row row = row_of_cache(w.cache, w.scale, saving ? source : destination, head);
    exchange_bytes(saving, row.values.address + first, w.saved_pieces + thread_index(),
                   lesser(PIECE, w.row_bytes - first));
    if (first == 0 && row.own_scale)
        exchange_bytes(saving, row.scale.address, w.saved_scales + pair * w.cache.shape[2] + head,
                       bytes_of(row.scale.dtype));
}

} // namespace

void kv_write(job &j, const iop_kv_write_args &a) {
    if (j.is_query) return;
    const team sharers = team::for_row(greater(a.k.shape[2], a.v.shape[2]));
    j.launch(kv_write_kernel, grid_of_threads(a.k.shape[0] * 2 * a.k.shape[1] * sharers.size), a,
             j.slots(a.slots, "slots", a.k_cache), sharers);
}

void cache_gather(job &j, const iop_cache_gather_args &a) {
    if (j.is_query) return;
    j.launch(cache_gather_kernel, grid_of_runs(a.out.shape[0] * a.cache.shape[2], a.cache.shape[3]), a,
             j.slots(a.slots, "slots", a.cache));
}

void cache_copy(job &j, const iop_cache_copy_args &a) {
    const int64_t pairs = a.src_slots.shape[0], row_bytes = a.cache.shape[3] * bytes_of(a.cache.dtype);
    const int64_t rows = pairs * a.cache.shape[2], pieces = rows * ceil_div(row_bytes, PIECE);
    const copy_work w = {a.cache,
                         a.cache_scale,
                         j.slots(a.src_slots, "src_slots", a.cache),
                         j.slots(a.dst_slots, "dst_slots", a.cache),
                         j.reserve<uint4>(pieces),
                         j.reserve<uint32_t>(rows),
                         pairs,
                         row_bytes};
    if (j.is_query) return;
    j.launch(cache_copy_kernel, grid_of_threads(pieces), w, true);
    j.launch(cache_copy_kernel, grid_of_threads(pieces), w, false);
}
