#include "operators.cuh"
#include "rotary.cuh"

namespace {

struct rope_work {
    iop_tensor q;
    iop_tensor k;
    rotary settings;
    int64_t heads; /* of q and k together */

    DEVICE cursor head(int64_t token, int64_t index) const {
        return index < q.shape[1] ? at(q, token, index) : at(k, token, index - q.shape[1]);
    }
};

__global__ void rope_kernel(const __grid_constant__ rope_work w, team sharers) {
    int64_t token = sharers.index();
    const int64_t head = take_digit(token, w.heads);
    if (token >= w.q.shape[0]) return;
    const token_rotation rotation(w.settings, token);
    if (!rotation.applies()) return;
    const cursor row = w.head(token, head);
    rotation.rotate_row(
        sharers, 2 * w.settings.pairs, reader_of(row),
        [&](int64_t first, const run &values, int64_t count) { store_run(row + first, values, count); });
}

/* They share one reading of the table, and their loads are all in flight while it is looked up. */
constexpr int HEADS_PER_THREAD = 4;

template <int DTYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, 3) aligned_rope_kernel(const __grid_constant__ rope_work w) {
    int64_t token = thread_index();
    const int64_t pair = take_digit(token, w.settings.pairs / RUN) * RUN;
    const int64_t first_head = take_digit(token, ceil_div(w.heads, HEADS_PER_THREAD)) * HEADS_PER_THREAD;
    if (token >= w.q.shape[0]) return;

    const int64_t position = w.settings.positions.unchecked(token);
    const pair_places places(w.settings, pair);
    uint16_t *rows[HEADS_PER_THREAD];
    uint4 low_bits[HEADS_PER_THREAD], high_bits[HEADS_PER_THREAD];
#pragma unroll
    for (int i = 0; i < HEADS_PER_THREAD; i++) {
        rows[i] = (uint16_t *)w.head(token, lesser(first_head + i, w.heads - 1)).address;
        low_bits[i] = *(const uint4 *)(rows[i] + places.low);
        high_bits[i] = *(const uint4 *)(rows[i] + places.high);
    }
    if (!w.settings.positions.accepts(position, token) || position < 0) return;
    const angles turn = aligned_angles(w.settings, position, pair);
#pragma unroll
    for (int i = 0; i < HEADS_PER_THREAD; i++) {
        if (first_head + i >= w.heads) break;
        run low = unpack_run<DTYPE>(low_bits[i]), high = unpack_run<DTYPE>(high_bits[i]);
        turn.rotate(w.settings.interleaved, low, high);
        *(uint4 *)(rows[i] + places.low) = pack_run<DTYPE>(low);
        *(uint4 *)(rows[i] + places.high) = pack_run<DTYPE>(high);
    }
}

} // namespace

void rope(job &j, const iop_rope_args &a) {
    const rope_work w = {a.q, a.k, rotary_of(j, a), a.q.shape[1] + a.k.shape[1]};
    const int64_t tokens = a.q.shape[0], pairs = w.settings.pairs;
    const bool aligned =
        is_16_bit(a.q.dtype) && has_aligned_angles(a) && has_aligned_rows(a.q) && has_aligned_rows(a.k);
    j.name_kernel(aligned ? "rope_aligned" : "rope");
    if (j.is_query) return;
    if (aligned) {
        j.launch(a.q.dtype == IOP_F16 ? aligned_rope_kernel<IOP_F16> : aligned_rope_kernel<IOP_BF16>,
                 grid_of_threads(tokens * ceil_div(w.heads, HEADS_PER_THREAD) * (pairs / RUN)), w);
    } else {
        const team sharers = team::for_row(pairs);
        j.launch(rope_kernel, grid_of_threads(tokens * w.heads * sharers.size), w, sharers);
    }
}
