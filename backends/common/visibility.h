/* Which keys a query of attention sees. The index checks and the cpu backend share it, so that exactly the table
 * entries that are read have been checked. A "key" here counts the positions that this shard holds. */
#ifndef IOP_COMMON_VISIBILITY_H
#define IOP_COMMON_VISIBILITY_H

#include "common/tensor_access.h"

typedef struct iop_sequence {
    int64_t index;
    int64_t first_token;
    int64_t q_len;
    int64_t kv_len;
    int64_t first_row;   /* of contiguous keys */
    int64_t draft_start; /* the position of the first draft key; kv_len without a draft mask */
} iop_sequence;

/* The query sees the keys in [first, end), apart from those from `first_draft` on that its mask hides. */
typedef struct iop_view {
    int64_t first;
    int64_t end;
    int64_t first_draft;
    int64_t position; /* in a draft tree, by depth */
    const uint8_t *mask;
} iop_view;

/* Latent attention without its rotary parts and scales, which do not bear on what a query sees. */
static inline iop_attention_args iop_mla_as_attention(const iop_mla_attention_args *a) {
    return (iop_attention_args){
        .struct_size = sizeof(iop_attention_args),
        .q = a->q_latent,
        .q_starts = a->q_starts,
        .k_cache = a->latent_cache,
        .v_cache = a->latent_cache,
        .block_table = a->block_table,
        .kv_lens = a->kv_lens,
        .draft_mask = a->draft_mask,
        .draft_lens = a->draft_lens,
        .out = a->out,
        .lse = a->lse,
        .shard_count = a->shard_count,
        .shard_index = a->shard_index,
        .shard_stride = a->shard_stride,
        .max_kv_len = a->max_kv_len,
        .scale = a->scale,
        .causal = a->causal,
        .out_dtype = a->out_dtype,
    };
}

/* How many of the positions before `position` this shard holds. */
static inline int64_t iop_keys_before(const iop_attention_args *a, int64_t position) {
    if (a->shard_count == 1) return position;
    const int64_t round = a->shard_stride * a->shard_count;
    const int64_t in_round = position % round - a->shard_index * a->shard_stride;
    return position / round * a->shard_stride + iop_max(0, iop_min(in_round, a->shard_stride));
}

static inline int64_t iop_key_position(const iop_attention_args *a, int64_t key) {
    if (a->shard_count == 1) return key;
    return (key / a->shard_stride * a->shard_count + a->shard_index) * a->shard_stride + key % a->shard_stride;
}

/* The lengths of a sequence without queries are not read. */
static inline iop_sequence iop_sequence_at(const iop_attention_args *a, int64_t index) {
    iop_sequence sequence = {.index = index, .first_token = iop_index_at(&a->q_starts, index)};
    sequence.q_len = iop_index_at(&a->q_starts, index + 1) - sequence.first_token;
    if (sequence.q_len == 0) return sequence;
    if (iop_present(&a->kv_starts)) {
        sequence.first_row = iop_index_at(&a->kv_starts, index);
        sequence.kv_len = iop_index_at(&a->kv_starts, index + 1) - sequence.first_row;
    } else {
        sequence.kv_len = iop_index_at(&a->kv_lens, index);
    }
    sequence.draft_start = sequence.kv_len;
    if (iop_present(&a->draft_mask))
        sequence.draft_start -= iop_present(&a->draft_lens) ? iop_index_at(&a->draft_lens, index) : sequence.q_len;
    return sequence;
}

/* A stored position, as the query with this mask counts it. */
static inline int64_t iop_tree_position(const iop_sequence *sequence, const uint8_t *mask, int64_t stored) {
    int64_t position = iop_min(stored, sequence->draft_start);
    for (int64_t column = 0; column < stored - sequence->draft_start; column++)
        position += mask[column] != 0;
    return position;
}

/* The first stored position that the query counts as `position` or later. */
static inline int64_t iop_stored_position(const iop_sequence *sequence, const uint8_t *mask, int64_t position) {
    int64_t stored = iop_min(position, sequence->draft_start);
    for (int64_t counted = stored; counted < position && stored < sequence->kv_len; stored++)
        counted += mask[stored - sequence->draft_start] != 0;
    return stored;
}

static inline iop_view iop_view_of(const iop_attention_args *a, const iop_sequence *sequence, int64_t query) {
    const int64_t token = sequence->first_token + query;
    const int64_t stored = sequence->kv_len - sequence->q_len + query;
    iop_view view = {.position = stored};
    if (sequence->draft_start < sequence->kv_len) {
        view.mask = (const uint8_t *)iop_at(&a->draft_mask, token * a->draft_mask.strides[0]);
        view.position = iop_tree_position(sequence, view.mask, stored);
    }

    int64_t first = 0, end = sequence->kv_len;
    if (a->sliding_window) first = iop_max(first, view.position - a->sliding_window + 1);
    if (a->chunk) {
        const int64_t chunk_start = view.position < 0 ? -a->chunk : view.position / a->chunk * a->chunk;
        first = iop_max(first, chunk_start);
        end = iop_min(end, chunk_start + a->chunk);
    }
    if (view.mask) {
        first = iop_stored_position(sequence, view.mask, first);
        end = iop_stored_position(sequence, view.mask, end);
    }
    if (a->causal) {
        const int64_t last = iop_present(&a->last_visible) ? iop_index_at(&a->last_visible, token) : stored;
        end = iop_min(end - 1, last) + 1;
    }
    if (a->lookahead.given) end = iop_min(end, stored + a->lookahead.value + 1);

    view.first = iop_keys_before(a, first);
    view.end = iop_keys_before(a, iop_max(first, end));
    view.first_draft = iop_keys_before(a, sequence->draft_start);
    return view;
}

/* For a key in [view->first, view->end). */
static inline bool iop_view_shows(const iop_attention_args *a, const iop_sequence *sequence, const iop_view *view,
                                  int64_t key) {
    return !view->mask || key < view->first_draft || view->mask[iop_key_position(a, key) - sequence->draft_start];
}

#endif
