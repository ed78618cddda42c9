/* The planner. Its first block plans the sequences, and the others work out what each token sees. */
#include "problem.cuh"

namespace {

constexpr int LEAST_SPAN = 128; /* keys in a split */
constexpr int PARTIAL_ROWS_PER_MULTIPROCESSOR = 256;

/* Bad lengths are reported and clamped, the same way wherever they are read. */
DEVICE sequence_plan read_sequence(const attention_problem &p, int index) {
    sequence_plan s = {};
    const int64_t given_length = p.kv_lens ? p.kv_lens.unchecked(index) : 0;
    s.first_token = (int)clamped(p.q_starts.unchecked(index), 0, p.tokens);
    s.q_len = (int)clamped(p.q_starts.unchecked(index + 1), s.first_token, p.tokens) - s.first_token;
    if (p.kv_starts) {
        s.first_row = (int)p.kv_starts.get_within(index, 0, p.block_size);
        const int64_t last = s.q_len ? lesser(p.block_size, (int64_t)s.first_row + p.longest) : p.block_size;
        s.kv_len = (int)p.kv_starts.get_within(index + 1, s.first_row, last) - s.first_row;
    } else if (s.q_len) {
        s.kv_len = (int)(p.kv_lens.admits(given_length) ? given_length : p.kv_lens.get_within(index, 0, p.longest));
    }
    s.draft_start = s.kv_len;
    if (p.draft_width < 0 || s.q_len == 0) return s;
    const int64_t most = lesser(p.draft_width, s.kv_len);
    s.draft_start -=
        (int)(p.draft_lens ? p.draft_lens.get_within(index, 0, most)
                           : p.q_starts.get_within(index + 1, s.first_token, s.first_token + most) - s.first_token);
    return s;
}

/* The first stored position that a token with this mask counts as `position` or later. */
DEVICE int64_t stored_position(const sequence_plan &s, const uint8_t *mask, int64_t position) {
    int64_t stored = lesser(position, s.draft_start);
    for (int64_t counted = stored; counted < position && stored < s.kv_len; stored++)
        counted += mask[stored - s.draft_start] != 0;
    return stored;
}

DEVICE token_view view_of(const attention_problem &p, int token) {
    int sequence = 0;
    for (int after = p.sequences + 1; after - sequence > 1;) {
        const int middle = (sequence + after) / 2;
        (p.q_starts.unchecked(middle) <= token ? sequence : after) = middle;
    }
    if (sequence == p.sequences) return {0, 0, 0, -1};
    const sequence_plan s = read_sequence(p, sequence);
    const int stored = s.kv_len - s.q_len + min(token - s.first_token, s.q_len);
    const int position = tree_position(s, p.mask_of(token), stored);

    int64_t first = greater(0, position - p.window + 1), end = s.kv_len;
    if (p.chunk != NO_LIMIT) {
        const int64_t chunk_start = position < 0 ? -p.chunk : position / p.chunk * p.chunk;
        first = greater(first, chunk_start);
        end = lesser(end, chunk_start + p.chunk);
    }
    first = stored_position(s, p.mask_of(token), first);
    if (end < s.kv_len) end = stored_position(s, p.mask_of(token), end);
    if (p.causal) end = lesser(end - 1, p.last_visible ? p.last_visible.unchecked(token) : stored) + 1;
    end = greater(first, lesser(end, stored + p.lookahead + 1));
    return {(int)p.shard.keys_before(first), (int)p.shard.keys_before(end), position, sequence};
}

/* A sequence's work: `tiles` that each see about `reach` keys. */
struct workload {
    int tiles;
    int reach;
    int rows;

    workload() = default;
    DEVICE workload(const attention_problem &p, const sequence_plan &s)
        : tiles(ceil_div(s.q_len, p.tile.tokens) * p.key_heads * p.tile.head_chunks), rows(s.q_len * p.heads) {
        const int64_t seen = lesser(p.window + (p.causal ? p.tile.tokens : s.q_len), p.chunk);
        reach = s.q_len ? (int)p.shard.keys_before(lesser(s.kv_len, seen)) : 0;
    }
    DEVICE int splits(int span) const {
        return reach > span ? ceil_div(reach, span) : 1;
    }
};

/* What one choice of span would lead to. Costs are counted in keys. */
struct forecast {
    float items;
    float cost;
    float dearest;
    float partial_rows;

    DEVICE void add(const forecast &other) {
        items += other.items;
        cost += other.cost;
        dearest = fmaxf(dearest, other.dearest);
        partial_rows += other.partial_rows;
    }
    /* Equal items run in whole waves; unequal ones leave a tail as well. */
    DEVICE float duration(int workers) const {
        const float mean = cost / items;
        return fmaxf(dearest, ceilf(items / workers) * mean + (dearest - mean) / 2);
    }
};

DEVICE forecast forecast_of(const attention_problem &p, const workload &w, int span) {
    if (w.tiles == 0) return {};
    const int splits = w.splits(span), steps = ceil_div(ceil_div(w.reach, p.tile.step), splits);
    /* An item's start and end cost about a step. A split one also writes and rereads its rows, in f32. */
    const float merging = splits > 1 ? p.tile.step / 2 + 2.0f * w.rows / w.tiles : 0;
    const float each = (steps + 1.0f) * p.tile.step + merging, items = (float)w.tiles * splits;
    return {items, items * each, each, splits > 1 ? (float)w.rows * splits : 0};
}

/* Each lane tries one number of splits for the longest sequence: 1 to 16, and then up to 256 in even ratios. */
DEVICE int choose_span(const attention_problem &p, int longest_reach) {
    __shared__ workload workloads[BLOCK_THREADS];
    __shared__ forecast forecasts[BLOCK_THREADS];
    const int lane = lane_index(), splits = lane < 16 ? lane + 1 : (int)(16 * exp2f((lane - 15) / 4.0f));
    const int span = max(LEAST_SPAN, ceil_div(longest_reach, splits));
    forecast total = {};
    for (int first = 0; first < p.sequences; first += BLOCK_THREADS) {
        const int count = min(BLOCK_THREADS, p.sequences - first);
        if (threadIdx.x < count) workloads[threadIdx.x] = workload(p, p.plans[first + threadIdx.x]);
        __syncthreads();
        for (int index = threadIdx.x / WARP; index < count; index += BLOCK_THREADS / WARP)
            total.add(forecast_of(p, workloads[index], span));
        __syncthreads();
    }
    forecasts[threadIdx.x] = total;
    __syncthreads();
    total = {};
    for (int warp = 0; warp < BLOCK_THREADS / WARP; warp++)
        total.add(forecasts[warp * WARP + lane]);

    const bool fits = total.items > 0 && total.partial_rows <= p.partial_capacity;
    const unsigned duration = __float_as_uint(fits ? total.duration(p.tile.workers) : INFINITY);
    const int best_lane = __ffs(__ballot_sync(ALL_LANES, duration == __reduce_min_sync(ALL_LANES, duration))) - 1;
    return __shfl_sync(ALL_LANES, span, best_lane);
}

/* Returns whether q_starts is in order. */
DEVICE bool read_sequences(const attention_problem &p, int &longest_reach) {
    __shared__ int warp_reaches[BLOCK_THREADS / WARP];
    bool in_order = true;
    int reach = 0;
    for (int index = threadIdx.x; index <= p.sequences; index += BLOCK_THREADS) {
        const int64_t lowest = index ? clamped(p.q_starts.unchecked(index - 1), 0, p.tokens) : 0;
        in_order &= p.q_starts.get_within(index, lowest, index ? p.tokens : 0) == p.q_starts.unchecked(index);
        if (index == p.sequences) break;
        const sequence_plan s = p.plans[index] = read_sequence(p, index);
        reach = max(reach, workload(p, s).reach);
    }
    reach = __reduce_max_sync(ALL_LANES, reach);
    if (lane_index() == 0) warp_reaches[threadIdx.x / WARP] = reach;
    in_order = __syncthreads_and(in_order);
    longest_reach = __reduce_max_sync(ALL_LANES, warp_reaches[lane_index() % (BLOCK_THREADS / WARP)]);
    return in_order;
}

/* As few sections of equal size as let each one's keys and values stay in the cache. */
DEVICE int section_of(const attention_problem &p, const sequence_plan &s, int reach, float cache_bytes) {
    const int chunks = p.key_heads * p.tile.head_chunks;
    if (s.q_len <= p.tile.tokens) return chunks;
    const float head_bytes = (float)reach * (p.key_size() + p.v.width) * bytes_of(p.v.origin.dtype);
    const int sections = (int)fminf(fmaxf(ceilf(head_bytes * p.key_heads / cache_bytes), 1), p.key_heads);
    return ceil_div(p.key_heads, sections) * p.tile.head_chunks;
}

DEVICE void plan_sequences(const attention_problem &p, float cache_bytes) {
    int longest_reach;
    const bool usable = read_sequences(p, longest_reach);
    const int span = choose_span(p, longest_reach);
    int64_t taken = 0, total; /* items in the low half, and partial rows in the high one */
    for (int first = 0; first < p.sequences && usable; first += BLOCK_THREADS, taken += total) {
        const int index = first + threadIdx.x;
        sequence_plan s = index < p.sequences ? p.plans[index] : sequence_plan{};
        const workload w(p, s);
        s.splits = w.splits(span);
        const int64_t partial_rows = s.splits > 1 ? w.rows * s.splits : 0;
        const int64_t before = taken + sum_before_thread(partial_rows << 32 | w.tiles * s.splits, total);
        if (index >= p.sequences) continue;
        s.first_partial = (int)(before >> 32);
        s.section = section_of(p, s, w.reach, cache_bytes);
        p.plans[index] = s;
        p.first_items[index] = (int)before;
    }
    if (threadIdx.x != 0) return;
    p.first_items[p.sequences] = (int)taken;
    *p.state = {p.tile.workers, taken >> 32 > 0 || p.q_starts.unchecked(p.sequences) < p.tokens, usable};
}

__global__ void __launch_bounds__(BLOCK_THREADS)
    attention_planner(const __grid_constant__ attention_problem p, float cache_bytes) {
    await_previous_kernel();
    let_next_kernel_start();
    if (blockIdx.x == 0) return plan_sequences(p, cache_bytes);
    const int token = (int)thread_index() - BLOCK_THREADS;
    if (token >= p.tokens) return;
    p.views[token] = view_of(p, token);
    p.redo[token] = 0;
}

} // namespace

void reserve_plan(job &j, attention_problem &p) {
    const int64_t most_partials = (int64_t)p.tokens * p.heads * ceil_div(p.longest, LEAST_SPAN);
    p.partial_capacity = (int)lesser(most_partials, j.device.multiprocessors * PARTIAL_ROWS_PER_MULTIPROCESSOR);
    p.partial_stride = ceil_div(p.v.width, RUN) * RUN;
    p.state = j.reserve<plan_state>(1);
    p.plans = j.reserve<sequence_plan>(p.sequences);
    p.first_items = j.reserve<int>(p.sequences + 1);
    p.views = j.reserve<token_view>(p.tokens);
    p.redo = j.reserve<int>(p.tokens);
    p.partial_rows = j.reserve<float>((int64_t)p.partial_capacity * p.partial_stride);
    p.partial_lses = j.reserve<float>(p.partial_capacity);
}

void launch_planner(job &j, const attention_problem &p) {
    /* Each half of the L2 cache keeps its own copy of what its multiprocessors read. */
    j.launch_early(attention_planner, grid_of_threads(BLOCK_THREADS + p.tokens), p, 0.4f * j.device.l2_bytes);
}
