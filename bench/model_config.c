#include "model_config.h"

#include <stdio.h>
#include <string.h>

#define LARGEST_SIZE (1 << 20)
#define LARGEST_WINDOW INT32_MAX

typedef struct reader {
    const cJSON *top;
    const cJSON *text; /* a multimodal model's text_config, else the same */
    problem *why;
} reader;

static int64_t bounded(const reader *r, const cJSON *item, int64_t most) {
    int64_t value = 0;
    if (!item || (json_integer(item, &value) && value >= 0 && value <= most)) return value;
    char expected[64];
    snprintf(expected, sizeof expected, "a whole number from 0 to %lld", (long long)most);
    json_refuse(r->why, item->string, item, expected);
    return 0;
}

/* The first of the keys that the object gives a size other than 0, else `fallback`. */
#define SIZE_IN(r, object, fallback, ...) size_in(r, object, fallback, (const char *const[]){__VA_ARGS__, NULL})
#define SIZE(r, fallback, ...) SIZE_IN(r, (r)->text, fallback, __VA_ARGS__)

static int64_t size_in(const reader *r, const cJSON *object, int64_t fallback, const char *const *keys) {
    for (; *keys; keys++) {
        const int64_t value = bounded(r, iop_json_member(object, *keys), LARGEST_SIZE);
        if (value) return value;
    }
    return fallback;
}

static int64_t required_size(const reader *r, const char *key) {
    const int64_t value = SIZE(r, 0, key);
    if (!value) json_refuse(r->why, key, iop_json_member(r->text, key), "a size, as in a model's config.json");
    return value;
}

static const cJSON *setting(const reader *r, const char *key) {
    const cJSON *item = iop_json_member(r->text, key);
    return item ? item : iop_json_member(r->top, key);
}

static bool is_text(const cJSON *item, const char *text) {
    return cJSON_IsString(item) && strcmp(item->valuestring, text) == 0;
}

static void add_kind(model_config *m, attention_kind kind) {
    for (int i = 0; i < m->kind_count; i++) {
        if (memcmp(&m->kinds[i], &kind, sizeof kind) == 0) return;
    }
    if (m->kind_count < MAX_ATTENTION_KINDS) m->kinds[m->kind_count++] = kind;
}

static void read_attention(const reader *r, model_config *m) {
    const bool slides = !cJSON_IsFalse(iop_json_member(r->text, "use_sliding_window"));
    const attention_kind local = {SIZE(r, m->heads, "num_key_value_heads"), SIZE(r, m->hidden / m->heads, "head_dim"),
                                  slides ? bounded(r, iop_json_member(r->text, "sliding_window"), LARGEST_WINDOW) : 0};
    const attention_kind global = {SIZE(r, local.kv_heads, "num_global_key_value_heads"),
                                   SIZE(r, local.head_size, "global_head_dim"), 0};
    const cJSON *types = iop_json_member(r->text, "layer_types");
    int layer = 0;
    for (const cJSON *type = cJSON_IsArray(types) ? types->child : NULL; type; type = type->next, layer++) {
        if (!is_text(type, "sliding_attention") && !is_text(type, "full_attention")) continue;
        char number[16];
        snprintf(number, sizeof number, "%d", layer);
        const cJSON *own = iop_json_member(iop_json_member(r->text, "per_layer_config"), number);
        const attention_kind *usual = is_text(type, "full_attention") ? &global : &local;
        add_kind(m, (attention_kind){SIZE_IN(r, own, usual->kv_heads, "num_key_value_heads"),
                                     SIZE_IN(r, own, usual->head_size, "head_dim"), usual->window});
    }
    if (m->kind_count > 0) return;
    add_kind(m, local);
    if (iop_json_member(r->text, "sliding_window_pattern")) add_kind(m, global);
}

static void read_latent_attention(const reader *r, model_config *m) {
    m->q_rank = SIZE(r, 0, "q_lora_rank");
    m->plain_size = required_size(r, "qk_nope_head_dim");
    m->rotary_size = required_size(r, "qk_rope_head_dim");
    m->value_size = required_size(r, "v_head_dim");
}

static void read_feed_forward(const reader *r, model_config *m) {
    const int64_t inner = SIZE(r, 0, "intermediate_size");
    m->experts = SIZE(r, 0, "n_routed_experts", "num_local_experts", "num_experts");
    if (m->experts <= 1 || cJSON_IsFalse(iop_json_member(r->text, "enable_moe_block"))) {
        m->experts = 0;
        m->inner = required_size(r, "intermediate_size");
        return;
    }
    m->top_k = SIZE(r, 0, "top_k_experts");
    if (!m->top_k) m->top_k = required_size(r, "num_experts_per_tok");
    if (m->top_k > m->experts) {
        problem_record(r->why, IOP_ERR_INVALID, "there are %d experts for each token, but only %d in all",
                       (int)m->top_k, (int)m->experts);
    }
    m->expert_inner = SIZE(r, inner, "moe_intermediate_size", "expert_intermediate_size");
    if (!m->expert_inner) required_size(r, "moe_intermediate_size");
    m->shared_inner = SIZE(r, SIZE(r, 0, "n_shared_experts") * m->expert_inner, "shared_expert_intermediate_size");
    m->groups = SIZE(r, 1, "n_group") > 1 ? SIZE(r, 1, "n_group") : 0;
    m->top_groups = m->groups ? SIZE(r, m->groups, "topk_group") : 0;
    const bool has_dense_layers = SIZE(r, 0, "first_k_dense_replace") || SIZE(r, 1, "decoder_sparse_step") > 1 ||
                                  cJSON_GetArraySize(iop_json_member(r->text, "mlp_only_layers")) > 0 ||
                                  cJSON_IsTrue(iop_json_member(r->text, "enable_moe_block"));
    m->inner = has_dense_layers ? inner : 0;
}

static void read_types(const reader *r, model_config *m) {
    const cJSON *dtype = setting(r, "dtype") ? setting(r, "dtype") : setting(r, "torch_dtype");
    m->dtype = is_text(dtype, "float32") ? IOP_F32 : is_text(dtype, "float16") ? IOP_F16 : IOP_BF16;
    const cJSON *quantization = setting(r, "quantization_config"),
                *method = iop_json_member(quantization, "quant_method");
    if (is_text(method, "mxfp4")) {
        m->format = IOP_FORMAT_MXFP4;
        m->only_experts_quantized = true;
    } else if (is_text(method, "fp8")) {
        m->format = IOP_FORMAT_FP8;
        const cJSON *block = iop_json_member(quantization, "weight_block_size");
        for (int axis = 0; axis < 2; axis++) {
            int64_t *size = &m->scale_block[axis];
            if (!block) *size = LARGEST_SIZE; /* one scale for each matrix */
            if (block && (!json_integer(cJSON_GetArrayItem(block, axis), size) || *size < 1))
                json_refuse(r->why, "weight_block_size", block, "two sizes");
        }
    } else if (is_text(method, "gptq") || is_text(method, "awq")) {
        m->format = SIZE_IN(r, quantization, 4, "bits") == 8 ? IOP_FORMAT_INT8 : IOP_FORMAT_INT4;
        const bool whole_rows = cJSON_GetNumberValue(iop_json_member(quantization, "group_size")) == -1;
        m->scale_block[1] = whole_rows ? LARGEST_SIZE : SIZE_IN(r, quantization, 0, "group_size");
    }
}

bool read_model_config(const cJSON *json, model_config *model, problem *why) {
    const cJSON *text = iop_json_member(json, "text_config");
    const reader r = {json, cJSON_IsObject(text) ? text : json, why};
    *model = (model_config){.type = cJSON_GetStringValue(iop_json_member(json, "model_type"))};
    model->hidden = required_size(&r, "hidden_size");
    model->heads = required_size(&r, "num_attention_heads");
    if (failed(why)) return false;
    model->vocabulary = SIZE(&r, 0, "vocab_size");
    model->latent = SIZE(&r, 0, "kv_lora_rank");
    model->latent ? read_latent_attention(&r, model) : read_attention(&r, model);
    read_feed_forward(&r, model);
    read_types(&r, model);
    return !failed(why);
}
