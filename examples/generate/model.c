#include "model.h"

/* One step as the operators see it. */
typedef struct pass {
    model *m;
    const step *host;
    step in;       /* on the device */
    activations a; /* cut to this step's rows */
} pass;

/* Calls iop_OP with the given fields or, while the workspace is being sized, its query. */
#define RUN(m, op, ...)                                                                                                \
    do {                                                                                                               \
        const iop_##op##_args args = {.struct_size = sizeof args, __VA_ARGS__};                                        \
        iop_op_info info = {.struct_size = sizeof info};                                                               \
        iop_context *ctx = (m)->memory->ctx;                                                                           \
        if (failed((m)->memory->why)) break;                                                                           \
        succeeded((m)->memory->why,                                                                                    \
                  (m)->sizing ? iop_##op##_query(ctx, &args, NULL, &info) : iop_##op(ctx, &args, &(m)->exec));         \
        if (info.workspace_size > (m)->exec.workspace_size) (m)->exec.workspace_size = info.workspace_size;            \
    } while (0)

static void project(const pass *p, iop_tensor x, const projection *by, iop_tensor out) {
    RUN(p->m, linear, .x = x, .weight = by->weight, .bias = by->bias, .out = out, .out_dtype = out.dtype);
}

/* Adds the previous block's result to the residual stream, and normalises the sum. */
static void add_and_normalize(const pass *p, iop_tensor weight) {
    RUN(p->m, rms_norm, .x = p->a.delta, .residual = p->a.residual, .weight = weight, .out = p->a.normed,
        .eps = p->m->config->norm_eps);
}

static void attend(const pass *p, int64_t layer) {
    const model_config *config = p->m->config;
    const layer_weights *w = &p->m->weights.layers[layer];
    const layer_cache *cache = &p->m->caches[layer];
    const iop_tensor q = iop_tensor_split(p->a.q, 1, config->q_heads);

    project(p, p->a.normed, &w->qkv, p->a.qkv);
    RUN(p->m, norm_rope_cache, .qkv = p->a.qkv, .q_norm = w->q_norm, .k_norm = w->k_norm, .positions = p->in.positions,
        .cos_sin_table = p->m->rope.cos_sin_table, .slots = p->in.slots, .k_cache = cache->keys,
        .v_cache = cache->values, .q = q, .q_heads = config->q_heads, .eps = config->norm_eps);
    RUN(p->m, attention, .q = q, .q_starts = p->in.q_starts, .k_cache = cache->keys, .v_cache = cache->values,
        .block_table = p->in.block_table, .kv_lens = p->in.kv_lens, .host_q_starts = p->host->q_starts,
        .host_kv_lens = p->host->kv_lens, .out = iop_tensor_split(p->a.attended, 1, config->q_heads),
        .sliding_window = config->windows[layer], .causal = 1);
    project(p, p->a.attended, &w->output, p->a.delta);
}

static void feed_forward(const pass *p, const layer_weights *w) {
    const int64_t inner = p->m->config->inner;
    project(p, p->a.normed, &w->gate_up, p->a.gate_up);
    RUN(p->m, gated_activation, .gate = iop_tensor_slice(p->a.gate_up, 1, 0, inner),
        .up = iop_tensor_slice(p->a.gate_up, 1, inner, inner), .out = p->a.inner, .activation = IOP_ACTIVATION_SILU);
    project(p, p->a.inner, &w->down, p->a.delta);
}

static void run_layers(const pass *p) {
    const model_weights *w = &p->m->weights;
    const int64_t layers = p->m->config->layers;
    RUN(p->m, gather_rows, .table = w->embedding, .ids = p->in.token_ids, .out = p->a.residual);
    RUN(p->m, rms_norm, .x = p->a.residual, .weight = w->layers[0].attention_norm, .out = p->a.normed,
        .eps = p->m->config->norm_eps);
    for (int64_t i = 0; i < layers; i++) {
        attend(p, i);
        add_and_normalize(p, w->layers[i].mlp_norm);
        feed_forward(p, &w->layers[i]);
        add_and_normalize(p, i + 1 < layers ? w->layers[i + 1].attention_norm : w->final_norm);
    }
    RUN(p->m, gather_rows, .table = p->a.normed, .ids = p->in.logit_rows, .out = p->a.wanted);
    project(p, p->a.wanted, &w->head, p->a.logits);
}

static iop_tensor first_rows(iop_tensor tensor, int64_t count) {
    return iop_tensor_slice(tensor, 0, 0, count);
}

static activations cut_activations(const activations *all, int64_t tokens, int64_t wanted) {
    return (activations){.residual = first_rows(all->residual, tokens),
                         .delta = first_rows(all->delta, tokens),
                         .normed = first_rows(all->normed, tokens),
                         .qkv = first_rows(all->qkv, tokens),
                         .q = first_rows(all->q, tokens),
                         .attended = first_rows(all->attended, tokens),
                         .gate_up = first_rows(all->gate_up, tokens),
                         .inner = first_rows(all->inner, tokens),
                         .wanted = first_rows(all->wanted, wanted),
                         .logits = first_rows(all->logits, wanted)};
}

/* Queues a copy of `host` into the first rows of `room`. */
static iop_tensor send(const model *m, iop_tensor room, iop_tensor host) {
    const iop_tensor sent = first_rows(room, host.shape[0]);
    const size_t bytes = tensor_bytes(&host);
    if (sent.rank != host.rank || tensor_bytes(&sent) != bytes) {
        problem_record(m->memory->why, IOP_ERR_INVALID,
                       "a step's input has the shape %s, but the model has room for %s", describe_shape(&host).text,
                       describe_shape(&room).text);
    } else if (bytes > 0) {
        succeeded(m->memory->why,
                  iop_device_copy(m->memory->ctx, sent.data, host.data, bytes, IOP_COPY_TO_DEVICE, NULL));
    }
    return sent;
}

bool model_forward(model *m, const step *host, float *logits) {
    const step *room = &m->inputs;
    const pass p = {.m = m,
                    .host = host,
                    .in = {.token_ids = send(m, room->token_ids, host->token_ids),
                           .positions = send(m, room->positions, host->positions),
                           .slots = send(m, room->slots, host->slots),
                           .q_starts = send(m, room->q_starts, host->q_starts),
                           .kv_lens = send(m, room->kv_lens, host->kv_lens),
                           .block_table = send(m, room->block_table, host->block_table),
                           .logit_rows = send(m, room->logit_rows, host->logit_rows)},
                    .a = cut_activations(&m->buffers, host->token_ids.shape[0], host->logit_rows.shape[0])};
    run_layers(&p);
    arena_copy(m->memory, logits, p.a.logits.data, tensor_bytes(&p.a.logits), IOP_COPY_TO_HOST);
    return succeeded(m->memory->why, iop_stream_synchronize(m->memory->ctx, NULL)) && !failed(m->memory->why);
}

static iop_tensor new_rows(arena *memory, int32_t dtype, int64_t rows, int64_t width) {
    return arena_tensor(memory, iop_tensor_2d(NULL, dtype, rows, width));
}

static iop_tensor new_indices(arena *memory, int64_t count) {
    return arena_tensor(memory, iop_tensor_1d(NULL, IOP_I32, count));
}

static void allocate_buffers(model *m, const model_limits *limits) {
    arena *memory = m->memory;
    const model_config *c = m->config;
    const int64_t tokens = limits->tokens, q_width = c->q_heads * c->head_size;
    const int32_t dtype = limits->dtype;
    m->inputs = (step){.token_ids = new_indices(memory, tokens),
                       .positions = new_indices(memory, tokens),
                       .slots = new_indices(memory, tokens),
                       .q_starts = new_indices(memory, limits->sequences + 1),
                       .kv_lens = new_indices(memory, limits->sequences),
                       .block_table = new_rows(memory, IOP_I32, limits->sequences, blocks_for(limits->positions)),
                       .logit_rows = new_indices(memory, limits->logit_rows)};
    m->buffers = (activations){.residual = new_rows(memory, dtype, tokens, c->hidden),
                               .delta = new_rows(memory, dtype, tokens, c->hidden),
                               .normed = new_rows(memory, dtype, tokens, c->hidden),
                               .qkv = new_rows(memory, dtype, tokens, q_width + 2 * c->kv_heads * c->head_size),
                               .q = new_rows(memory, dtype, tokens, q_width),
                               .attended = new_rows(memory, dtype, tokens, q_width),
                               .gate_up = new_rows(memory, dtype, tokens, 2 * c->inner),
                               .inner = new_rows(memory, dtype, tokens, c->inner),
                               .wanted = new_rows(memory, dtype, limits->logit_rows, c->hidden),
                               .logits = new_rows(memory, IOP_F32, limits->logit_rows, c->vocabulary)};
}

static void allocate_caches(model *m, const model_limits *limits) {
    const model_config *c = m->config;
    const iop_tensor like =
        iop_tensor_4d(NULL, limits->dtype, limits->cache_blocks, CACHE_BLOCK_SIZE, c->kv_heads, c->head_size);
    m->caches = arena_host(m->memory, (size_t)c->layers, sizeof *m->caches);
    for (int64_t i = 0; m->caches && i < c->layers; i++) {
        m->caches[i] = (layer_cache){arena_tensor(m->memory, like), arena_tensor(m->memory, like)};
    }
}

/* A workspace that suffices for the largest step suffices for all. The queries also find what the backend lacks. */
static void allocate_workspace(model *m) {
    const step no_host_copies = {0};
    const pass largest = {m, &no_host_copies, m->inputs, m->buffers};
    m->sizing = true;
    run_layers(&largest);
    m->sizing = false;
    m->exec = arena_workspace(m->memory, m->exec.workspace_size);
}

bool model_create(model *m, checkpoint *source, const model_limits *limits, arena *memory) {
    const model_config *config = &source->config;
    *m = (model){.memory = memory, .config = config};
    if (!weights_load(&m->weights, source, memory)) return false;
    m->rope = arena_rope_table(memory, (iop_rope_config){.json = config->json,
                                                         .json_size = config->json_size,
                                                         .head_size = config->head_size,
                                                         .max_positions = limits->positions});
    if (failed(memory->why))
        return memory->why->status != IOP_ERR_NO_MEMORY && problem_locate(memory->why, source->config_path);
    allocate_buffers(m, limits);
    allocate_caches(m, limits);
    if (!failed(memory->why)) allocate_workspace(m);
    return !failed(memory->why);
}
