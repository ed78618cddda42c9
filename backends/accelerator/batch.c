/* The host's part of attention: from lengths to a plan. */
#include "accelerator/attention.h"
#include "common/visibility.h"

static bool is_paged(const acc_attention *p) {
    return !iop_present(&p->args.k);
}

static int64_t source_count(const acc_attention *p) {
    return is_paged(p) ? p->capacity : p->args.k.shape[0];
}

static int64_t mask_size(const acc_attention *p) {
    return source_count(p) * (is_paged(p) ? p->args.block_table.shape[1] : 1);
}

static int64_t take(int64_t *used, int64_t count, size_t element_bytes) {
    const int64_t offset = *used;
    *used += iop_round_up(count * (int64_t)element_bytes, 64);
    return offset;
}

acc_plan_layout acc_lay_out_plan(const acc_attention *p) {
    acc_plan_layout at = {0};
    at.token_of_row = take(&at.bytes, p->args.q.shape[0], sizeof(int32_t));
    at.row_of_token = take(&at.bytes, p->args.q.shape[0], sizeof(int32_t));
    at.sources = take(&at.bytes, source_count(p), sizeof(int32_t));
    at.unused = take(&at.bytes, mask_size(p), 1);
    at.row_starts = take(&at.bytes, p->capacity + 1, sizeof(int32_t));
    at.key_starts = take(&at.bytes, p->capacity + 1, sizeof(int32_t));
    at.key_lens = take(&at.bytes, p->capacity, sizeof(int32_t));
    at.device_bytes = at.bytes;
    at.row_ends = take(&at.bytes, p->capacity, sizeof(int64_t));
    at.key_limits = take(&at.bytes, p->capacity, sizeof(int64_t));
    return at;
}

typedef struct planner {
    const acc_attention *problem;
    acc_batch batch;
    int32_t *token_of_row, *row_of_token, *sources;
    uint8_t *unused;
} planner;

static planner start_plan(const acc_attention *p, void *plan) {
    const acc_plan_layout at = acc_lay_out_plan(p);
    const planner made = {.problem = p,
                          .batch = {.row_starts = acc_offset(plan, at.row_starts),
                                    .key_starts = acc_offset(plan, at.key_starts),
                                    .key_lens = acc_offset(plan, at.key_lens),
                                    .row_ends = acc_offset(plan, at.row_ends),
                                    .key_limits = acc_offset(plan, at.key_limits)},
                          .token_of_row = acc_offset(plan, at.token_of_row),
                          .row_of_token = acc_offset(plan, at.row_of_token),
                          .sources = acc_offset(plan, at.sources),
                          .unused = acc_offset(plan, at.unused)};
    memset(plan, 0, (size_t)at.bytes);
    memset(made.unused, 1, (size_t)mask_size(p));
    const int64_t tokens = p->args.q.shape[0];
    for (int64_t token = 0; token < tokens; token++)
        made.row_of_token[token] = (int32_t)tokens; /* the row of zeros */
    return made;
}

static void count_entry(planner *p, int64_t rows, int64_t keys) {
    acc_batch *b = &p->batch;
    const bool paged = is_paged(p->problem);
    b->rows += rows;
    b->keys += keys;
    b->blocks += paged ? iop_ceil_div(keys, p->problem->args.k_cache.shape[1]) : 0;
    b->most_rows = iop_max(b->most_rows, rows);
    b->most_keys = iop_max(b->most_keys, keys);
    b->key_lens[b->entries] = (int32_t)keys;
    b->row_ends[b->entries] = b->rows;
    b->key_limits[b->entries++] = paged ? keys : b->keys;
    b->row_starts[b->entries] = (int32_t)b->rows;
    b->key_starts[b->entries] = (int32_t)iop_min(b->keys, INT32_MAX);
}

static void add_entry(planner *p, const iop_sequence *sequence, int64_t first_query, int64_t rows, int64_t keys) {
    if (rows <= 0 || keys <= 0) return;
    const iop_attention_args *a = &p->problem->args;
    const acc_batch *b = &p->batch;
    for (int64_t i = 0; i < rows; i++) {
        const int64_t token = sequence->first_token + first_query + i;
        p->token_of_row[b->rows + i] = (int32_t)token;
        p->row_of_token[token] = (int32_t)(b->rows + i);
    }
    if (is_paged(p->problem)) {
        p->sources[b->entries] = (int32_t)sequence->index;
        memset(p->unused + b->entries * a->block_table.shape[1], 0, (size_t)iop_ceil_div(keys, a->k_cache.shape[1]));
    } else {
        for (int64_t key = 0; key < keys; key++)
            p->sources[b->keys + key] = (int32_t)(sequence->first_row + key);
        memset(p->unused + b->keys, 0, (size_t)keys);
    }
    count_entry(p, rows, keys);
}

static void add_sequence(planner *p, const iop_sequence *sequence) {
    const iop_attention_args *a = &p->problem->args;
    const int64_t earlier = sequence->kv_len - sequence->q_len;
    const int64_t blind = a->causal ? iop_max(0, -earlier) : 0; /* queries before the first key */
    if (!p->problem->by_token) {
        add_entry(p, sequence, blind, sequence->q_len - blind, sequence->kv_len);
        return;
    }
    for (int64_t query = blind; query < sequence->q_len; query++)
        add_entry(p, sequence, query, 1, iop_keys_before(a, a->causal ? earlier + query + 1 : sequence->kv_len));
}

static bool length_fits(const acc_attention *p, const iop_sequence *sequence) {
    const iop_attention_args *a = &p->args;
    const int64_t length = sequence->kv_len;
    if (length < 0 || (sequence->q_len && length > a->max_kv_len)) return false;
    if (!is_paged(p)) return length <= a->k.shape[0] - sequence->first_row;
    return iop_keys_before(a, length) <= a->block_table.shape[1] * a->k_cache.shape[1];
}

static acc_batch finish_plan(planner *p) {
    if (p->batch.entries == 0) count_entry(p, 1, 1);
    return p->batch;
}

acc_batch acc_plan_batch(acc_job *job, const acc_attention *problem, void *plan) {
    const iop_attention_args *a = &problem->args;
    planner p = start_plan(problem, plan);
    iop_sequence sequence = {0};
    if (iop_index_at(&a->host_q_starts, 0) != 0) acc_fail(job, IOP_ERR_INVALID, "q_starts[0] is not 0");
    for (; job->status == IOP_OK && sequence.index < a->host_kv_lens.shape[0]; sequence.index++) {
        const int64_t end = iop_index_at(&a->host_q_starts, sequence.index + 1);
        if (end < sequence.first_token || end > a->q.shape[0]) {
            acc_fail(job, IOP_ERR_INVALID, "q_starts[%" PRId64 "] is %" PRId64 ", expected %" PRId64 " to %" PRId64,
                     sequence.index + 1, end, sequence.first_token, a->q.shape[0]);
            break;
        }
        sequence.q_len = end - sequence.first_token;
        if (sequence.q_len == 0 && is_paged(problem)) continue;
        sequence.kv_len = iop_index_at(&a->host_kv_lens, sequence.index);
        if (!length_fits(problem, &sequence)) {
            acc_fail(job, IOP_ERR_INVALID,
                     "sequence %" PRId64 " has %" PRId64 " keys, expected 0 to what %s and max_kv_len allow",
                     sequence.index, sequence.kv_len, is_paged(problem) ? "block_table" : "k");
            break;
        }
        add_sequence(&p, &sequence);
        sequence.first_token = end;
        if (!is_paged(problem)) sequence.first_row += sequence.kv_len;
    }
    return finish_plan(&p);
}

acc_batch acc_plan_padding(const acc_attention *problem, void *plan) {
    planner p = start_plan(problem, plan);
    return finish_plan(&p);
}
