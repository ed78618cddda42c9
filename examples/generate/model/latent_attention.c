/* Multi-head latent attention, by two paths that write the same cache. The absorbed one carries each query into the
 * latent space, and pays for wide heads on every pair of tokens. The expanded one turns each latent into ordinary keys
 * and values, and pays for that on every cached token, so it suits sequences with many new ones. */
#include <math.h>

#include "parallel/exchange.h"

static const iop_tensor absent;

/* A sequence that takes the expanded path. */
typedef struct expansion {
    range rows;
    int64_t prefix; /* its cached tokens */
    iop_tensor prefix_slots, q;
    mirror starts;
} expansion;

/* An attention's result over some of the keys. */
typedef struct partial {
    iop_tensor out, lse;
} partial;

static double attention_scale(const pass *p, int64_t layer) {
    const latent_config *c = &p->m->config->latent;
    return p->m->layers[layer].rope.attention_scale_factor / sqrt((double)(c->plain_size + c->rotary_size));
}

static iop_tensor rows_of(iop_tensor tensor, range rows) {
    return iop_tensor_slice(tensor, 0, rows.first, rows.count);
}

/* Writes the rows to the cache, and returns their query as `q` or, absorbed, as `q_latent` and `q_rope`. */
static void preprocess(const pass *p, int64_t layer, range rows, iop_tensor q, iop_tensor q_latent, iop_tensor q_rope) {
    const latent_config *c = &p->m->config->latent;
    const latent_weights *w = &p->m->weights.layers[layer].latent;
    const layer_state *state = &p->m->layers[layer];
    RUN(p->m, mla_preprocess, .x = rows_of(p->normed, rows), .w_down = w->down.weight, .q_norm = w->q_norm,
        .w_up = w->up.weight, .w_uk_t = q.dtype ? absent : w->w_uk_t.weight, .kv_norm = w->kv_norm,
        .positions = rows_of(p->in.positions, rows), .cos_sin_table = state->rope.cos_sin_table,
        .latent_scale = state->values.scale, .slots = rows_of(p->in.slots[CACHE_FULL], rows),
        .latent_cache = state->values.rows, .rope_cache = state->keys.rows, .q_latent = q_latent, .q_rope = q_rope,
        .q = q, .eps = c->norm_eps, .style = c->style, .activations = w->up.activations);
}

/* For the step's first sequences, which own the rows of `out`. */
static void attend_absorbed(const pass *p, int64_t layer, int64_t sequences, iop_tensor out) {
    const latent_buffers *b = &p->m->latent;
    const layer_state *state = &p->m->layers[layer];
    const pass_inputs *in = &p->in;
    const int64_t tokens = out.shape[0];
    const iop_tensor attended = first_rows(b->attended_latent, tokens);
    const attention_views views =
        view_attention(p, (queries){first_rows(b->q_latent, tokens), first_rows(b->q_rope, tokens)}, attended);
    preprocess(p, layer, whole(tokens), absent, views.own.main, views.own.rotary);
    gather_queries(p, &views);
    RUN(p->m, mla_attention, .q_latent = views.all.main, .q_rope = views.all.rotary,
        .q_starts = first_rows(in->q_starts, sequences + 1), .latent_cache = state->values.rows,
        .latent_scale = state->values.scale, .rope_cache = state->keys.rows,
        .block_table = first_rows(in->block_table[CACHE_FULL], sequences),
        .kv_lens = first_rows(in->kv_lens, sequences),
        .draft_mask = p->shape.trees ? first_rows(in->draft_mask, tokens) : absent,
        .draft_lens = p->shape.trees ? first_rows(in->draft_lens, sequences) : absent,
        .host_q_starts = first_rows(in->host_q_starts, sequences + 1),
        .host_kv_lens = first_rows(in->host_kv_lens, sequences), .out = views.out, .lse = views.lse,
        .shard_count = p->m->share.shards, .shard_index = p->m->share.shard, .scale = attention_scale(p, layer),
        .causal = 1, .out_dtype = views.out.dtype);
    merge_shards(p, &views);
    project(p, attended, &p->m->weights.layers[layer].latent.w_uv, out);
}

/* Rows [S, width] as [S, H, width], with the same row for every head. */
static iop_tensor for_each_head(const pass *p, iop_tensor rows) {
    iop_tensor heads = iop_tensor_split(rows, 1, 1);
    heads.shape[1] = p->m->share.q_heads.count;
    heads.strides[1] = 0;
    return heads;
}

/* Expands these slots of the cache, and attends to them. New tokens too are read back from the cache, so that its
 * rounding is the same on both paths. `keys_are` is one of STARTS_*. */
static void attend_to_slots(const pass *p, int64_t layer, const expansion *e, iop_tensor slots, int keys_are,
                            partial to) {
    const latent_config *c = &p->m->config->latent;
    const latent_weights *w = &p->m->weights.layers[layer].latent;
    const latent_buffers *b = &p->m->latent;
    const layer_state *state = &p->m->layers[layer];
    const int64_t count = slots.shape[0];
    const iop_tensor latent = first_rows(b->latent, count), k_rope = first_rows(b->k_rope, count);
    const iop_tensor keys = first_rows(b->keys, count), values = first_rows(b->values, count);
    const mirror q_starts = mirror_entry(e->starts, STARTS_NEW), kv_starts = mirror_entry(e->starts, keys_are);
    RUN(p->m, cache_gather, .cache = state->values.rows, .cache_scale = state->values.scale, .slots = slots,
        .out = latent);
    RUN(p->m, cache_gather, .cache = state->keys.rows, .slots = slots, .out = k_rope);
    project(p, for_each_head(p, latent), &w->w_uk, iop_tensor_slice(keys, 2, 0, c->plain_size));
    project(p, for_each_head(p, latent), &w->w_uv, values);
    RUN(p->m, scale_add, .a = for_each_head(p, k_rope),
        .out = iop_tensor_slice(keys, 2, c->plain_size, c->rotary_size));
    RUN(p->m, attention, .q = e->q, .q_starts = q_starts.device, .k = keys, .v = values, .kv_starts = kv_starts.device,
        .host_q_starts = q_starts.host, .host_kv_lens = iop_tensor_slice(kv_starts.host, 0, 1, 1), .out = to.out,
        .lse = to.lse, .scale = attention_scale(p, layer), .causal = keys_are == STARTS_NEW, .out_dtype = to.out.dtype);
}

static partial partial_result(const pass *p, const expansion *e, int64_t index) {
    const latent_buffers *b = &p->m->latent;
    return (partial){first_rows(entry(b->outs, index), e->rows.count),
                     first_rows(entry(b->lses, index), e->rows.count)};
}

/* Merges the partial results `first` and `first + 1`. */
static void merge_pair(const pass *p, int64_t first, partial to) {
    const latent_buffers *b = &p->m->latent;
    const int64_t tokens = to.out.shape[0];
    RUN(p->m, merge_attention, .outs = iop_tensor_slice(iop_tensor_slice(b->outs, 0, first, 2), 1, 0, tokens),
        .lses = iop_tensor_slice(iop_tensor_slice(b->lses, 0, first, 2), 1, 0, tokens), .out = to.out, .lse = to.lse,
        .out_dtype = to.out.dtype);
}

static void attend_expanded(const pass *p, int64_t layer, const expansion *e, iop_tensor out) {
    const int64_t chunk = p->m->limits.tokens;
    const partial result = {.out = out};
    preprocess(p, layer, e->rows, e->q, absent, absent);
    attend_to_slots(p, layer, e, rows_of(p->in.slots[CACHE_FULL], e->rows), STARTS_NEW,
                    e->prefix ? partial_result(p, e, 0) : result);
    /* A merge cannot work in place. Each chunk's result goes to place 1, and the total moves between 0 and 2. */
    for (int64_t first = 0, total = 0; first < e->prefix; first += chunk, total = 2 - total) {
        const int64_t count = smaller(chunk, e->prefix - first);
        attend_to_slots(p, layer, e, iop_tensor_slice(e->prefix_slots, 0, first, count),
                        count < chunk ? STARTS_LAST_CHUNK : STARTS_CHUNK, partial_result(p, e, 1));
        merge_pair(p, total / 2, first + count == e->prefix ? result : partial_result(p, e, 2 - total));
    }
}

void attend_latent(const pass *p, int64_t layer, iop_tensor out) {
    const step_inputs *in = &p->m->inputs;
    const int64_t absorbed = p->shape.sequences - p->shape.expanded;
    int64_t end = p->tokens;
    for (int64_t i = p->shape.expanded - 1; i >= 0; i--) {
        const step_part *sequence = in->parts[absorbed + i];
        end -= sequence->count;
        const expansion e = {
            .rows = {end, sequence->count},
            .prefix = sequence->cached,
            .prefix_slots = entry(in->prefix_slots.device, i),
            .q = iop_tensor_split(first_rows(p->m->buffers.q, sequence->count), 1, p->m->share.q_heads.count),
            .starts = mirror_entry(in->chunk_starts, i)};
        attend_expanded(p, layer, &e, rows_of(out, e.rows));
    }
    if (absorbed > 0) attend_absorbed(p, layer, absorbed, first_rows(out, end));
}
