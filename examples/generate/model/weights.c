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
    return load_projection(l, &(projection_part){module, rows, whole(rows)}, 1, columns, has_bias);
}

/* A module with `size` rows for each of `count` heads or layers, of which some are kept. */
static projection_part groups_of(const char *module, int64_t count, int64_t size, range kept) {
    return (projection_part){module, count * size, scaled(kept, size)};
}

static projection load_part(const loader *l, projection_part part, int64_t columns) {
    return load_projection(l, &part, 1, columns, false);
}

/* Over a sharded cache every rank attends with all heads, and a sink must count once. */
static iop_tensor load_sinks(const loader *l) {
    const int64_t heads = l->source->config.q_heads;
    const iop_tensor sinks = load_rows(l, "self_attn.sinks", "", iop_tensor_1d(NULL, IOP_F32, heads),
                                       l->share->shards > 1 ? whole(heads) : l->share->q_heads);
    return l->share->shard == 0 ? sinks : (iop_tensor){0};
}

static void load_attention(const loader *l, const layer_config *layer, bool owns_cache, attention_weights *w) {
    const model_config *config = &l->source->config;
    const range kv_heads = kv_heads_of(l->share, config, layer);
    const projection_part qkv[] = {groups_of("self_attn.q_proj", config->q_heads, layer->head_size, l->share->q_heads),
                                   groups_of("self_attn.k_proj", layer->kv_heads, layer->head_size, kv_heads),
                                   groups_of("self_attn.v_proj", layer->kv_heads, layer->head_size, kv_heads)};
    w->qkv = load_projection(l, qkv, !owns_cache ? 1 : layer->tied_kv ? 2 : 3, config->hidden, config->qkv_bias);
    if (config->qk_norm) w->q_norm = load_norm(l, "self_attn.q_norm", layer->head_size);
    if (config->qk_norm && owns_cache) w->k_norm = load_norm(l, "self_attn.k_norm", layer->head_size);
    if (config->sinks) w->sinks = load_sinks(l);
    if (owns_cache) return;
    /* Published checkpoints keep the keys' and values' weights of layers that never use them. */
    checkpoint_skip(l->source, full_name(l, "self_attn.k_", "").text);
    checkpoint_skip(l->source, full_name(l, "self_attn.v_", "").text);
}

/* A stack of the same `count` rows of every head. `each` has room for the heads. */
static projection pack_heads(const loader *l, iop_tensor values, int64_t first, int64_t count, bool transposed,
                             stored_matrix *each) {
    const int64_t heads = l->share->q_heads.count, rows = values.shape[0] / heads;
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
    const stored_matrix all = take_matrix(l, LATENT_EXPANSION, heads * rows, c->rank);
    const iop_tensor values = matrix_values(l, slice_matrix(l, all, 0, scaled(l->share->q_heads, rows)), &scratch);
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
    const int64_t kv_rows = c->rank + c->rotary_size;
    const projection_part down[] = {{"self_attn.q_a_proj", c->q_rank, whole(c->q_rank)},
                                    {"self_attn.kv_a_proj_with_mqa", kv_rows, whole(kv_rows)}};
    const projection_part up = groups_of(c->q_rank ? "self_attn.q_b_proj" : "self_attn.q_proj", config->q_heads,
                                         c->plain_size + c->rotary_size, l->share->q_heads);
    if (c->q_rank) {
        w->down = load_projection(l, down, 2, config->hidden, false);
        w->q_norm = load_norm(l, "self_attn.q_a_layernorm", c->q_rank);
        w->up = load_part(l, up, c->q_rank);
    } else {
        w->down = load_part(l, down[1], config->hidden);
        w->up = load_part(l, up, config->hidden);
    }
    w->kv_norm = load_norm(l, "self_attn.kv_a_layernorm", c->rank);
    w->largest_latent = sqrtf((float)c->rank) * largest_magnitude(l, "self_attn.kv_a_layernorm.weight", c->rank);
    load_latent_expansion(l, w);
}

/* Experts that are stored one by one; `names` are the matrices that each joins. */
static projection load_separate_experts(const loader *l, const char *const *names, int64_t count, int64_t rows,
                                        int64_t columns) {
    const int64_t experts = l->source->config.experts.count;
    const range kept = scaled(l->share->experts, count);
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    stored_matrix *matrices = arena_host(&scratch, (size_t)(experts * count), sizeof *matrices);
    for (int64_t i = 0; matrices && i < experts * count && !failed(scratch.why); i++) {
        char module[64];
        snprintf(module, sizeof module, "mlp.experts.%" PRId64 ".%s", i / count, names[i % count]);
        matrices[i] = take_matrix(l, module, rows, columns);
    }
    const projection packed =
        pack_matrices(l, "mlp.experts", matrices ? matrices + kept.first : NULL, kept.count, l->share->experts.count);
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
    const int64_t first = l->share->experts.first, experts = l->share->experts.count;
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    stored_matrix *matrices = arena_host(&scratch, (size_t)experts, sizeof *matrices);
    for (int64_t i = 0; matrices && i < experts; i++)
        matrices[i] = (stored_matrix){matrix_at(all.weight, first + i), matrix_at(all.scale, first + i),
                                      .transposed = all.transposed};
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
    packed.bias = load_rows(l, name, "_bias", iop_tensor_2d(NULL, IOP_F32, experts, rows), l->share->experts);
    return packed;
}

static iop_tensor map_experts(const loader *l) {
    const range own = l->share->experts;
    const iop_tensor map = arena_tensor(l->memory, iop_tensor_1d(NULL, IOP_I32, l->source->config.experts.count));
    for (int64_t i = 0; map.data && i < map.shape[0]; i++) /* several ranks run on the host */
        ((int32_t *)map.data)[i] = holds(own, i) ? (int32_t)(i - own.first) : -1;
    return map;
}

static void load_experts(const loader *l, expert_weights *w) {
    static const char *const names[] = {"gate_proj", "up_proj", "down_proj"};
    const expert_config *c = &l->source->config.experts;
    const int64_t hidden = l->source->config.hidden;
    const loader exact = keeping_floats(l);
    if (l->share->parts > 1) w->map = map_experts(l);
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
    const range kept = inner_of(l->share, layer);
    const projection_part gate_up[] = {
        {shared_experts ? "mlp.shared_experts.gate_proj" : "mlp.gate_proj", layer->inner, kept},
        {shared_experts ? "mlp.shared_experts.up_proj" : "mlp.up_proj", layer->inner, kept}};
    const char *down = shared_experts ? "mlp.shared_experts.down_proj" : "mlp.down_proj";
    w->gate_up = load_projection(l, gate_up, COUNT(gate_up), config->hidden, config->mlp_bias);
    w->down = load_columns(l, down, config->hidden, layer->inner, kept, config->mlp_bias);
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
    w->output = load_columns(l, "self_attn.o_proj", config->hidden, config->q_heads * value_size,
                             scaled(l->share->q_heads, value_size), config->output_bias);
    if (layer->inner) load_mlp(l, layer, w);
    if (layer->has_experts) load_experts(l, &w->experts);
    if (!config->per_layer_size) return;
    w->per_layer.gate = load_linear(l, "per_layer_input_gate", config->per_layer_size, config->hidden, false);
    w->per_layer.output = load_linear(l, "per_layer_projection", config->hidden, config->per_layer_size, false);
    w->per_layer.output_norm = load_norm(l, "post_per_layer_input_norm", config->hidden);
}

static void load_per_layer_embeddings(const loader *l, model_weights *weights) {
    const model_config *config = &l->source->config;
    const projection_part own =
        groups_of("per_layer_model_projection", config->layer_count, config->per_layer_size, l->share->layers);
    const iop_tensor table = load_table(l, "embed_tokens_per_layer", config->per_layer_vocabulary, own.rows);
    weights->per_layer_embedding = iop_tensor_slice(table, 1, own.kept.first, own.kept.count);
    weights->per_layer_projection = load_part(l, own, config->hidden);
    weights->per_layer_norm = load_norm(l, "per_layer_projection_norm", config->per_layer_size);
}

/* Tied embeddings are held once: iop_gather_rows reads the packed head, if this rank has all of it and it keeps its
 * values. A head that was saved anyway counts. */
static void load_embeddings(const loader *l, model_weights *weights) {
    const model_config *config = &l->source->config;
    const bool tied = config->tied_embeddings && !checkpoint_has(l->source, "lm_head.weight");
    const projection_part head = {tied ? "embed_tokens" : "lm_head", config->vocabulary, l->share->vocabulary};
    loader of_head = l->options.quantizes_head ? *l : keeping_floats(l);
    if (!tied) of_head.prefix[0] = '\0';
    if (head.kept.count > 0)
        weights->head = load_part(&of_head, head, config->hidden);
    else
        checkpoint_skip(l->source, "lm_head.");
    /* Layers with embeddings of their own derive them from the main one, on every stage of a pipeline. */
    if (l->share->layers.first > 0 && !config->per_layer_size) return;
    weights->embedding = tied && head.kept.count == config->vocabulary && !l->options.quantizes_head
                             ? weights->head.weight
                             : load_table(l, "embed_tokens", config->vocabulary, config->hidden);
    const loader exact = keeping_floats(l);
    if (config->per_layer_size) load_per_layer_embeddings(&exact, weights);
}

bool weights_load(model_weights *weights, checkpoint *source, const model_share *share, load_options options,
                  arena *memory) {
    const model_config *config = &source->config;
    const bool multimodal = checkpoint_has(source, "model.language_model.embed_tokens.weight");
    const char *root = multimodal ? "model.language_model." : "model.";
    loader l = {source, share, memory, options, ""};
    snprintf(l.prefix, sizeof l.prefix, "%s", root);
    const loader outside_layers = l;
    load_embeddings(&outside_layers, weights);
    weights->final_norm = load_norm(&outside_layers, "norm", config->hidden);
    weights->layers = arena_host(memory, (size_t)config->layer_count, sizeof *weights->layers);
    for (int64_t i = 0; i < config->layer_count + config->draft_layers && !failed(memory->why); i++) {
        snprintf(l.prefix, sizeof l.prefix, "%slayers.%" PRId64 ".", root, i);
        if (holds(share->layers, i))
            load_layer(&l, i, &weights->layers[i]);
        else
            checkpoint_skip(source, l.prefix);
    }
    return !failed(memory->why) &&
           checkpoint_check_all_taken(source, full_name(&outside_layers, "layers.", "").text, memory->why) &&
           checkpoint_check_all_taken(source, "lm_head.", memory->why);
}
