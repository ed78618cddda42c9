#include "weights.h"

#include <inttypes.h>
#include <stdio.h>

#define MAX_PARTS 3
#define LAYERS_PREFIX "model.layers."

typedef struct loader {
    checkpoint *source;
    arena *memory;
    char prefix[48]; /* of the names of the tensors being loaded */
} loader;

/* One of the matrices that are joined into a projection. */
typedef struct part {
    const char *name;
    int64_t rows;
} part;

static iop_tensor take(const loader *l, const char *module, const char *member, iop_tensor like) {
    char name[128];
    snprintf(name, sizeof name, "%s%s.%s", l->prefix, module, member);
    return checkpoint_take(l->source, name, like, l->memory->why);
}

static iop_tensor take_vector(const loader *l, const char *module, const char *member, int64_t size) {
    return take(l, module, member, iop_tensor_1d(NULL, IOP_F32, size));
}

static iop_tensor take_matrix(const loader *l, const char *module, int64_t rows, int64_t columns) {
    return take(l, module, "weight", iop_tensor_2d(NULL, IOP_F32, rows, columns));
}

/* Most writers pad the header so that tensors are aligned, but the format does not ask for it. */
static bool is_aligned(iop_tensor tensor) {
    return !tensor.data || (uintptr_t)tensor.data % iop_dtype_size(tensor.dtype) == 0;
}

static iop_tensor load_norm(const loader *l, const char *module, int64_t size) {
    return arena_upload(l->memory, take_vector(l, module, "weight", size));
}

static iop_tensor load_bias(const loader *l, const part *parts, size_t count, int64_t rows) {
    const int32_t dtype = take_vector(l, parts[0].name, "bias", parts[0].rows).dtype;
    const iop_tensor joined = arena_tensor(l->memory, iop_tensor_1d(NULL, dtype, rows));
    char *next = joined.data;
    for (size_t i = 0; i < count; i++) {
        const iop_tensor bias = take_vector(l, parts[i].name, "bias", parts[i].rows);
        if (bias.dtype != dtype) {
            problem_record(l->memory->why, IOP_ERR_INVALID, "%s%s.bias is %s, expected %s like %s.bias", l->prefix,
                           parts[i].name, iop_dtype_name(bias.dtype), iop_dtype_name(dtype), parts[0].name);
        }
        if (!arena_copy(l->memory, next, bias.data, tensor_bytes(&bias), IOP_COPY_TO_DEVICE)) break;
        next += tensor_bytes(&bias);
    }
    return joined;
}

/* Joins the parts into one handle, so that one product serves them all. */
static projection load_projection(const loader *l, const part *parts, size_t count, int64_t columns, bool has_bias) {
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    iop_weight_part stored[MAX_PARTS];
    for (size_t i = 0; i < count; i++) {
        const iop_tensor matrix = take_matrix(l, parts[i].name, parts[i].rows, columns);
        stored[i] = (iop_weight_part){.struct_size = sizeof stored[i],
                                      .weight = is_aligned(matrix) ? matrix : arena_host_copy(&scratch, matrix)};
    }
    projection joined = {.weight =
                             arena_pack(l->memory, (iop_pack_args){.parts = stored, .part_count = (int64_t)count})};
    arena_release(&scratch);
    if (has_bias) joined.bias = load_bias(l, parts, count, joined.weight.shape[0]);
    return joined;
}

static void load_layer(const loader *l, layer_weights *layer) {
    const model_config *config = &l->source->config;
    const int64_t q_width = config->q_heads * config->head_size, kv_width = config->kv_heads * config->head_size;
    const part qkv[] = {{"self_attn.q_proj", q_width}, {"self_attn.k_proj", kv_width}, {"self_attn.v_proj", kv_width}};
    const part gate_up[] = {{"mlp.gate_proj", config->inner}, {"mlp.up_proj", config->inner}};
    const part output = {"self_attn.o_proj", config->hidden}, down = {"mlp.down_proj", config->hidden};

    layer->attention_norm = load_norm(l, "input_layernorm", config->hidden);
    layer->qkv = load_projection(l, qkv, COUNT(qkv), config->hidden, config->qkv_bias);
    if (config->qk_norm) {
        layer->q_norm = load_norm(l, "self_attn.q_norm", config->head_size);
        layer->k_norm = load_norm(l, "self_attn.k_norm", config->head_size);
    }
    layer->output = load_projection(l, &output, 1, q_width, config->output_bias);
    layer->mlp_norm = load_norm(l, "post_attention_layernorm", config->hidden);
    layer->gate_up = load_projection(l, gate_up, COUNT(gate_up), config->hidden, config->mlp_bias);
    layer->down = load_projection(l, &down, 1, config->inner, config->mlp_bias);
}

/* Tied embeddings are held once: iop_gather_rows reads the packed head. A head that was saved anyway counts. */
static void load_embeddings(const loader *l, model_weights *weights) {
    const model_config *config = &l->source->config;
    const bool tied = config->tied_embeddings && !checkpoint_has(l->source, "lm_head.weight");
    const part head = {tied ? "model.embed_tokens" : "lm_head", config->vocabulary};
    weights->head = load_projection(l, &head, 1, config->hidden, false);
    if (tied) {
        weights->embedding = weights->head.weight;
        return;
    }
    const iop_tensor table = take_matrix(l, "model.embed_tokens", config->vocabulary, config->hidden);
    const bool on_host = describe_context(l->memory->ctx).device_kind == IOP_DEVICE_HOST;
    weights->embedding = on_host && is_aligned(table) ? table : arena_upload(l->memory, table);
}

bool weights_load(model_weights *weights, checkpoint *source, arena *memory) {
    const model_config *config = &source->config;
    loader l = {source, memory, ""};
    load_embeddings(&l, weights);
    weights->final_norm = load_norm(&l, "model.norm", config->hidden);
    weights->layers = arena_host(memory, (size_t)config->layers, sizeof *weights->layers);
    for (int64_t i = 0; i < config->layers && !failed(memory->why); i++) {
        snprintf(l.prefix, sizeof l.prefix, LAYERS_PREFIX "%" PRId64 ".", i);
        load_layer(&l, &weights->layers[i]);
    }
    return !failed(memory->why) && checkpoint_check_all_taken(source, LAYERS_PREFIX, memory->why) &&
           checkpoint_check_all_taken(source, "lm_head.", memory->why);
}
