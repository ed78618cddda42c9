/* The queue of work that the planner leaves, and where an item's inputs and results lie. */
#pragma once

#include "problem.cuh"

/* One tile of queries over a share of their keys: `steps` steps from `first_key`. */
struct work_item {
    sequence_plan plan;
    int sequence; /* -1 once the queue is empty */
    int first_token;
    int tokens;
    int key_head;
    int first_head;
    int heads;
    int split;
    int first_key;
    int steps;
    int first_seen; /* no token of the tile sees a key outside [first_seen, end_seen) */
    int end_seen;
    int first_draft; /* INT_MAX if no key is a draft */
};

/* The last sequence whose first item is at most `index`. */
DEVICE int sequence_of_item(const attention_problem &p, int index) {
    int first = 0;
    for (int count = p.sequences; count > 1;) {
        const int stride = ceil_div(count, WARP), offset = lane_index() * stride;
        const bool reached = offset < count && p.first_items[first + offset] <= index;
        const int skipped = (__popc(__ballot_sync(ALL_LANES, reached)) - 1) * stride;
        first += skipped;
        count = min(stride, count - skipped);
    }
    return first;
}

DEVICE void find_keys(const attention_problem &p, work_item &item) {
    int first = INT_MAX, end = 0;
    for (int token = lane_index(); token < item.tokens; token += WARP) {
        const token_view view = p.views[item.first_token + token];
        if (view.first == view.end) continue;
        first = min(first, view.first);
        end = max(end, view.end);
    }
    item.end_seen = __reduce_max_sync(ALL_LANES, end);
    item.first_seen = min(__reduce_min_sync(ALL_LANES, first), item.end_seen);

    const int start = item.first_seen & -p.tile.alignment, steps = ceil_div(item.end_seen - start, p.tile.step);
    const int each = steps / item.plan.splits, longer = steps % item.plan.splits;
    item.first_key = start + (item.split * each + min(item.split, longer)) * p.tile.step;
    item.steps = each + (item.split < longer);
    item.first_draft =
        item.plan.draft_start < item.plan.kv_len ? (int)p.shard.keys_before(item.plan.draft_start) : INT_MAX;
}

/* For a whole warp. A worker's first index is its own number, and `claim_item` gives the later ones. Within a section,
 * a sequence's last tiles come first, because under a causal mask they take longest. */
DEVICE work_item item_at(const attention_problem &p, int index) {
    work_item item = {};
    item.sequence = -1;
    if (index >= p.first_items[p.sequences]) return item;
    item.sequence = sequence_of_item(p, index);
    const sequence_plan &s = item.plan = p.plans[item.sequence];
    index -= p.first_items[item.sequence];

    const int tiles = ceil_div(s.q_len, p.tile.tokens), section_items = s.section * tiles * s.splits;
    const int first_chunk = index / section_items * s.section;
    const int chunks = min(s.section, p.key_heads * p.tile.head_chunks - first_chunk);
    index %= section_items;
    const int chunk = first_chunk + index % chunks, tile = tiles - 1 - index / chunks / s.splits;
    item.split = index / chunks % s.splits;

    const int head_in_group = chunk % p.tile.head_chunks * p.tile.heads;
    item.key_head = chunk / p.tile.head_chunks;
    item.first_head = item.key_head * p.group + head_in_group;
    item.heads = min(p.tile.heads, p.group - head_in_group);
    item.first_token = s.first_token + tile * p.tile.tokens;
    item.tokens = min(p.tile.tokens, s.q_len - tile * p.tile.tokens);
    find_keys(p, item);
    return item;
}

/* For a whole warp. */
DEVICE int claim_item(const attention_problem &p) {
    return __shfl_sync(ALL_LANES, lane_index() == 0 ? atomicAdd(&p.state->next_item, 1) : 0, 0);
}

DEVICE void ask_for_redo(const attention_problem &p, int token) {
    p.redo[token] = 1;
    p.state->needs_finishing = 1;
}

struct key_place {
    int block; /* -1 if there is nothing to read */
    int row;
};

/* A key's place before its block is checked, so that a kernel can ask early and need not wait for the answer. */
struct table_entry {
    uint32_t block;
    uint32_t high_half; /* of an i64; widening an i32 instead would wait for it */
    int row;            /* -1 past the keys that the item sees */
};

DEVICE table_entry entry_of_key(const attention_problem &p, const work_item &item, int key) {
    if (key >= item.end_seen) return {0, 0, -1};
    if (!p.block_table) return {0, 0, item.plan.first_row + key};
    const bool wide = p.block_table.dtype == IOP_I64;
    const int64_t offset = item.sequence * p.block_table.row_stride + key / (int)p.block_size;
    const uint32_t *const words = (const uint32_t *)p.block_table.data + (wide ? 2 * offset : offset);
    return {words[0], wide ? words[1] : 0, key % (int)p.block_size};
}

/* For the tensor-core kernels. A bad block id may lie where no token looks, so only the exact redo reports it. */
DEVICE key_place place_of_entry(const attention_problem &p, const work_item &item, table_entry entry) {
    if (entry.row < 0) return {-1, 0};
    if (entry.high_half == 0 && entry.block < p.blocks) return {(int)entry.block, entry.row};
#pragma unroll 1
    for (int token = 0; token < item.tokens; token++)
        ask_for_redo(p, item.first_token + token);
    return {-1, 0};
}

DEVICE int partial_index(const attention_problem &p, const sequence_plan &s, int token, int head) {
    return s.first_partial + ((token - s.first_token) * p.heads + head) * s.splits;
}

/* Where a row's result goes. */
struct destination {
    cursor values;
    float *lse; /* may be NULL */
    float sink;

    /* Given the largest logit and the sum of exp(logit - largest), returns what normalises the weighted values. */
    DEVICE float conclude(float largest, float total, bool writes_lse) const {
        const float top = fmaxf(largest, sink), shift = top == -INFINITY ? 0 : top;
        const float own = expf(largest - shift), denominator = total * own + expf(sink - shift);
        if (writes_lse && lse) *lse = shift + logf(denominator);
        return denominator == 0 ? 0 : own / denominator;
    }
};

DEVICE destination final_destination(const attention_problem &p, int token, int head) {
    return {at(p.out, token, head), present(p.lse) ? (float *)p.lse.data + token * p.lse.strides[0] + head : nullptr,
            load_or(p.sinks + head, -INFINITY)};
}

DEVICE destination destination_of(const attention_problem &p, const work_item &item, int token, int head) {
    if (item.plan.splits == 1) return final_destination(p, token, head);
    const int64_t index = partial_index(p, item.plan, token, head) + item.split;
    return {{(char *)(p.partial_rows + index * p.partial_stride), IOP_F32}, p.partial_lses + index, -INFINITY};
}
