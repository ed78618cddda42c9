#include "buffers.h"

#include "parallel/exchange.h"

static const char *layer_type(const layer_config *layer) {
    return layer->window ? "sliding_attention" : "full_attention";
}

static bool rotate_alike(const model_config *c, const layer_config *a, const layer_config *b) {
    return a->head_size == b->head_size && (!c->rope_per_layer_type || a->window == b->window);
}

bool create_rope_tables(model *m) {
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
                                      .max_positions = m->limits.positions};
        m->layers[i].rope = first < i ? m->layers[first].rope : arena_rope_table(m->memory, rope);
    }
    return !failed(m->memory->why);
}

static iop_tensor new_rows(const model *m, int32_t dtype, int64_t rows, int64_t width) {
    return arena_tensor(m->memory, iop_tensor_2d(NULL, dtype, rows, width));
}

static iop_tensor new_heads(const model *m, int64_t rows, int64_t head_size) {
    return arena_tensor(m->memory, iop_tensor_3d(NULL, m->options.load.dtype, rows, m->share.q_heads.count, head_size));
}

mirror new_mirror(const model *m, iop_tensor like) {
    mirror made = {like, arena_tensor(m->memory, like)};
    const bool on_host = made.device.device_kind == IOP_DEVICE_HOST;
    made.host.data = on_host ? made.device.data : arena_host(m->memory, tensor_bytes(&like), 1);
    return made;
}

static void allocate_activations(model *m) {
    const model_limits *limits = &m->limits;
    const model_config *c = m->config;
    const int64_t tokens = limits->tokens, per_layer = m->share.layers.count * c->per_layer_size;
    const int32_t dtype = m->options.load.dtype;
    int64_t qkv = 0, attended = 0, inner = 0;
    for (int64_t i = 0; i < c->layer_count; i++) {
        qkv = larger(qkv, m->weights.layers[i].attention.qkv.weight.shape[0]);
        attended = larger(attended, m->weights.layers[i].output.weight.shape[1]);
        inner = larger(inner, m->weights.layers[i].down.weight.shape[1]);
    }
    const int64_t q =
        c->latent.rank ? m->share.q_heads.count * (c->latent.plain_size + c->latent.rotary_size) : attended;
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
                               .media = new_rows(m, IOP_F32, limits->media ? tokens : 0, c->hidden),
                               .wanted = new_rows(m, dtype, limits->logit_rows, c->hidden)};
    m->logits = new_mirror(m, iop_tensor_2d(NULL, IOP_F32, limits->logit_rows, c->vocabulary));
    m->hidden_states = new_mirror(m, iop_tensor_2d(NULL, IOP_F32, tokens, m->options.tap_count * c->hidden));
}

static void allocate_latent_buffers(model *m) {
    const latent_config *c = &m->config->latent;
    const int64_t tokens = m->limits.tokens, heads = m->share.q_heads.count;
    latent_buffers *b = &m->latent;
    b->q_latent = new_heads(m, tokens, c->rank);
    b->q_rope = new_heads(m, tokens, c->rotary_size);
    b->attended_latent = new_heads(m, tokens, c->rank);
    if (most_expanded(m) == 0) return;
    b->latent = new_rows(m, m->options.load.dtype, tokens, c->rank);
    b->k_rope = new_rows(m, m->options.load.dtype, tokens, c->rotary_size);
    b->keys = new_heads(m, tokens, c->plain_size + c->rotary_size);
    b->values = new_heads(m, tokens, c->value_size);
    b->outs = arena_tensor(m->memory, iop_tensor_4d(NULL, IOP_F32, 3, tokens, heads, c->value_size));
    b->lses = arena_tensor(m->memory, iop_tensor_3d(NULL, IOP_F32, 3, tokens, heads));
}

bool allocate_buffers(model *m) {
    allocate_inputs(m);
    allocate_activations(m);
    if (m->config->latent.rank) allocate_latent_buffers(m);
    allocate_exchange_buffers(m);
    allocate_caches(m);
    return !failed(m->memory->why);
}
