#include "buffers.h"

static int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static const char *layer_type(const layer_config *layer) {
    return layer->window ? "sliding_attention" : "full_attention";
}

static bool rotate_alike(const model_config *c, const layer_config *a, const layer_config *b) {
    return a->head_size == b->head_size && (!c->rope_per_layer_type || a->window == b->window);
}

bool create_rope_tables(model *m, const model_limits *limits) {
    const model_config *c = m->config;
    m->layers = arena_host(m->memory, (size_t)c->layer_count, sizeof *m->layers);
    for (int64_t i = 0; m->layers && i < c->layer_count; i++) {
        int64_t first = 0;
        while (!rotate_alike(c, &c->layers[first], &c->layers[i]))
            first++;
        const iop_rope_config rope = {.json = c->json,
                                      .json_size = c->json_size,
                                      .layer_type = c->rope_per_layer_type ? layer_type(&c->layers[i]) : NULL,
                                      .head_size = c->layers[i].head_size,
                                      .max_positions = limits->positions};
        m->layers[i].rope = first < i ? m->layers[first].rope : arena_rope_table(m->memory, rope);
    }
    return !failed(m->memory->why);
}

static iop_tensor new_rows(const model *m, int32_t dtype, int64_t rows, int64_t width) {
    return arena_tensor(m->memory, iop_tensor_2d(NULL, dtype, rows, width));
}

static iop_tensor new_heads(const model *m, int64_t rows, int64_t head_size) {
    return arena_tensor(m->memory, iop_tensor_3d(NULL, m->options.load.dtype, rows, m->config->q_heads, head_size));
}

static iop_tensor new_indices(const model *m, int64_t count) {
    return arena_tensor(m->memory, iop_tensor_1d(NULL, IOP_I32, count));
}

static void allocate_inputs(model *m, const model_limits *limits) {
    m->inputs = (step){.token_ids = new_indices(m, limits->tokens),
                       .positions = new_indices(m, limits->tokens),
                       .slots = new_indices(m, limits->tokens),
                       .q_starts = new_indices(m, limits->sequences + 1),
                       .kv_lens = new_indices(m, limits->sequences),
                       .block_table = new_rows(m, IOP_I32, limits->sequences, blocks_for(limits->positions)),
                       .logit_rows = new_indices(m, limits->logit_rows)};
}

static void allocate_activations(model *m, const model_limits *limits) {
    const model_config *c = m->config;
    const int64_t tokens = limits->tokens, per_layer = c->layer_count * c->per_layer_size;
    const int32_t dtype = m->options.load.dtype;
    int64_t qkv = 0, attended = 0, inner = 0;
    for (int64_t i = 0; i < c->layer_count; i++) {
        qkv = larger(qkv, m->weights.layers[i].attention.qkv.weight.shape[0]);
        attended = larger(attended, m->weights.layers[i].output.weight.shape[1]);
        inner = larger(inner, c->layers[i].inner);
    }
    const int64_t q = c->latent.rank ? c->q_heads * (c->latent.plain_size + c->latent.rotary_size) : attended;
    m->buffers = (activations){.residual = new_rows(m, dtype, tokens, c->hidden),
                               .delta = new_rows(m, dtype, tokens, c->hidden),
                               .normed = new_rows(m, dtype, tokens, c->hidden),
                               .qkv = new_rows(m, dtype, tokens, qkv),
                               .q = new_rows(m, dtype, tokens, q),
                               .attended = new_rows(m, dtype, tokens, attended),
                               .gate_up = new_rows(m, dtype, tokens, 2 * inner),
                               .inner = new_rows(m, dtype, tokens, inner),
                               .expert_ids = new_rows(m, IOP_I32, tokens, c->experts.top_k),
                               .expert_weights = new_rows(m, IOP_F32, tokens, c->experts.top_k),
                               .routed = new_rows(m, dtype, tokens, c->experts.layout == EXPERTS_GEMMA ? c->hidden : 0),
                               .per_layer = new_rows(m, dtype, tokens, per_layer),
                               .per_layer_tokens = new_rows(m, dtype, tokens, per_layer),
                               .per_layer_gate = new_rows(m, dtype, tokens, c->per_layer_size),
                               .wanted = new_rows(m, dtype, limits->logit_rows, c->hidden),
                               .logits = new_rows(m, IOP_F32, limits->logit_rows, c->vocabulary)};
}

static void allocate_latent_buffers(model *m, const model_limits *limits) {
    const latent_config *c = &m->config->latent;
    const int64_t tokens = limits->tokens, heads = m->config->q_heads;
    latent_buffers *b = &m->latent;
    b->q_latent = new_heads(m, tokens, c->rank);
    b->q_rope = new_heads(m, tokens, c->rotary_size);
    b->attended_latent = new_heads(m, tokens, c->rank);
    if (!may_expand(m, tokens)) return;
    b->latent = new_rows(m, m->options.load.dtype, tokens, c->rank);
    b->k_rope = new_rows(m, m->options.load.dtype, tokens, c->rotary_size);
    b->keys = new_heads(m, tokens, c->plain_size + c->rotary_size);
    b->values = new_heads(m, tokens, c->value_size);
    b->outs = arena_tensor(m->memory, iop_tensor_4d(NULL, IOP_F32, 3, tokens, heads, c->value_size));
    b->lses = arena_tensor(m->memory, iop_tensor_3d(NULL, IOP_F32, 3, tokens, heads));
    const int64_t slots = larger(limits->positions, 2 * tokens); /* the workspace is sized on two chunks */
    b->prefix_slots = new_indices(m, slots);
    b->host_prefix_slots = arena_host(m->memory, (size_t)slots, sizeof *b->host_prefix_slots);
    b->chunk_starts = new_rows(m, IOP_I32, 2, 2);
}

static void allocate_cache(model *m, int64_t index, int64_t blocks) {
    const latent_config *latent = &m->config->latent;
    const layer_config *layer = &m->config->layers[index];
    const int32_t dtype = m->options.load.dtype;
    iop_tensor keys = iop_tensor_4d(NULL, dtype, blocks, CACHE_BLOCK_SIZE, layer->kv_heads, layer->head_size);
    iop_tensor values = keys;
    if (latent->rank) {
        keys = iop_tensor_3d(NULL, dtype, blocks, CACHE_BLOCK_SIZE, latent->rotary_size);
        values = iop_tensor_3d(NULL, dtype, blocks, CACHE_BLOCK_SIZE, latent->rank);
    }
    m->layers[index].keys = arena_tensor(m->memory, keys);
    m->layers[index].values = arena_tensor(m->memory, values);
}

bool allocate_buffers(model *m, const model_limits *limits) {
    allocate_inputs(m, limits);
    allocate_activations(m, limits);
    if (m->config->latent.rank) allocate_latent_buffers(m, limits);
    for (int64_t i = 0; i < m->config->layer_count; i++) {
        if (m->config->layers[i].cache_owner == i) allocate_cache(m, i, limits->cache_blocks);
    }
    return !failed(m->memory->why);
}
