#include "config.h"

#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "json.h"

#define MAX_SIZE (1 << 24) /* of any dimension, so that their products fit 64 bits */
#define REQUIRED (-1)

/* The defaults in this file are those of transformers. */
typedef struct family {
    const char *model_type;
    int64_t head_size; /* the default; 0 for the hidden size over the heads */
    bool always_qkv_bias, qk_norm, may_have_mlp_bias, may_have_windows;
} family;

static const family families[] = {
    {"llama", .may_have_mlp_bias = true},
    {"qwen2", .always_qkv_bias = true, .may_have_windows = true},
    {"qwen3", .head_size = 128, .qk_norm = true, .may_have_windows = true},
};

static const char *const not_implemented[] = {
    "quantization_config",     "compression_config", "attention_chunk_size",        "attn_logit_softcapping",
    "final_logit_softcapping", "rope_interleaved",   "dual_chunk_attention_config",
};

static bool is_string(const cJSON *value, const char *text) {
    return cJSON_IsString(value) && strcmp(value->valuestring, text) == 0;
}

/* Like the readers below, it returns something harmless after a failure. */
static int64_t read_integer(const cJSON *settings, const char *name, int64_t least, int64_t most, int64_t fallback,
                            problem *why) {
    const cJSON *value = iop_json_member(settings, name);
    int64_t number = fallback;
    if (value ? json_integer(value, &number) && number >= least && number <= most : fallback != REQUIRED) return number;
    char found[80];
    problem_record(why, IOP_ERR_INVALID, "%s is %s, expected a whole number from %" PRId64 " to %" PRId64, name,
                   iop_json_describe(value, found, sizeof found), least, most);
    return least;
}

static int64_t read_size(const cJSON *settings, const char *name, int64_t fallback, problem *why) {
    return read_integer(settings, name, 1, MAX_SIZE, fallback, why);
}

static bool read_flag(const cJSON *settings, const char *name, bool fallback, problem *why) {
    const cJSON *value = iop_json_member(settings, name);
    if (!value) return fallback;
    return cJSON_IsBool(value) ? cJSON_IsTrue(value) : json_refuse(why, name, value, "true or false");
}

static double read_eps(const cJSON *settings, problem *why) {
    const cJSON *value = iop_json_member(settings, "rms_norm_eps");
    const double eps = value ? cJSON_GetNumberValue(value) : 1e-6;
    if (!(eps >= FLT_MIN && eps <= 1)) json_refuse(why, "rms_norm_eps", value, "a number above 0, up to 1");
    return eps;
}

static const family *read_family(const cJSON *settings, problem *why) {
    const cJSON *type = iop_json_member(settings, "model_type");
    for (size_t i = 0; i < COUNT(families); i++) {
        if (is_string(type, families[i].model_type)) return &families[i];
    }
    json_refuse(why, "model_type", type, "llama, qwen2 or qwen3");
    return NULL;
}

static void refuse_unimplemented(const cJSON *settings, problem *why) {
    for (size_t i = 0; i < COUNT(not_implemented); i++) {
        const cJSON *value = iop_json_member(settings, not_implemented[i]);
        if (value && !cJSON_IsFalse(value)) json_refuse(why, not_implemented[i], value, "none: it is not implemented");
    }
    const cJSON *activation = iop_json_member(settings, "hidden_act");
    if (activation && !is_string(activation, "silu") && !is_string(activation, "swish")) {
        json_refuse(why, "hidden_act", activation, "silu: no other is implemented");
    }
    if (!read_flag(settings, "is_causal", true, why)) {
        problem_record(why, IOP_ERR_INVALID, "is_causal is false, expected a model that generates text");
    }
}

static void read_sizes(const cJSON *settings, const family *kind, model_config *config, problem *why) {
    config->vocabulary = read_size(settings, "vocab_size", REQUIRED, why);
    config->hidden = read_size(settings, "hidden_size", REQUIRED, why);
    config->inner = read_size(settings, "intermediate_size", REQUIRED, why);
    config->layers = read_integer(settings, "num_hidden_layers", 1, MAX_LAYERS, REQUIRED, why);
    config->q_heads = read_size(settings, "num_attention_heads", REQUIRED, why);
    config->kv_heads = read_size(settings, "num_key_value_heads", config->q_heads, why);
    const int64_t share = config->hidden >= config->q_heads ? config->hidden / config->q_heads : REQUIRED;
    config->head_size = read_size(settings, "head_dim", kind->head_size ? kind->head_size : share, why);
    if (config->q_heads % config->kv_heads != 0) {
        problem_record(why, IOP_ERR_INVALID,
                       "num_attention_heads is %" PRId64 ", expected a multiple of num_key_value_heads = %" PRId64,
                       config->q_heads, config->kv_heads);
    }
}

/* 0 if no layer may have a window. */
static int64_t read_window(const cJSON *settings, const family *kind, problem *why) {
    const cJSON *value = iop_json_member(settings, "sliding_window");
    if (!kind->may_have_windows) {
        if (value) json_refuse(why, "sliding_window", value, "none: this model_type does not say which layers use it");
        return 0;
    }
    const bool is_null = !value && cJSON_GetObjectItemCaseSensitive(settings, "sliding_window");
    if (!read_flag(settings, "use_sliding_window", false, why) || is_null) return 0;
    return read_integer(settings, "sliding_window", 1, INT32_MAX, 4096, why);
}

static void read_windows(const cJSON *settings, const family *kind, model_config *config, problem *why) {
    const int64_t window = read_window(settings, kind, why);
    const cJSON *types = iop_json_member(settings, "layer_types");
    if (!types) {
        const int64_t first = window ? read_integer(settings, "max_window_layers", 0, INT32_MAX, 28, why) : 0;
        for (int64_t layer = first; layer < config->layers; layer++)
            config->windows[layer] = window;
        return;
    }
    if (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != config->layers) {
        json_refuse(why, "layer_types", types, "a list as long as num_hidden_layers");
        return;
    }
    int64_t *next = config->windows;
    for (const cJSON *type = types->child; type; type = type->next) {
        const bool slides = window && is_string(type, "sliding_attention");
        if (!slides && !is_string(type, "full_attention")) {
            json_refuse(why, "one of layer_types", type,
                        "full_attention or, with use_sliding_window, sliding_attention");
        }
        *next++ = slides ? window : 0;
    }
}

static void read_model(const cJSON *root, model_config *config, problem *why) {
    const cJSON *text_config = iop_json_member(root, "text_config"), *settings = text_config ? text_config : root;
    if (!cJSON_IsObject(settings)) json_refuse(why, "text_config", settings, "an object");
    const family *kind = read_family(settings, why);
    if (!kind) return;
    refuse_unimplemented(root, why);
    refuse_unimplemented(settings, why);
    read_sizes(settings, kind, config, why);
    read_windows(settings, kind, config, why);
    config->norm_eps = read_eps(settings, why);
    config->tied_embeddings =
        read_flag(settings, "tie_word_embeddings", read_flag(root, "tie_word_embeddings", false, why), why);
    config->output_bias = !kind->always_qkv_bias && read_flag(settings, "attention_bias", false, why);
    config->qkv_bias = kind->always_qkv_bias || config->output_bias;
    config->mlp_bias = kind->may_have_mlp_bias && read_flag(settings, "mlp_bias", false, why);
    config->qk_norm = kind->qk_norm;
}

bool config_parse(model_config *config, const char *json, size_t size, problem *why) {
    *config = (model_config){.json = json, .json_size = size};
    cJSON *root = json_parse_object(json, size, why);
    if (root) read_model(root, config, why);
    cJSON_Delete(root);
    return !failed(why);
}
