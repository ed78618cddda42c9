/* Multi-head latent attention, by two paths that write the same cache. The absorbed one carries each query into the
 * latent space, and pays for wide heads on every pair of tokens. The expanded one turns each latent into ordinary keys
 * and values, and pays for that on every cached token, so it suits steps of many new ones. */
#include <math.h>

#include "pass.h"

/* Which of iop_mla_preprocess's outputs a path wants. */
typedef struct outputs {
    iop_tensor q_latent, q_rope, q, latent, k_rope;
} outputs;

/* An attention's result over some of the keys. */
typedef struct partial {
    iop_tensor out, lse;
} partial;

static double attention_scale(const pass *p, int64_t layer) {
    const latent_config *c = &p->m->config->latent;
    return p->m->layers[layer].rope.attention_scale_factor / sqrt((double)(c->plain_size + c->rotary_size));
}

static void preprocess(const pass *p, int64_t layer, const outputs *to) {
    const latent_config *c = &p->m->config->latent;
    const latent_weights *w = &p->m->weights.layers[layer].latent;
    const layer_state *state = &p->m->layers[layer];
    RUN(p->m, mla_preprocess, .x = p->normed, .w_down = w->down.weight, .q_norm = w->q_norm, .w_up = w->up.weight,
        .w_uk = p->expands ? (iop_tensor){0} : w->w_uk, .kv_norm = w->kv_norm, .positions = p->in.positions,
        .cos_sin_table = state->rope.cos_sin_table, .slots = p->in.slots, .latent_cache = state->values,
        .rope_cache = state->keys, .q_latent = to->q_latent, .q_rope = to->q_rope, .q = to->q, .latent = to->latent,
        .k_rope = to->k_rope, .eps = c->norm_eps, .style = c->style, .activations = w->up.activations);
}

static void attend_absorbed(const pass *p, int64_t layer, iop_tensor out) {
    const latent_buffers *b = &p->m->latent;
    const layer_state *state = &p->m->layers[layer];
    const outputs query = {.q_latent = first_rows(b->q_latent, p->tokens), .q_rope = first_rows(b->q_rope, p->tokens)};
    const iop_tensor attended = first_rows(b->attended_latent, p->tokens);
    preprocess(p, layer, &query);
    RUN(p->m, mla_attention, .q_latent = query.q_latent, .q_rope = query.q_rope, .q_starts = p->in.q_starts,
        .latent_cache = state->values, .rope_cache = state->keys, .block_table = p->in.block_table,
        .kv_lens = p->in.kv_lens, .host_q_starts = p->host->q_starts, .host_kv_lens = p->host->kv_lens, .out = attended,
        .scale = attention_scale(p, layer), .causal = 1);
    project(p, attended, &p->m->weights.layers[layer].latent.w_uv, out);
}

/* The prefix is expanded in chunks as long as the largest step, so that memory does not grow with the context. */
static int64_t chunk_length(const pass *p) {
    return p->m->latent.latent.shape[0];
}

void send_prefix(const pass *p) {
    latent_buffers *b = &p->m->latent;
    const int32_t *blocks = p->host->block_table.data;
    if (p->prefix < 0 || p->prefix > b->prefix_slots.shape[0] ||
        blocks_for(p->prefix) > p->host->block_table.shape[1]) {
        problem_record(p->m->memory->why, IOP_ERR_INVALID, "a step's kv_lens do not fit its tokens and its blocks");
        return;
    }
    for (int32_t position = 0; position < p->prefix; position++)
        b->host_prefix_slots[position] =
            blocks[position / CACHE_BLOCK_SIZE] * CACHE_BLOCK_SIZE + position % CACHE_BLOCK_SIZE;
    send_rows(p->m, b->prefix_slots, iop_tensor_1d(b->host_prefix_slots, IOP_I32, p->prefix));
    /* The kv_starts of a whole chunk, and of a shorter last one. */
    b->host_chunk_starts[0][1] = (int32_t)chunk_length(p);
    b->host_chunk_starts[1][1] = (int32_t)(p->prefix % chunk_length(p));
    send_rows(p->m, b->chunk_starts, iop_tensor_2d(b->host_chunk_starts, IOP_I32, 2, 2));
}

/* tensor[index], without its first axis. */
static iop_tensor entry(iop_tensor tensor, int64_t index) {
    iop_tensor inner = iop_tensor_nd(iop_tensor_slice(tensor, 0, index, 1).data, tensor.dtype, tensor.rank - 1,
                                     tensor.shape + 1, tensor.strides + 1);
    inner.device_kind = tensor.device_kind;
    inner.device_index = tensor.device_index;
    return inner;
}

/* The first rows of [S, width] as [count, H, width], with the same row for every head. */
static iop_tensor for_each_head(const pass *p, iop_tensor rows, int64_t count) {
    iop_tensor heads = iop_tensor_split(first_rows(rows, count), 1, 1);
    heads.shape[1] = p->m->config->q_heads;
    heads.strides[1] = 0;
    return heads;
}

/* Expands the first `count` rows of `latent` and `k_rope`, and attends to them. Only the new tokens are masked. */
static void attend_to_rows(const pass *p, int64_t layer, iop_tensor q, int32_t count, bool new_tokens, partial to) {
    const latent_config *c = &p->m->config->latent;
    const latent_weights *w = &p->m->weights.layers[layer].latent;
    const latent_buffers *b = &p->m->latent;
    const iop_tensor keys = first_rows(b->keys, count), values = first_rows(b->values, count);
    const iop_tensor latent = for_each_head(p, b->latent, count);
    project(p, latent, &(projection){.weight = w->w_uk}, iop_tensor_slice(keys, 2, 0, c->plain_size));
    project(p, latent, &w->w_uv, values);
    RUN(p->m, scale_add, .a = for_each_head(p, b->k_rope, count),
        .out = iop_tensor_slice(keys, 2, c->plain_size, c->rotary_size));
    RUN(p->m, attention, .q = q, .q_starts = p->in.q_starts, .k = keys, .v = values,
        .kv_starts = new_tokens ? p->in.q_starts : entry(b->chunk_starts, count < chunk_length(p)),
        .host_q_starts = p->host->q_starts, .host_kv_lens = iop_tensor_1d(&count, IOP_I32, 1), .out = to.out,
        .lse = to.lse, .scale = attention_scale(p, layer), .causal = new_tokens, .out_dtype = to.out.dtype);
}

static partial partial_result(const pass *p, int64_t index) {
    const latent_buffers *b = &p->m->latent;
    return (partial){first_rows(entry(b->outs, index), p->tokens), first_rows(entry(b->lses, index), p->tokens)};
}

/* Merges the partial results `first` and `first + 1`. */
static void merge_pair(const pass *p, int64_t first, partial to) {
    const latent_buffers *b = &p->m->latent;
    RUN(p->m, merge_attention, .outs = iop_tensor_slice(iop_tensor_slice(b->outs, 0, first, 2), 1, 0, p->tokens),
        .lses = iop_tensor_slice(iop_tensor_slice(b->lses, 0, first, 2), 1, 0, p->tokens), .out = to.out, .lse = to.lse,
        .out_dtype = to.out.dtype);
}

static void gather_prefix(const pass *p, int64_t layer, int64_t first, int64_t count) {
    const latent_buffers *b = &p->m->latent;
    const iop_tensor slots = iop_tensor_slice(b->prefix_slots, 0, first, count);
    RUN(p->m, cache_gather, .cache = p->m->layers[layer].values, .slots = slots, .out = first_rows(b->latent, count));
    RUN(p->m, cache_gather, .cache = p->m->layers[layer].keys, .slots = slots, .out = first_rows(b->k_rope, count));
}

static void attend_expanded(const pass *p, int64_t layer, iop_tensor out) {
    const latent_buffers *b = &p->m->latent;
    const outputs made = {.q = iop_tensor_split(first_rows(p->m->buffers.q, p->tokens), 1, p->m->config->q_heads),
                          .latent = first_rows(b->latent, p->tokens),
                          .k_rope = first_rows(b->k_rope, p->tokens)};
    const partial whole = {.out = out};
    preprocess(p, layer, &made);
    attend_to_rows(p, layer, made.q, (int32_t)p->tokens, true, p->prefix ? partial_result(p, 0) : whole);
    /* A merge cannot work in place. Each chunk's result goes to place 1, and the total moves between 0 and 2. */
    for (int64_t first = 0, total = 0; first < p->prefix; first += chunk_length(p), total = 2 - total) {
        const bool last = first + chunk_length(p) >= p->prefix;
        const int64_t count = last ? p->prefix - first : chunk_length(p);
        gather_prefix(p, layer, first, count);
        attend_to_rows(p, layer, made.q, (int32_t)count, false, partial_result(p, 1));
        merge_pair(p, total / 2, last ? whole : partial_result(p, 2 - total));
    }
}

void attend_latent(const pass *p, int64_t layer, iop_tensor out) {
    (p->expands ? attend_expanded : attend_absorbed)(p, layer, out);
}
