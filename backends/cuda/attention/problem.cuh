/* attention and mla_attention as one problem, and the plan that the device makes for it.
 *
 * A call is three kernels. The planner checks the lengths, works out which keys each token sees, and cuts the work into
 * items. A main kernel's resident blocks take items from a queue. The finisher merges rows whose keys were split,
 * zeroes padding, and redoes exactly any token that a tensor-core kernel could not vouch for.
 *
 * A "key" counts the positions that this shard holds. */
#pragma once

#include "job.cuh"

constexpr int64_t MOST_KEYS = 1 << 30;
constexpr int64_t NO_LIMIT = 4 * MOST_KEYS;

/* Queries, keys or values. Dense rows are one block, and a query's rows are tokens. */
struct operand {
    cursor origin;
    int64_t strides[3]; /* of blocks, rows and heads */
    cursor scale;       /* may be absent */
    int64_t scale_strides[3];
    int64_t piece_stride;
    int piece_shift; /* an NZ row comes in pieces of 1 << piece_shift values, a whole number of runs */
    int width;       /* 0 if absent */
    bool scale_divides;

    bool has_aligned_runs() const {
        return origin.aligned_to(run_alignment(origin.dtype)) &&
               (width | strides[0] | strides[1] | strides[2] | piece_stride) % RUN == 0;
    }
    DEVICE cursor row(int64_t block, int64_t index, int64_t head) const {
        return origin + (block * strides[0] + index * strides[1] + head * strides[2]);
    }
    DEVICE int64_t column(int index) const {
        return (index >> piece_shift) * piece_stride + (index & ((1 << piece_shift) - 1));
    }
    DEVICE float factor(int64_t block, int64_t index, int64_t head) const {
        if (!scale) return 1;
        const float stored =
            load(scale + (block * scale_strides[0] + index * scale_strides[1] + head * scale_strides[2]));
        return scale_divides ? 1 / stored : stored;
    }
};

struct shards {
    int64_t count;
    int64_t index;
    int64_t stride;

    ANYWHERE int64_t keys_before(int64_t position) const {
        if (count == 1) return position;
        const int64_t round = stride * count;
        return position / round * stride + clamped(position % round - index * stride, 0, stride);
    }
    ANYWHERE int64_t position_of(int key) const {
        if (count == 1) return key;
        return (key / (int)stride * count + index) * stride + key % (int)stride;
    }
};

/* How a main kernel cuts the work. A tile's rows are `heads` query heads of one key head, for `tokens` tokens. */
struct tiling {
    int heads;
    int tokens;
    int head_chunks; /* tiles across the query heads of one key head */
    int step;        /* keys that a worker takes at a time */
    int alignment;   /* of an item's first key */
    int workers;
};

struct sequence_plan {
    int first_token;
    int q_len;
    int kv_len;
    int first_row;   /* of contiguous keys */
    int draft_start; /* the position of the first draft key; kv_len without a mask */
    int splits;      /* items that share the keys of each tile */
    int first_partial;
    int section; /* head chunks whose keys fit in the L2 cache together, and so are worked on together */
};

/* A token sees the keys in [first, end) that its draft mask does not hide. */
struct alignas(16) token_view {
    int first;
    int end;
    int position; /* in a draft tree, by depth */
    int sequence; /* -1 for padding */
};

struct plan_state {
    int next_item;
    int needs_finishing;
    int usable; /* 0 if q_starts was bad */
};

struct attention_problem {
    operand q[2]; /* the second parts are MLA's rotary ones */
    operand k[2];
    operand v;
    iop_tensor out;
    iop_tensor lse;
    index_list q_starts, kv_lens, kv_starts, block_table, draft_lens, last_visible;
    const uint8_t *draft_mask;
    int64_t draft_stride;
    int64_t draft_width; /* -1 without a mask */
    cursor slopes;
    cursor sinks;
    int64_t window, chunk, lookahead; /* NO_LIMIT where they are off */
    shards shard;
    int64_t blocks, block_size;
    int longest; /* bounds every kv_len */
    int tokens, heads, key_heads, group, sequences;
    float scale, softcap;
    bool causal;
    bool latent; /* the value is the key's first part */

    tiling tile;
    plan_state *state;
    sequence_plan *plans;
    int *first_items; /* of each sequence, then their total */
    token_view *views;
    int *redo; /* a flag for each token */
    float *partial_rows;
    float *partial_lses;
    int partial_capacity;
    int partial_stride;

    /* Of the activations. */
    int dtype() const {
        return q[latent].origin.dtype;
    }
    ANYWHERE int key_size() const {
        return k[0].width + k[1].width;
    }
    DEVICE const uint8_t *mask_of(int token) const {
        return draft_mask + token * draft_stride;
    }
};

inline tiling tiling_for(const attention_problem &p, int rows, int step, int workers) {
    const int chunks = ceil_div(p.group, rows), heads = ceil_div(p.group, chunks);
    return {heads, rows / heads, chunks, step, 1, workers};
}

/* A stored position, as a token with this mask counts it: within a draft, only its ancestors take one up. */
DEVICE int tree_position(const sequence_plan &s, const uint8_t *mask, int stored) {
    int position = min(stored, s.draft_start);
    for (int column = 0; column < stored - s.draft_start; column++)
        position += mask[column] != 0;
    return position;
}

void reserve_plan(job &j, attention_problem &p);
void launch_planner(job &j, const attention_problem &p);
void launch_finisher(job &j, const attention_problem &p);

/* The main kernels. `takes` tells whether one can run the problem; `run` sets its tiling, plans and launches. */
bool wgmma_takes(const gpu &device, const attention_problem &p);
void run_wgmma(job &j, attention_problem &p);
bool mma_takes(const gpu &device, const attention_problem &p);
void run_mma(job &j, attention_problem &p);
void run_general(job &j, attention_problem &p);
