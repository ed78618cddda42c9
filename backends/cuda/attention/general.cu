/* Attention in f32, a warp to a row, for any types, sizes and layout. It reads only the keys that the row sees, so it
 * is also what the finisher redoes a token with. */
#include "items.cuh"

namespace {

constexpr int SLAB = WARP * RUN; /* the columns of a result that a warp holds at once */
constexpr int GENERAL_BLOCKS_PER_MULTIPROCESSOR = 2;

class exact_row {
  public:
    DEVICE exact_row(const attention_problem &problem, int token_index, int head_index)
        : p(problem), token(token_index), head(head_index), key_head(head / p.group), view(p.views[token]),
          plan(p.plans[view.sequence]) {}

    /* Over the keys of [first, end) that it sees. */
    DEVICE void attend(int first, int end, int first_column, const destination &to) const {
        const int column = first_column + lane_index() * RUN, count = p.v.width - column;
        float largest = -INFINITY, total = 0;
        run sums = {};
        end = min(end, view.end);
        for (int base = max(first, view.first); base < end; base += WARP) {
            const int key = base + lane_index();
            const key_place place = key < end ? place_if_seen(key) : key_place{-1, 0};
            const float logit = place.block < 0 ? -INFINITY : logit_of(key, place);
            const float top = fmaxf(largest, whole_warp().largest(logit)), shift = top == -INFINITY ? 0 : top;
            const float weight = expf(logit - shift), fading = expf(largest - shift);
            largest = top;
            total = total * fading + weight;
            sums = sums * fading + weighted_values(place, weight, column, count);
        }
        const float factor = to.conclude(largest, whole_warp().sum(total), column == 0);
        if (count > 0) store_run(to.values + column, sums * factor, count);
    }

  private:
    const attention_problem &p;
    const int token, head, key_head;
    const token_view view;
    const sequence_plan plan;

    DEVICE key_place place_if_seen(int key) const {
        const int64_t draft = p.shard.position_of(key) - plan.draft_start;
        if (draft >= 0 && !p.mask_of(token)[draft]) return {-1, 0};
        if (!p.block_table) return {0, plan.first_row + key};
        return {(int)p.block_table.get(key / (int)p.block_size, view.sequence), key % (int)p.block_size};
    }

    DEVICE float logit_of(int key, key_place place) const {
        float logit = 0;
#pragma unroll 1
        for (int part = 0; part < 2 && p.k[part].width > 0; part++) {
            const operand &q = p.q[part], &k = p.k[part];
            const cursor query = q.row(0, token, head), row = k.row(place.block, place.row, key_head);
            float dot = 0;
            for (int first = 0; first < k.width; first += RUN)
                dot +=
                    sum_of(load_run(query + first, k.width - first) * load_run(row + k.column(first), k.width - first));
            logit += dot * q.factor(0, token, head) * k.factor(place.block, place.row, key_head);
        }
        logit *= p.scale;
        if (p.softcap != 0) logit = p.softcap * tanhf(logit / p.softcap);
        if (!p.slopes) return logit;
        const int position = tree_position(plan, p.mask_of(token), (int)p.shard.position_of(key));
        return logit - load(p.slopes + head) * fabsf((float)(view.position - position));
    }

    /* Each lane brings one key, and gets its own columns of the sum over all of them. */
    DEVICE run weighted_values(key_place place, float weight, int column, int count) const {
        if (place.block >= 0) weight *= p.v.factor(place.block, place.row, key_head);
        const uintptr_t address = (uintptr_t)p.v.row(place.block, place.row, key_head).address;
        run sums = {};
        for (unsigned lanes = __ballot_sync(ALL_LANES, place.block >= 0); lanes; lanes &= lanes - 1) {
            const int lane = __ffs(lanes) - 1;
            const cursor row = {(char *)__shfl_sync(ALL_LANES, address, lane), p.v.origin.dtype};
            const float share = __shfl_sync(ALL_LANES, weight, lane);
            if (count > 0) sums = sums + load_run(row + p.v.column(column), count) * share;
        }
        return sums;
    }
};

__global__ void __launch_bounds__(BLOCK_THREADS, GENERAL_BLOCKS_PER_MULTIPROCESSOR)
    general_attention(const __grid_constant__ attention_problem p) {
    await_previous_kernel();
    let_next_kernel_start();
    /* The first items go to different multiprocessors. */
    for (int index = threadIdx.x / WARP * gridDim.x + blockIdx.x;; index = claim_item(p)) {
        const work_item item = item_at(p, index);
        if (item.sequence < 0) return;
        const exact_row row(p, item.first_token, item.first_head);
        const destination to = destination_of(p, item, item.first_token, item.first_head);
        for (int column = 0; column < p.v.width; column += SLAB)
            row.attend(item.first_key, item.first_key + item.steps * WARP, column, to);
    }
}

/* A part that saw no key holds zeros, so none needs skipping. Narrow rows leave lanes free to take other parts. */
DEVICE void merge_splits(const attention_problem &p, const sequence_plan &s, int token, int head, int first_column,
                         int width) {
    const int64_t first = partial_index(p, s, token, head);
    const float *const lses = p.partial_lses + first;
    float largest = -INFINITY, total = 0;
    for (int split = lane_index(); split < s.splits; split += WARP)
        largest = fmaxf(largest, lses[split]);
    largest = whole_warp().largest(largest);

    const int lanes = width / RUN, column = first_column + lane_index() % lanes * RUN;
    const float shift = largest == -INFINITY ? 0 : largest;
    const float *const rows = p.partial_rows + first * p.partial_stride + min(column, p.partial_stride - RUN);
    run sums = {};
#pragma unroll 4
    for (int split = lane_index() / lanes; split < s.splits; split += WARP / lanes) {
        const float share = expf(lses[split] - shift);
        total += share;
        sums = sums + load_aligned_run({(char *)(rows + (int64_t)split * p.partial_stride), IOP_F32}) * share;
    }
    for (int distance = lanes; distance < WARP; distance *= 2) {
        total += __shfl_xor_sync(ALL_LANES, total, distance);
        sums = make_run([&](int i) { return sums[i] + __shfl_xor_sync(ALL_LANES, sums[i], distance); });
    }
    const destination to = final_destination(p, token, head);
    const float factor = to.conclude(largest, total, first_column + lane_index() == 0);
    if (lane_index() < lanes && column < p.v.width) store_run(to.values + column, sums * factor, p.v.width - column);
}

DEVICE void clear_row(const attention_problem &p, int token, int head) {
    const destination to = final_destination(p, token, head);
    whole_warp().for_runs(p.v.width, [&](int64_t first, int64_t count) { store_run(to.values + first, {}, count); });
    if (to.lse && lane_index() == 0) *to.lse = -INFINITY;
}

/* A warp takes `width` columns of every head_stride-th head of a token. */
__global__ void __launch_bounds__(BLOCK_THREADS, 2)
    attention_finisher(const __grid_constant__ attention_problem p, int head_stride, int width) {
    await_previous_kernel();
    let_next_kernel_start();
    if (!p.state->needs_finishing || !p.state->usable) return;
    for (int64_t unit = whole_warp().index();; unit += gridDim.x * (BLOCK_THREADS / WARP)) {
        int64_t rest = unit;
        const int column = (int)take_digit(rest, ceil_div(p.v.width, width)) * width;
        const int first_head = (int)take_digit(rest, head_stride), token = (int)rest;
        if (rest >= p.tokens) return;
        const int sequence = p.views[token].sequence;
        const bool redo = p.redo[token];
        if (sequence >= 0 && !redo && p.plans[sequence].splits == 1) continue;
        for (int head = first_head; head < p.heads; head += head_stride) {
            if (sequence < 0) {
                if (column == 0) clear_row(p, token, head);
            } else if (!redo) {
                merge_splits(p, p.plans[sequence], token, head, column, width);
            } else if (column % SLAB == 0) {
                exact_row(p, token, head).attend(0, INT_MAX, column, final_destination(p, token, head));
            }
        }
    }
}

} // namespace

void run_general(job &j, attention_problem &p) {
    const int blocks = j.device.multiprocessors * GENERAL_BLOCKS_PER_MULTIPROCESSOR;
    p.tile = tiling_for(p, 1, WARP, blocks * BLOCK_THREADS / WARP);
    launch_planner(j, p);
    j.launch_early(general_attention, {blocks, BLOCK_THREADS, 0}, p);
}

void launch_finisher(job &j, const attention_problem &p) {
    const int64_t resident_warps = j.device.multiprocessors * 2 * BLOCK_THREADS / WARP;
    const int head_stride = (int)clamped(4 * resident_warps / p.tokens, 1, p.heads);
    const int64_t rows = (int64_t)p.tokens * head_stride;
    int width = team::for_row(p.v.width).size * RUN;
    while (width > 4 * RUN && rows * ceil_div(p.v.width, width) * 2 <= resident_warps)
        width /= 2;
    const int64_t warps = lesser(rows * ceil_div(p.v.width, width), resident_warps);
    j.launch_early(attention_finisher, grid_of_threads(warps * WARP), p, head_stride, width);
}
