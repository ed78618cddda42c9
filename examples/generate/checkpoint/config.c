#include "config.h"

#include <inttypes.h>

#include "families.h"

static const char *const not_implemented[] = {
    "compression_config", "attention_chunk_size",        "attn_logit_softcapping",
    "rope_interleaved",   "dual_chunk_attention_config",
};

static void refuse_unimplemented(settings s, const model_config *config) {
    for (size_t i = 0; i < COUNT(not_implemented); i++)
        allow_only_off(s, not_implemented[i]);
    if (config->logit_softcap == 0) allow_only_off(s, "final_logit_softcapping");
    if (!is_string(setting(s, "hidden_act"), "swish")) allow_only(s, "hidden_act", "silu");
    if (!read_flag(s, "is_causal", true)) refuse_setting(s, "is_causal", "a model that generates text");
}

static void read_sizes(settings s, const family *kind, model_config *config) {
    config->vocabulary = read_size(s, "vocab_size", REQUIRED);
    config->hidden = read_size(s, "hidden_size", REQUIRED);
    config->layer_count = read_integer(s, "num_hidden_layers", 1, MAX_LAYERS, REQUIRED);
    config->q_heads = read_size(s, "num_attention_heads", REQUIRED);
    const bool endless = cJSON_GetNumberValue(setting(s, "max_position_embeddings")) > INT32_MAX;
    config->max_positions = endless ? INT32_MAX : read_integer(s, "max_position_embeddings", 1, INT32_MAX, INT32_MAX);
    const int64_t share = config->hidden >= config->q_heads ? config->hidden / config->q_heads : REQUIRED;
    layer_config layer = {.kv_heads = read_size(s, "num_key_value_heads", config->q_heads),
                          .head_size = read_size(s, "head_dim", kind->head_size ? kind->head_size : share),
                          .inner = read_size(s, "intermediate_size", REQUIRED)};
    for (; layer.cache_owner < config->layer_count; layer.cache_owner++)
        config->layers[layer.cache_owner] = layer;
}

static void check_head_groups(const model_config *config, problem *why) {
    for (const layer_config *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        if (config->q_heads % layer->kv_heads == 0) continue;
        problem_record(why, IOP_ERR_INVALID,
                       "num_attention_heads is %" PRId64 ", expected a multiple of num_key_value_heads = %" PRId64,
                       config->q_heads, layer->kv_heads);
    }
}

static void read_fp8_blocks(settings s, model_config *config) {
    allow_only(s, "fmt", "e4m3");
    allow_only(s, "activation_scheme", "dynamic");
    config->stored_format = IOP_FORMAT_FP8;
    const cJSON *sizes = setting(s, "weight_block_size");
    bool valid = cJSON_IsArray(sizes) && cJSON_GetArraySize(sizes) == 2;
    for (int axis = 0; valid && axis < 2; axis++) {
        int64_t *size = &config->stored_block[axis];
        valid = json_integer(cJSON_GetArrayItem(sizes, axis), size) && *size >= 1 && *size <= MAX_SIZE;
    }
    if (!valid) refuse_setting(s, "weight_block_size", "the rows and columns that one scale covers");
}

/* Which matrices are quantised shows in the checkpoint itself, so the lists of exceptions need no reading. */
static void read_quantization(settings outer, model_config *config) {
    const settings s = nested_settings(outer, "quantization_config");
    if (!s.object) return;
    const cJSON *method = setting(s, "quant_method");
    if (is_string(method, "fp8"))
        read_fp8_blocks(s, config);
    else if (is_string(method, "mxfp4") && config->experts.layout == EXPERTS_GPT_OSS)
        config->stored_format = IOP_FORMAT_MXFP4;
    else
        refuse_setting(outer, "quantization_config", "the quant_method fp8 or, for gpt_oss, mxfp4");
}

static void read_model(settings root, model_config *config) {
    const settings text = nested_settings(root, "text_config"), s = text.object ? text : root;
    const family *kind = read_family(s);
    if (!kind) return;
    read_sizes(s, kind, config);
    config->norm_eps = read_positive(s, "rms_norm_eps", 1, kind->norm_eps);
    config->tied_embeddings = read_flag(s, "tie_word_embeddings", false);
    kind->read(s, config);
    /* Multimodal models say it at either level. It only matters if no head was saved, so the two cannot conflict. */
    config->tied_embeddings |= read_flag(root, "tie_word_embeddings", false);
    check_head_groups(config, s.why);
    refuse_unimplemented(root, config);
    refuse_unimplemented(s, config);
    read_quantization(setting(root, "quantization_config") ? root : s, config);
}

bool config_parse(model_config *config, const char *json, size_t size, problem *why) {
    *config = (model_config){.json = json, .json_size = size, .embedding_scale = 1};
    cJSON *root = json_parse_object(json, size, why);
    if (root) read_model((settings){root, why}, config);
    cJSON_Delete(root);
    return !failed(why);
}
