#include "cache_rows.cuh"
#include "norm.cuh"
#include "operators.cuh"
#include "rotary.cuh"

namespace {

struct fused_work {
    iop_norm_rope_cache_args args;
    rotary settings;
    index_list slots;
    int64_t kv_heads;
};

/* The head of q, k or v that a team takes. */
struct fused_head {
    const fused_work &w;
    const iop_norm_rope_cache_args &a;
    int64_t token;
    int64_t index; /* among all three's */

    DEVICE fused_head(const fused_work &work, team sharers) : w(work), a(w.args), token(sharers.index()) {
        index = take_digit(token, a.q_heads + 2 * w.kv_heads);
    }
    DEVICE bool exists() const {
        return token < a.q.shape[0];
    }
    DEVICE bool is_value() const {
        return index >= a.q_heads + w.kv_heads;
    }
    DEVICE cursor source() const {
        return at(a.qkv, token) + (is_value() && a.tied_kv ? index - w.kv_heads : index) * a.q.shape[2];
    }
    DEVICE cursor weight() const {
        return is_value() ? cursor{} : at(index < a.q_heads ? a.q_norm : a.k_norm);
    }
    DEVICE bool is_normalized() const {
        return is_value() ? a.normalize_v : (bool)weight();
    }
    /* Its values are absent if the slot is padding. */
    DEVICE cache_row destination() const {
        if (index < a.q_heads) return {at(a.q, token, index)};
        const int64_t slot = w.slots.get(token), head = index - a.q_heads - (is_value() ? w.kv_heads : 0);
        if (slot < 0) return {};
        return row_of_cache(is_value() ? a.v_cache : a.k_cache, is_value() ? a.v_scale : a.k_scale, slot, head);
    }
};

/* The passes after the first find the head in the L1 cache. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    norm_rope_cache_kernel(const __grid_constant__ fused_work w, team sharers) {
    const fused_head head(w, sharers);
    if (!head.exists()) return;
    token_rotation rotation(w.settings, head.token);
    if (head.is_value()) rotation.rows[0] = -1;
    const cache_row destination = head.destination();
    if (!destination.values) return;

    const int64_t length = w.args.q.shape[2];
    const cursor weight = head.weight();
    const auto stored = reader_of(head.source());
    const float factor = head.is_normalized() ? inverse_rms(sharers, length, (float)w.args.eps, stored) : 1;
    const auto normal = [&](int64_t first, int64_t count) {
        const run values = stored(first, count) * factor;
        return weight ? values * load_run(weight + first, count) : values;
    };
    write_cache_row(destination, sharers, [&](auto write) { rotation.rotate_row(sharers, length, normal, write); });
}

/* One pass: a thread holds two runs, which are a run of pairs if they lie in the rotary part. */
template <int DTYPE>
__global__ void __launch_bounds__(BLOCK_THREADS, 4)
    aligned_norm_rope_cache_kernel(const __grid_constant__ fused_work w, team sharers) {
    const fused_head head(w, sharers);
    if (!head.exists()) return;
    const int length = (int)w.args.q.shape[2], pair = sharers.member() * RUN;
    const bool holds_runs = 2 * pair < length, holds_pairs = pair < w.settings.pairs;
    const pair_places places(w.settings, pair);
    const int low_at = holds_pairs ? (int)places.low : holds_runs ? 2 * pair : 0;
    const int high_at = holds_pairs ? (int)places.high : low_at + RUN;

    const uint16_t *const source = (const uint16_t *)head.source().address;
    const uint4 low_bits = *(const uint4 *)(source + low_at), high_bits = *(const uint4 *)(source + high_at);
    const int64_t position = holds_pairs && !head.is_value() ? w.settings.positions.get(head.token) : -1;
    const cache_row to = head.destination();
    if (!to.values) return;

    run low = unpack_run<DTYPE>(low_bits), high = unpack_run<DTYPE>(high_bits);
    if (head.is_normalized()) {
        const float squares = sharers.sum(holds_runs ? sum_of(low * low + high * high) : 0);
        const float factor = rsqrtf(squares / length + (float)w.args.eps);
        const cursor weight = head.weight();
        low = weight ? low * factor * load_aligned_run(weight + low_at) : low * factor;
        high = weight ? high * factor * load_aligned_run(weight + high_at) : high * factor;
    }
    if (position >= 0) aligned_angles(w.settings, position, pair).rotate(w.settings.interleaved, low, high);

    const float divisor =
        to.own_scale ? store_row_scale(to, sharers, holds_runs ? largest_magnitude(low, largest_magnitude(high, 0)) : 0)
                     : load_or(to.scale, 1);
    if (!holds_runs) return;
    store_aligned_run(to.values + low_at, cache_codes(to.values.dtype, low, divisor));
    store_aligned_run(to.values + high_at, cache_codes(to.values.dtype, high, divisor));
}

bool suits_aligned_kernel(const iop_norm_rope_cache_args &a) {
    for (const iop_tensor *rows : {&a.qkv, &a.q_norm, &a.k_norm, &a.k_cache, &a.v_cache, &a.q})
        if (!has_aligned_rows(*rows)) return false;
    const int64_t length = a.q.shape[2];
    return is_16_bit(a.qkv.dtype) && length % (2 * RUN) == 0 && length <= 2 * RUN * WARP && has_aligned_angles(a);
}

} // namespace

void norm_rope_cache(job &j, const iop_norm_rope_cache_args &a) {
    const bool aligned = suits_aligned_kernel(a);
    j.name_kernel(aligned ? "norm_rope_cache_aligned" : "norm_rope_cache");
    if (j.is_query) return;
    const fused_work w = {a, rotary_of(j, a), j.slots(a.slots, "slots", a.k_cache), a.k_cache.shape[2]};
    const team sharers = team::for_row(a.q.shape[2] / 2);
    const auto kernel = !aligned                 ? norm_rope_cache_kernel
                        : a.qkv.dtype == IOP_F16 ? aligned_norm_rope_cache_kernel<IOP_F16>
                                                 : aligned_norm_rope_cache_kernel<IOP_BF16>;
    j.launch(kernel, grid_of_threads(a.q.shape[0] * (a.q_heads + 2 * w.kv_heads) * sharers.size), w, sharers);
}
