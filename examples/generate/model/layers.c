/* The calls of one step, in order. */
#include "buffers.h"
#include "parallel/exchange.h"

static const iop_tensor absent;

static void attend_heads(const pass *p, int64_t index, iop_tensor out) {
    const model_config *config = p->m->config;
    const layer_config *layer = &config->layers[index];
    const attention_weights *w = &p->m->weights.layers[index].attention;
    const layer_state *own = &p->m->layers[index], *cache = &p->m->layers[layer->cache_owner];
    const iop_tensor qkv = cut(p, p->m->buffers.qkv, w->qkv.weight.shape[0]);
    const model_share *share = &p->m->share;
    const int64_t heads = share->q_heads.count;
    const iop_tensor q = iop_tensor_split(cut(p, p->m->buffers.q, heads * layer->head_size), 1, heads);
    const attention_views views = view_attention(p, (queries){.main = q}, out);
    const int64_t *section = own->rope.mrope_section;
    const bool writes = own == cache;

    project(p, p->normed, &w->qkv, qkv);
    RUN(p->m, norm_rope_cache, .qkv = qkv, .q_norm = w->q_norm, .k_norm = w->k_norm, .positions = p->in.positions,
        .cos_sin_table = own->rope.cos_sin_table, .slots = writes ? p->in.slots[own->kind] : absent,
        .k_cache = own->keys.rows, .v_cache = own->values.rows, .k_scale = own->keys.scale,
        .v_scale = own->values.scale, .q = views.own.main, .q_heads = heads,
        .mrope_section = {section[0], section[1], section[2]}, .eps = config->norm_eps,
        .mrope_interleaved = own->rope.mrope_interleaved, .tied_kv = layer->tied_kv,
        .normalize_v = writes && config->v_norm);
    gather_queries(p, &views);
    /* Gemma 4 looks ahead within an image only in the layers that have a window. */
    RUN(p->m, attention, .q = views.all.main, .q_starts = p->in.q_starts, .k_cache = cache->keys.rows,
        .v_cache = cache->values.rows, .block_table = p->in.block_table[cache->kind], .kv_lens = p->in.kv_lens,
        .k_scale = cache->keys.scale, .v_scale = cache->values.scale,
        .last_visible = layer->window ? p->in.last_visible : absent, .draft_mask = p->in.draft_mask,
        .draft_lens = p->in.draft_lens, .sinks = w->sinks, .host_q_starts = p->in.host_q_starts,
        .host_kv_lens = p->in.host_kv_lens, .out = views.out, .lse = views.lse, .sliding_window = layer->window,
        .shard_count = share->shards, .shard_index = share->shard, .scale = config->attention_scale, .causal = 1,
        .out_dtype = views.out.dtype);
    merge_shards(p, &views);
}

static void attend(const pass *p, int64_t layer) {
    const projection *output = &p->m->weights.layers[layer].output;
    iop_tensor attended = cut(p, p->m->buffers.attended, output->weight.shape[1]);
    attended.strides[0] = attended.shape[1]; /* dense, as a collective needs it */
    const iop_tensor heads = iop_tensor_split(attended, 1, p->m->share.q_heads.count);
    (p->m->config->latent.rank ? attend_latent : attend_heads)(p, layer, heads);
    project(p, attended, output, p->delta);
}

/* A third block, in which the residual stream gates the layer's own embedding. */
static void mix_in_per_layer(const pass *p, int64_t layer) {
    const per_layer_weights *w = &p->m->weights.layers[layer].per_layer;
    const int64_t size = p->m->config->per_layer_size;
    const iop_tensor gate = first_rows(p->m->buffers.per_layer_gate, p->tokens);
    const iop_tensor embedding = iop_tensor_slice(p->per_layer, 1, (layer - p->m->share.layers.first) * size, size);
    scale_sum(p, 1, p->residual, p->delta, p->residual);
    project(p, p->residual, &w->gate, gate);
    RUN(p->m, gated_activation, .gate = gate, .up = embedding, .out = gate, .activation = p->m->config->activation);
    project(p, gate, &w->output, p->delta);
    normalize(p, p->delta, w->output_norm, p->delta);
}

/* Both halves of a layer leave in `normed` the residual stream, normalised with the weight of whatever follows. */
static void begin_layer(const pass *p, int64_t layer) {
    const model_config *config = p->m->config;
    const layer_weights *w = &p->m->weights.layers[layer];
    attend(p, layer);
    if (config->output_norms) {
        sum_parts(p, p->delta);
        normalize(p, p->delta, w->attention_output_norm, p->delta);
    }
    add_and_normalize(p, !config->output_norms, w->mlp_norm);
}

static void end_layer(const pass *p, int64_t layer, iop_tensor next_norm) {
    const model_config *config = p->m->config;
    const layer_weights *w = &p->m->weights.layers[layer];
    feed_forward(p, layer);
    if (!config->output_norms) {
        add_deepstack(p, layer);
        add_and_normalize(p, true, next_norm);
        return;
    }
    normalize(p, p->delta, w->mlp_output_norm, p->delta);
    if (config->per_layer_size) mix_in_per_layer(p, layer);
    scale_sum(p, w->scalar, p->residual, p->delta, p->residual);
    normalize(p, p->residual, next_norm, p->normed);
}

static pass_inputs cut_inputs(const model *m, const step_shape *shape, const row_inputs *rows, int64_t tokens) {
    const step_inputs *room = &m->inputs;
    const iop_tensor positions = iop_tensor_slice(rows->positions.device, 1, 0, tokens);
    pass_inputs in = {.positions = m->config->mrope ? positions : entry(positions, 0),
                      .q_starts = first_rows(rows->q_starts.device, shape->sequences + 1),
                      .kv_lens = first_rows(room->kv_lens.device, shape->sequences),
                      .host_q_starts = first_rows(rows->q_starts.host, shape->sequences + 1),
                      .host_kv_lens = first_rows(room->kv_lens.host, shape->sequences)};
    for (cache_kind kind = 0; kind < cache_kinds(m); kind++) {
        in.slots[kind] = first_rows(room->slots[kind].device, shape->tokens);
        in.block_table[kind] = first_rows(room->block_table[kind].device, shape->sequences);
    }
    if (shape->padded) in.token_mask = first_rows(room->token_mask.device, tokens);
    if (shape->media && m->config->two_way_images) in.last_visible = first_rows(rows->last_visible.device, tokens);
    if (shape->trees) {
        in.draft_mask = first_rows(rows->draft_mask.device, tokens);
        in.draft_lens = first_rows(room->draft_lens.device, shape->sequences);
    }
    return in;
}

/* From this layer on nothing is cached or tapped, so a row matters only for its own logits. */
static int64_t first_narrow_layer(const model *m) {
    int64_t first = m->config->layer_count;
    while (!m->options.plain_prefill && m->config->layers[first - 1].cache_owner < first - 1)
        first--;
    for (int64_t i = 0; i < m->options.tap_count; i++)
        first = larger(first, m->options.taps[i]);
    return first;
}

static iop_tensor gather_wanted(const pass *p, iop_tensor from, iop_tensor buffer) {
    const iop_tensor out = first_rows(buffer, p->shape.wanted);
    RUN(p->m, gather_rows, .table = from, .ids = first_rows(p->m->inputs.wanted_rows.device, p->shape.wanted),
        .out = out);
    return out;
}

/* Drops all rows but the wanted ones. Those are the last of their sequences, which is where attention takes queries to
 * be, so only q_starts changes. A gather cannot work in place, so the rows move to buffers that are idle.
 * Returns whether any row is left. */
static bool narrow(pass *p, bool layers_follow) {
    if (p->shape.wanted == 0 || p->shape.wanted == p->tokens) return p->shape.wanted > 0;
    const activations *b = &p->m->buffers;
    p->normed = gather_wanted(p, p->normed, b->wanted);
    p->tokens = p->shape.wanted;
    if (!layers_follow) return true;
    p->residual = gather_wanted(p, p->residual, b->delta);
    p->delta = first_rows(b->residual, p->tokens);
    if (p->m->config->per_layer_size) p->per_layer = gather_wanted(p, p->per_layer, b->per_layer_tokens);
    p->in = cut_inputs(p->m, &p->shape, &p->m->inputs.wanted, p->tokens);
    return true;
}

static void tap_hidden_states(const pass *p, int64_t layer) {
    const int64_t hidden = p->m->config->hidden;
    for (int64_t i = 0; i < p->m->options.tap_count; i++) {
        if (p->m->options.taps[i] != layer) continue;
        RUN(p->m, scale_add, .a = p->residual,
            .out = iop_tensor_slice(first_rows(p->m->hidden_states.device, p->tokens), 1, i * hidden, hidden),
            .out_dtype = IOP_F32);
    }
}

static void compute_logits(const pass *p) {
    const double softcap = p->m->config->logit_softcap;
    const iop_tensor logits = first_rows(p->m->logits.device, p->tokens);
    project_to_vocabulary(p, logits);
    if (softcap > 0) RUN(p->m, scale_add, .a = logits, .out = logits, .softcap = softcap);
}

void run_step(model *m, const step_shape *shape) {
    const model_weights *w = &m->weights;
    const int64_t layers = m->config->layer_count, first = m->share.layers.first, narrow_from = first_narrow_layer(m);
    pass p = {.m = m,
              .shape = *shape,
              .tokens = shape->tokens,
              .in = cut_inputs(m, shape, &m->inputs.all, shape->tokens),
              .residual = first_rows(m->buffers.residual, shape->tokens),
              .delta = first_rows(m->buffers.delta, shape->tokens),
              .normed = first_rows(m->buffers.normed, shape->tokens),
              .per_layer = first_rows(m->buffers.per_layer, shape->tokens)};
    if (w->embedding.dtype) embed(&p);
    if (first > 0) receive_from_earlier_stage(&p);
    normalize(&p, p.residual, w->layers[first].attention_norm, p.normed);
    for (int64_t i = first; i <= layers; i++) {
        /* Layers that share a cache stay together, so only the last stage narrows. */
        if (i == end_of(m->share.layers) && i < layers) {
            send_to_later_stage(&p);
            return;
        }
        tap_hidden_states(&p, i);
        if (i == narrow_from && !narrow(&p, i < layers)) return;
        if (i == layers) break;
        begin_layer(&p, i);
        /* The last MLP feeds only the logits. Media would be added to rows that have moved. */
        if (i + 1 == layers && !m->options.plain_prefill && !shape->media && !narrow(&p, true)) return;
        end_layer(&p, i, i + 1 < layers ? w->layers[i + 1].attention_norm : w->final_norm);
    }
    compute_logits(&p);
}
