#include "weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define MXFP4_GROUP 32
#define LATENT_EXPANSION "self_attn.kv_b_proj"

static iop_tensor load_norm(const loader *l, const char *module, int64_t size) {
    return load_vector(l, module, ".weight", size);
}

static projection load_linear(const loader *l, const char *module, int64_t rows, int64_t columns, bool has_bias) {
    return load_projection(l, &(projection_part){module, rows}, 1, columns, has_bias);
}

static void load_attention(const loader *l, const layer_config *layer, bool owns_cache, attention_weights *w) {
    const model_config *config = &l->source->config;
    const int64_t q_width = config->q_heads * layer->head_size, kv_width = layer->kv_heads * layer->head_size;
    const projection_part qkv[] = {
        {"self_attn.q_proj", q_width}, {"self_attn.k_proj", kv_width}, {"self_attn.v_proj", kv_width}};
    w->qkv = load_projection(l, qkv, !owns_cache ? 1 : layer->tied_kv ? 2 : 3, config->hidden, config->qkv_bias);
    if (config->qk_norm) w->q_norm = load_norm(l, "self_attn.q_norm", layer->head_size);
    if (config->qk_norm && owns_cache) w->k_norm = load_norm(l, "self_attn.k_norm", layer->head_size);
    if (config->sinks) w->sinks = load_vector(l, "self_attn.sinks", "", config->q_heads);
    if (owns_cache) return;
    /* Published checkpoints keep the keys' and values' weights of layers that never use them. */
    checkpoint_skip(l->source, full_name(l, "self_attn.k_", "").text);
    checkpoint_skip(l->source, full_name(l, "self_attn.v_", "").text);
}

/* A stack of the same `count` rows of every head. `each` has room for the heads. */
static projection pack_heads(const loader *l, iop_tensor values, int64_t first, int64_t count, bool transposed,
                             stored_matrix *each) {
    const int64_t heads = l->source->config.q_heads, rows = values.shape[0] / heads;
    for (int64_t h = 0; h < heads; h++)
        each[h] =
            (stored_matrix){.weight = iop_tensor_slice(values, 0, h * rows + first, count), .transposed = transposed};
    const loader exact = keeping_floats(l);
    return pack_matrices(&exact, LATENT_EXPANSION, each, heads, heads);
}

/* Each head has its w_uk and then its w_uv. They are used as floats. */
static void load_latent_expansion(const loader *l, latent_weights *w) {
    const latent_config *c = &l->source->config.latent;
    const int64_t heads = l->source->config.q_heads, rows = c->plain_size + c->value_size;
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    const iop_tensor values = matrix_values(l, take_matrix(l, LATENT_EXPANSION, heads * rows, c->rank), &scratch);
    stored_matrix *each = arena_host(&scratch, (size_t)heads, sizeof *each);
    if (each) {
        w->w_uk_t = pack_heads(l, values, 0, c->plain_size, true, each);
        if (l->options.expands) w->w_uk = pack_heads(l, values, 0, c->plain_size, false, each);
        w->w_uv = pack_heads(l, values, c->plain_size, c->value_size, false, each);
    }
    arena_release(&scratch);
}

static void load_latent_attention(const loader *l, latent_weights *w) {
    const model_config *config = &l->source->config;
    const latent_config *c = &config->latent;
    const int64_t q_width = config->q_heads * (c->plain_size + c->rotary_size);
    const projection_part down[] = {{"self_attn.q_a_proj", c->q_rank},
                                    {"self_attn.kv_a_proj_with_mqa", c->rank + c->rotary_size}};
    if (c->q_rank) {
        w->down = load_projection(l, down, 2, config->hidden, false);
        w->q_norm = load_norm(l, "self_attn.q_a_layernorm", c->q_rank);
        w->up = load_linear(l, "self_attn.q_b_proj", q_width, c->q_rank, false);
    } else {
        w->down = load_projection(l, &down[1], 1, config->hidden, false);
        w->up = load_linear(l, "self_attn.q_proj", q_width, config->hidden, false);
    }
    w->kv_norm = load_norm(l, "self_attn.kv_a_layernorm", c->rank);
    w->largest_latent = sqrtf((float)c->rank) * largest_magnitude(l, "self_attn.kv_a_layernorm.weight", c->rank);
    load_latent_expansion(l, w);
}

/* Experts that are stored one by one; `names` are the matrices that each joins. */
static projection load_separate_experts(const loader *l, const char *const *names, int64_t count, int64_t rows,
                                        int64_t columns) {
    const int64_t experts = l->source->config.experts.count;
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    stored_matrix *matrices = arena_host(&scratch, (size_t)(experts * count), sizeof *matrices);
    for (int64_t i = 0; matrices && i < experts * count && !failed(scratch.why); i++) {
        char module[64];
        snprintf(module, sizeof module, "mlp.experts.%" PRId64 ".%s", i / count, names[i % count]);
        matrices[i] = take_matrix(l, module, rows, columns);
    }
    const projection packed = pack_matrices(l, "mlp.experts", matrices, experts * count, experts);
    arena_release(&scratch);
    return packed;
}

/* Entry `index` of a dense tensor's first axis, with the axes behind the second joined. */
static iop_tensor matrix_at(iop_tensor stack, int64_t index) {
    if (!stack.data) return stack;
    return iop_tensor_2d(iop_tensor_slice(stack, 0, index, 1).data, stack.dtype, stack.shape[1], stack.strides[1]);
}

/* Experts that are stored as one tensor. */
static projection load_stacked_experts(const loader *l, const char *name, stored_matrix all) {
    const int64_t experts = l->source->config.experts.count;
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    stored_matrix *matrices = arena_host(&scratch, (size_t)experts, sizeof *matrices);
    for (int64_t i = 0; matrices && i < experts; i++)
        matrices[i] = (stored_matrix){matrix_at(all.weight, i), matrix_at(all.scale, i), all.transposed};
    const projection packed = pack_matrices(l, name, matrices, experts, experts);
    arena_release(&scratch);
    return packed;
}

static projection load_gemma_experts(const loader *l, const char *name, int64_t rows, int64_t columns) {
    const iop_tensor like = iop_tensor_3d(NULL, IOP_F32, l->source->config.experts.count, rows, columns);
    return load_stacked_experts(l, name, (stored_matrix){.weight = take(l, name, "", like)});
}

static projection load_gpt_oss_experts(const loader *l, const char *name, int64_t rows, int64_t columns) {
    const int64_t experts = l->source->config.experts.count, groups = (columns + MXFP4_GROUP - 1) / MXFP4_GROUP;
    stored_matrix all = {0};
    if (l->source->config.stored_format == IOP_FORMAT_MXFP4) {
        all.weight = take(l, name, "_blocks", iop_tensor_4d(NULL, IOP_U8, experts, rows, groups, MXFP4_GROUP / 2));
        all.scale = take(l, name, "_scales", iop_tensor_3d(NULL, IOP_U8, experts, rows, groups));
    } else {
        all.weight = take(l, name, "", iop_tensor_3d(NULL, IOP_F32, experts, columns, rows));
        all.transposed = true;
    }
    projection packed = load_stacked_experts(l, name, all);
    packed.bias = arena_upload(l->memory, take(l, name, "_bias", iop_tensor_2d(NULL, IOP_F32, experts, rows)));
    return packed;
}

static void load_experts(const loader *l, expert_weights *w) {
    static const char *const names[] = {"gate_proj", "up_proj", "down_proj"};
    const expert_config *c = &l->source->config.experts;
    const int64_t hidden = l->source->config.hidden;
    const loader exact = keeping_floats(l);
    switch (c->layout) {
    case EXPERTS_SEPARATE:
        w->router = load_linear(&exact, "mlp.gate", c->count, hidden, false);
        if (c->selection_bias) w->selection_bias = load_vector(l, "mlp.gate", ".e_score_correction_bias", c->count);
        w->gate_up = load_separate_experts(l, names, 2, c->inner, hidden);
        w->down = load_separate_experts(l, names + 2, 1, hidden, c->inner);
        break;
    case EXPERTS_GPT_OSS:
        w->router = load_linear(&exact, "mlp.router", c->count, hidden, true);
        w->gate_up = load_gpt_oss_experts(l, "mlp.experts.gate_up_proj", 2 * c->inner, hidden);
        w->down = load_gpt_oss_experts(l, "mlp.experts.down_proj", hidden, c->inner);
        break;
    case EXPERTS_GEMMA:
        w->router = load_linear(&exact, "router.proj", c->count, hidden, false);
        w->router_norm = load_vector(l, "router", ".scale", hidden);
        w->expert_scale = load_vector(l, "router", ".per_expert_scale", c->count);
        w->gate_up = load_gemma_experts(l, "experts.gate_up_proj", 2 * c->inner, hidden);
        w->down = load_gemma_experts(l, "experts.down_proj", hidden, c->inner);
        w->input_norm = load_norm(l, "pre_feedforward_layernorm_2", hidden);
        w->output_norm = load_norm(l, "post_feedforward_layernorm_2", hidden);
        w->dense_output_norm = load_norm(l, "post_feedforward_layernorm_1", hidden);
        break;
    }
}

static void load_mlp(const loader *l, const layer_config *layer, layer_weights *w) {
    const model_config *config = &l->source->config;
    const bool shared_experts = layer->has_experts && config->experts.layout == EXPERTS_SEPARATE;
    const projection_part gate_up[] = {
        {shared_experts ? "mlp.shared_experts.gate_proj" : "mlp.gate_proj", layer->inner},
        {shared_experts ? "mlp.shared_experts.up_proj" : "mlp.up_proj", layer->inner}};
    const char *down = shared_experts ? "mlp.shared_experts.down_proj" : "mlp.down_proj";
    w->gate_up = load_projection(l, gate_up, COUNT(gate_up), config->hidden, config->mlp_bias);
    w->down = load_linear(l, down, config->hidden, layer->inner, config->mlp_bias);
}

static void load_layer_norms(const loader *l, layer_weights *w) {
    const int64_t hidden = l->source->config.hidden;
    w->attention_norm = load_norm(l, "input_layernorm", hidden);
    if (!l->source->config.output_norms) {
        w->mlp_norm = load_norm(l, "post_attention_layernorm", hidden);
        return;
    }
    w->attention_output_norm = load_norm(l, "post_attention_layernorm", hidden);
    w->mlp_norm = load_norm(l, "pre_feedforward_layernorm", hidden);
    w->mlp_output_norm = load_norm(l, "post_feedforward_layernorm", hidden);
    w->scalar = load_scalar(l, "layer_scalar");
}

static void load_layer(const loader *l, int64_t index, layer_weights *w) {
    const model_config *config = &l->source->config;
    const layer_config *layer = &config->layers[index];
    load_layer_norms(l, w);
    if (config->latent.rank)
        load_latent_attention(l, &w->latent);
    else
        load_attention(l, layer, layer->cache_owner == index, &w->attention);
    const int64_t value_size = config->latent.rank ? config->latent.value_size : layer->head_size;
    w->output = load_linear(l, "self_attn.o_proj", config->hidden, config->q_heads * value_size, config->output_bias);
    if (layer->inner) load_mlp(l, layer, w);
    if (layer->has_experts) load_experts(l, &w->experts);
    if (!config->per_layer_size) return;
    w->per_layer.gate = load_linear(l, "per_layer_input_gate", config->per_layer_size, config->hidden, false);
    w->per_layer.output = load_linear(l, "per_layer_projection", config->hidden, config->per_layer_size, false);
    w->per_layer.output_norm = load_norm(l, "post_per_layer_input_norm", config->hidden);
}

/* Tied embeddings are held once: iop_gather_rows reads the packed head. A head that was saved anyway counts. */
static void load_embeddings(const loader *l, model_weights *weights) {
    const model_config *config = &l->source->config;
    if (config->tied_embeddings && !checkpoint_has(l->source, "lm_head.weight")) {
        weights->head = load_linear(l, "embed_tokens", config->vocabulary, config->hidden, false);
        weights->embedding = weights->head.weight;
    } else {
        loader outermost = *l;
        outermost.prefix[0] = '\0';
        weights->head = load_linear(&outermost, "lm_head", config->vocabulary, config->hidden, false);
        weights->embedding = load_table(l, "embed_tokens", config->vocabulary, config->hidden);
    }
    if (!config->per_layer_size) return;
    const int64_t width = config->layer_count * config->per_layer_size;
    weights->per_layer_embedding = load_table(l, "embed_tokens_per_layer", config->per_layer_vocabulary, width);
    weights->per_layer_projection = load_linear(l, "per_layer_model_projection", width, config->hidden, false);
    weights->per_layer_norm = load_norm(l, "per_layer_projection_norm", config->per_layer_size);
}

bool weights_load(model_weights *weights, checkpoint *source, load_options options, arena *memory) {
    const model_config *config = &source->config;
    const bool multimodal = checkpoint_has(source, "model.language_model.embed_tokens.weight");
    const char *root = multimodal ? "model.language_model." : "model.";
    loader l = {source, memory, options, ""};
    snprintf(l.prefix, sizeof l.prefix, "%s", root);
    const loader outside_layers = keeping_floats(&l);
    load_embeddings(&outside_layers, weights);
    weights->final_norm = load_norm(&outside_layers, "norm", config->hidden);
    weights->layers = arena_host(memory, (size_t)config->layer_count, sizeof *weights->layers);
    for (int64_t i = 0; i < config->layer_count + config->draft_layers && !failed(memory->why); i++) {
        snprintf(l.prefix, sizeof l.prefix, "%slayers.%" PRId64 ".", root, i);
        if (i < config->layer_count)
            load_layer(&l, i, &weights->layers[i]);
        else
            checkpoint_skip(source, l.prefix);
    }
    return !failed(memory->why) &&
           checkpoint_check_all_taken(source, full_name(&outside_layers, "layers.", "").text, memory->why) &&
           checkpoint_check_all_taken(source, "lm_head.", memory->why);
}
