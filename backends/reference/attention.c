/* attention, mla_attention and merge_attention. */
#include "operators.h"

/* For mla_attention, `args` holds what the two operators have in common. */
typedef struct problem {
    const iop_attention_args *args;
    const iop_mla_attention_args *mla; /* or NULL */
    int64_t key_size;
    int64_t heads_per_key_head;
} problem;

/* One token. `position` is where it is stored; a draft tree's depths come from tree_position. */
typedef struct query {
    int64_t token;
    int64_t sequence;
    int64_t position;
    int64_t draft_start; /* kv_len if there is no draft */
} query;

typedef struct scratch {
    double *query;
    double *row;
    double *out;
    double *logits; /* of the visible keys, then the sink */
    int64_t *visible;
} scratch;

static int64_t scratch_doubles(const problem *p) {
    return 2 * p->key_size + 2 * p->args->out.shape[2] + 2 * p->args->max_kv_len + 1;
}

static scratch carve_scratch(const problem *p, double *workspace) {
    scratch s = {.query = workspace};
    s.row = s.query + p->key_size;
    s.out = s.row + p->key_size + p->args->out.shape[2];
    s.logits = s.out + p->args->out.shape[2];
    s.visible = (int64_t *)(s.logits + p->args->max_kv_len + 1);
    return s;
}

static bool draft_column_set(const iop_attention_args *a, const query *q, int64_t stored) {
    return iop_float_at(&a->draft_mask, ref_offset(&a->draft_mask, q->token, stored - q->draft_start)) != 0;
}

/* The position that the window, chunks and ALiBi use: within a draft, only the query's ancestors take up one. */
static int64_t tree_position(const iop_attention_args *a, const query *q, int64_t stored) {
    int64_t position = iop_min(stored, q->draft_start);
    for (int64_t j = q->draft_start; j < stored; j++)
        position += draft_column_set(a, q, j);
    return position;
}

static int64_t floor_divide(int64_t value, int64_t divisor) {
    return value / divisor - (value % divisor < 0);
}

static bool sees(const iop_attention_args *a, const query *q, int64_t j) {
    const int64_t last = iop_present(&a->last_visible) ? iop_index_at(&a->last_visible, q->token) : q->position;
    if (a->causal && j > last) return false;
    if (a->lookahead.given && j - q->position > a->lookahead.value) return false;
    if (j / a->shard_stride % a->shard_count != a->shard_index) return false;
    if (j >= q->draft_start && !draft_column_set(a, q, j)) return false;

    const int64_t query_at = tree_position(a, q, q->position), key_at = tree_position(a, q, j);
    if (a->sliding_window && query_at - key_at >= a->sliding_window) return false;
    return !a->chunk || floor_divide(key_at, a->chunk) == floor_divide(query_at, a->chunk);
}

static int64_t slot_of_key(const iop_attention_args *a, int64_t sequence, int64_t j) {
    const int64_t block_size = a->k_cache.shape[1];
    const int64_t local = j / a->shard_stride / a->shard_count * a->shard_stride + j % a->shard_stride;
    const int64_t block = iop_index_at(&a->block_table, ref_offset(&a->block_table, sequence, local / block_size));
    return block * block_size + local % block_size;
}

static void load_query(const problem *p, int64_t token, int64_t head, double *row) {
    if (!p->mla) {
        ref_load(&p->args->q, ref_offset(&p->args->q, token, head), p->key_size, row);
        return;
    }
    const iop_tensor *latent = &p->mla->q_latent, *rope = &p->mla->q_rope;
    ref_load(latent, ref_offset(latent, token, head), latent->shape[2], row);
    for (int64_t c = 0; c < latent->shape[2]; c++)
        row[c] /= ref_value_or(&p->mla->q_latent_scale, head, 1);
    ref_load(rope, ref_offset(rope, token, head), rope->shape[2], row + latent->shape[2]);
}

typedef enum side { KEY, VALUE } side;

static void load_side(const problem *p, side which, int64_t sequence, int64_t j, int64_t head, double *row) {
    const iop_attention_args *a = p->args;
    if (p->mla) {
        const iop_tensor no_scale = {0};
        const int64_t slot = slot_of_key(a, sequence, j);
        iop_ref_read_slot(&p->mla->latent_cache, &p->mla->latent_scale, slot, row);
        if (which == KEY) iop_ref_read_slot(&p->mla->rope_cache, &no_scale, slot, row + a->out.shape[2]);
    } else if (iop_present(&a->k_cache)) {
        iop_ref_read_cache(which == KEY ? &a->k_cache : &a->v_cache, which == KEY ? &a->k_scale : &a->v_scale,
                           slot_of_key(a, sequence, j), head, row);
    } else {
        const iop_tensor *rows = which == KEY ? &a->k : &a->v;
        ref_load(rows, ref_offset(rows, iop_index_at(&a->kv_starts, sequence) + j, head), rows->shape[2], row);
    }
}

static void store_result(const iop_tensor *out, const iop_tensor *lse, int64_t token, int64_t head, const double *row,
                         double log_sum) {
    ref_store(out, ref_offset(out, token, head), out->shape[2], row);
    ref_store(lse, ref_offset(lse, token, head), 1, &log_sum);
}

static void attend_head(const problem *p, const query *q, int64_t head, int64_t count, const scratch *s) {
    const iop_attention_args *a = p->args;
    const int64_t key_head = head / p->heads_per_key_head, value_size = a->out.shape[2];
    load_query(p, q->token, head, s->query);
    for (int64_t n = 0; n < count; n++) {
        load_side(p, KEY, q->sequence, s->visible[n], key_head, s->row);
        const double distance = (double)(tree_position(a, q, q->position) - tree_position(a, q, s->visible[n]));
        s->logits[n] = ref_softcap(a->scale * ref_dot(s->query, s->row, p->key_size), a->softcap) -
                       ref_value_or(&a->alibi_slopes, head, 0) * fabs(distance);
    }
    s->logits[count] = ref_value_or(&a->sinks, head, -INFINITY);
    const double lse = ref_log_sum_exp(s->logits, count + 1);

    ref_clear(s->out, value_size);
    for (int64_t n = 0; n < count && lse != -INFINITY; n++) {
        const double probability = exp(s->logits[n] - lse);
        load_side(p, VALUE, q->sequence, s->visible[n], key_head, s->row);
        for (int64_t d = 0; d < value_size; d++)
            s->out[d] += probability * s->row[d];
    }
    store_result(&a->out, &a->lse, q->token, head, s->out, lse);
}

static void attend_sequence(const problem *p, int64_t b, const scratch *s) {
    const iop_attention_args *a = p->args;
    const int64_t first = iop_index_at(&a->q_starts, b), q_len = iop_index_at(&a->q_starts, b + 1) - first;
    const int64_t kv_len = iop_present(&a->kv_starts)
                               ? iop_index_at(&a->kv_starts, b + 1) - iop_index_at(&a->kv_starts, b)
                               : iop_index_at(&a->kv_lens, b);
    int64_t drafts = 0;
    if (iop_present(&a->draft_mask)) drafts = iop_present(&a->draft_lens) ? iop_index_at(&a->draft_lens, b) : q_len;

    for (int64_t n = 0; n < q_len; n++) {
        const query q = {first + n, b, kv_len - q_len + n, kv_len - drafts};
        int64_t count = 0;
        for (int64_t j = 0; j < kv_len; j++)
            if (sees(a, &q, j)) s->visible[count++] = j;
        for (int64_t head = 0; head < a->out.shape[1]; head++)
            attend_head(p, &q, head, count, s);
    }
}

static void attend(const problem *p, double *workspace) {
    const iop_attention_args *a = p->args;
    const scratch s = carve_scratch(p, workspace);
    const int64_t sequences = a->q_starts.shape[0] - 1;
    for (int64_t b = 0; b < sequences; b++)
        attend_sequence(p, b, &s);

    ref_clear(s.out, a->out.shape[2]);
    for (int64_t t = iop_index_at(&a->q_starts, sequences); t < a->out.shape[0]; t++)
        for (int64_t head = 0; head < a->out.shape[1]; head++)
            store_result(&a->out, &a->lse, t, head, s.out, -INFINITY);
}

static problem plain_problem(const iop_attention_args *a) {
    const int64_t key_heads = iop_present(&a->k_cache) ? a->k_cache.shape[2] : a->k.shape[1];
    return (problem){.args = a, .key_size = a->q.shape[2], .heads_per_key_head = a->q.shape[1] / key_heads};
}

iop_status iop_ref_attention_query(const iop_call *call, iop_op_info *info) {
    const problem p = plain_problem(call->args);
    return iop_ref_describe(info, "attention", scratch_doubles(&p));
}

iop_status iop_ref_attention(const iop_call *call, iop_op_info *info) {
    const problem p = plain_problem(call->args);
    (void)info;
    attend(&p, call->workspace);
    return IOP_OK;
}

static problem latent_problem(const iop_mla_attention_args *mla, iop_attention_args *common) {
    *common = (iop_attention_args){
        .q_starts = mla->q_starts,
        .k_cache = mla->latent_cache,
        .block_table = mla->block_table,
        .kv_lens = mla->kv_lens,
        .draft_mask = mla->draft_mask,
        .draft_lens = mla->draft_lens,
        .out = mla->out,
        .lse = mla->lse,
        .shard_count = mla->shard_count,
        .shard_index = mla->shard_index,
        .shard_stride = mla->shard_stride,
        .max_kv_len = mla->max_kv_len,
        .scale = mla->scale,
        .causal = mla->causal,
    };
    return (problem){common, mla, mla->q_latent.shape[2] + mla->q_rope.shape[2], mla->out.shape[1]};
}

iop_status iop_ref_mla_attention_query(const iop_call *call, iop_op_info *info) {
    iop_attention_args common;
    const problem p = latent_problem(call->args, &common);
    return iop_ref_describe(info, "mla_attention", scratch_doubles(&p));
}

iop_status iop_ref_mla_attention(const iop_call *call, iop_op_info *info) {
    iop_attention_args common;
    const problem p = latent_problem(call->args, &common);
    (void)info;
    attend(&p, call->workspace);
    return IOP_OK;
}

static void merge_head(const iop_merge_attention_args *a, int64_t token, int64_t head, double *workspace) {
    const int64_t parts = a->outs.shape[0], size = a->outs.shape[3];
    double *lses = workspace, *out = lses + parts;
    for (int64_t part = 0; part < parts; part++)
        lses[part] = iop_float_at(&a->lses, ref_offset(&a->lses, part, token) + head);
    const double lse = ref_log_sum_exp(lses, parts);

    ref_clear(out, size);
    for (int64_t part = 0; part < parts; part++) {
        if (lses[part] == -INFINITY) continue;
        const int64_t row = ref_offset(&a->outs, part, token) + head * a->outs.strides[2];
        const double share = exp(lses[part] - lse);
        for (int64_t d = 0; d < size; d++)
            out[d] += share * iop_float_at(&a->outs, row + d);
    }
    store_result(&a->out, &a->lse, token, head, out, lse);
}

iop_status iop_ref_merge_attention_query(const iop_call *call, iop_op_info *info) {
    const iop_merge_attention_args *a = call->args;
    return iop_ref_describe(info, "merge_attention", a->outs.shape[0] + a->outs.shape[3]);
}

iop_status iop_ref_merge_attention(const iop_call *call, iop_op_info *info) {
    const iop_merge_attention_args *a = call->args;
    (void)info;
    for (int64_t t = 0; t < a->out.shape[0]; t++)
        for (int64_t head = 0; head < a->out.shape[1]; head++)
            merge_head(a, t, head, call->workspace);
    return IOP_OK;
}
