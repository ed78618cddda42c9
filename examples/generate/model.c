#include <math.h>

#include "buffers.h"
#include "pass.h"

static const iop_tensor absent;

/* Adds the previous block's result to the residual stream, and normalises the sum. */
static void add_and_normalize(const pass *p, iop_tensor weight) {
    RUN(p->m, rms_norm, .x = p->delta, .residual = p->residual, .weight = weight, .out = p->normed,
        .eps = p->m->config->norm_eps);
}

static void attend_heads(const pass *p, int64_t index, iop_tensor out) {
    const model_config *config = p->m->config;
    const layer_config *layer = &config->layers[index];
    const attention_weights *w = &p->m->weights.layers[index].attention;
    const layer_state *own = &p->m->layers[index], *cache = &p->m->layers[layer->cache_owner];
    const iop_tensor qkv = cut(p, p->m->buffers.qkv, w->qkv.weight.shape[0]);
    const iop_tensor q =
        iop_tensor_split(cut(p, p->m->buffers.q, config->q_heads * layer->head_size), 1, config->q_heads);
    const bool writes = own == cache;

    project(p, p->normed, &w->qkv, qkv);
    RUN(p->m, norm_rope_cache, .qkv = qkv, .q_norm = w->q_norm, .k_norm = w->k_norm, .positions = p->in.positions,
        .cos_sin_table = own->rope.cos_sin_table, .slots = writes ? p->in.slots : absent, .k_cache = own->keys,
        .v_cache = own->values, .q = q, .q_heads = config->q_heads, .eps = config->norm_eps, .tied_kv = layer->tied_kv,
        .normalize_v = writes && config->v_norm);
    RUN(p->m, attention, .q = q, .q_starts = p->in.q_starts, .k_cache = cache->keys, .v_cache = cache->values,
        .block_table = p->in.block_table, .kv_lens = p->in.kv_lens, .sinks = w->sinks,
        .host_q_starts = p->host->q_starts, .host_kv_lens = p->host->kv_lens, .out = out,
        .sliding_window = layer->window, .scale = config->attention_scale, .causal = 1);
}

static void attend(const pass *p, int64_t layer) {
    const projection *output = &p->m->weights.layers[layer].output;
    const iop_tensor attended = cut(p, p->m->buffers.attended, output->weight.shape[1]);
    const iop_tensor heads = iop_tensor_split(attended, 1, p->m->config->q_heads);
    (p->m->config->latent.rank ? attend_latent : attend_heads)(p, layer, heads);
    project(p, attended, output, p->delta);
}

/* Each layer's own embedding of a token is half looked up, and half projected from the token's main embedding. */
static void embed_per_layer(const pass *p) {
    const model_config *c = p->m->config;
    const model_weights *w = &p->m->weights;
    const iop_tensor looked_up = first_rows(p->m->buffers.per_layer_tokens, p->tokens);
    const iop_tensor all = first_rows(p->m->buffers.per_layer, p->tokens);
    const iop_tensor by_layer = iop_tensor_split(all, 1, c->layer_count);
    RUN(p->m, gather_rows, .table = w->per_layer_embedding, .ids = p->in.token_ids, .out = looked_up,
        .scale = iop_given_float(sqrt((double)c->per_layer_size)));
    project(p, p->residual, &w->per_layer_projection, all);
    scale_sum(p, 1 / sqrt((double)c->hidden), all, absent, all);
    normalize(p, by_layer, w->per_layer_norm, by_layer);
    scale_sum(p, sqrt(0.5), all, looked_up, all);
}

/* A third block, in which the residual stream gates the layer's own embedding. */
static void mix_in_per_layer(const pass *p, int64_t layer) {
    const per_layer_weights *w = &p->m->weights.layers[layer].per_layer;
    const int64_t size = p->m->config->per_layer_size;
    const iop_tensor gate = first_rows(p->m->buffers.per_layer_gate, p->tokens);
    const iop_tensor embedding =
        iop_tensor_slice(first_rows(p->m->buffers.per_layer, p->tokens), 1, layer * size, size);
    scale_sum(p, 1, p->residual, p->delta, p->residual);
    project(p, p->residual, &w->gate, gate);
    RUN(p->m, gated_activation, .gate = gate, .up = embedding, .out = gate, .activation = p->m->config->activation);
    project(p, gate, &w->output, p->delta);
    normalize(p, p->delta, w->output_norm, p->delta);
}

/* Leaves in `normed` the residual stream, normalised with the weight of whatever follows. */
static void run_layer(const pass *p, int64_t layer, iop_tensor next_norm) {
    const model_config *config = p->m->config;
    const layer_weights *w = &p->m->weights.layers[layer];
    attend(p, layer);
    if (config->output_norms) normalize(p, p->delta, w->attention_output_norm, p->delta);
    add_and_normalize(p, w->mlp_norm);
    feed_forward(p, layer);
    if (!config->output_norms) {
        add_and_normalize(p, next_norm);
        return;
    }
    normalize(p, p->delta, w->mlp_output_norm, p->delta);
    if (config->per_layer_size) mix_in_per_layer(p, layer);
    scale_sum(p, w->scalar, p->residual, p->delta, p->residual);
    normalize(p, p->residual, next_norm, p->normed);
}

/* Returns the wanted rows' logits. */
static iop_tensor run_model(const pass *p) {
    const model_config *config = p->m->config;
    const model_weights *w = &p->m->weights;
    RUN(p->m, gather_rows, .table = w->embedding, .ids = p->in.token_ids, .out = p->residual,
        .scale = iop_given_float(config->embedding_scale));
    if (config->per_layer_size) embed_per_layer(p);
    normalize(p, p->residual, w->layers[0].attention_norm, p->normed);
    for (int64_t i = 0; i < config->layer_count; i++)
        run_layer(p, i, i + 1 < config->layer_count ? w->layers[i + 1].attention_norm : w->final_norm);

    const iop_tensor wanted = first_rows(p->m->buffers.wanted, p->in.logit_rows.shape[0]);
    const iop_tensor logits = first_rows(p->m->buffers.logits, p->in.logit_rows.shape[0]);
    RUN(p->m, gather_rows, .table = p->normed, .ids = p->in.logit_rows, .out = wanted);
    project(p, wanted, &w->head, logits);
    if (config->logit_softcap > 0) RUN(p->m, scale_add, .a = logits, .out = logits, .softcap = config->logit_softcap);
    return logits;
}

static pass start_pass(model *m, const step *host, step in) {
    const int64_t tokens = in.token_ids.shape[0];
    return (pass){.m = m,
                  .host = host,
                  .in = in,
                  .tokens = tokens,
                  .residual = first_rows(m->buffers.residual, tokens),
                  .delta = first_rows(m->buffers.delta, tokens),
                  .normed = first_rows(m->buffers.normed, tokens)};
}

bool model_forward(model *m, const step *host, float *logits) {
    const step *room = &m->inputs;
    pass p = start_pass(m, host,
                        (step){.token_ids = send_rows(m, room->token_ids, host->token_ids),
                               .positions = send_rows(m, room->positions, host->positions),
                               .slots = send_rows(m, room->slots, host->slots),
                               .q_starts = send_rows(m, room->q_starts, host->q_starts),
                               .kv_lens = send_rows(m, room->kv_lens, host->kv_lens),
                               .block_table = send_rows(m, room->block_table, host->block_table),
                               .logit_rows = send_rows(m, room->logit_rows, host->logit_rows)});
    p.expands = may_expand(m, p.tokens) && host->kv_lens.shape[0] == 1 && !failed(m->memory->why);
    if (p.expands) {
        p.prefix = *(const int32_t *)host->kv_lens.data - p.tokens;
        send_prefix(&p);
    }
    const iop_tensor found = run_model(&p);
    arena_copy(m->memory, logits, found.data, tensor_bytes(&found), IOP_COPY_TO_HOST);
    return succeeded(m->memory->why, iop_stream_synchronize(m->memory->ctx, NULL)) && !failed(m->memory->why);
}

/* A workspace that suffices for the largest step suffices for all. The queries also find what the backend lacks. */
static void allocate_workspace(model *m) {
    const step no_host_copies = {0};
    pass largest = start_pass(m, &no_host_copies, m->inputs);
    m->sizing = true;
    run_model(&largest);
    if (may_expand(m, largest.tokens)) {
        largest.expands = true;
        largest.prefix = 2 * largest.tokens; /* two chunks meet every kind of call */
        largest.in.q_starts = first_rows(largest.in.q_starts, 2);
        run_model(&largest);
    }
    m->sizing = false;
    m->exec = arena_workspace(m->memory, m->exec.workspace_size);
}

bool model_create(model *m, checkpoint *source, const model_limits *limits, model_options options, arena *memory) {
    *m = (model){.memory = memory, .config = &source->config, .options = options};
    if (!weights_load(&m->weights, source, options.load, memory)) return false;
    if (!create_rope_tables(m, limits))
        return memory->why->status != IOP_ERR_NO_MEMORY && problem_locate(memory->why, source->config_path);
    if (allocate_buffers(m, limits)) allocate_workspace(m);
    return !failed(memory->why);
}
