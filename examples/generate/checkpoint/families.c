#include "families.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_FACTOR 1e6

/* Replaces the family's own pattern of windows, if layer_types is given. `window` is 0 if no layer may have one. */
static void read_layer_types(settings s, int64_t window, model_config *config) {
    const cJSON *types = setting(s, "layer_types");
    if (!types) return;
    if (!cJSON_IsArray(types) || cJSON_GetArraySize(types) != config->layer_count) {
        refuse_setting(s, "layer_types", "a list as long as num_hidden_layers");
        return;
    }
    layer_config *layer = config->layers;
    for (const cJSON *type = types->child; type; type = type->next, layer++) {
        const bool slides = window && is_string(type, "sliding_attention");
        if (!slides && !is_string(type, "full_attention")) {
            json_refuse(s.why, "one of layer_types", type,
                        "full_attention or, with a sliding window in use, sliding_attention");
        }
        layer->window = slides ? window : 0;
    }
}

static int64_t read_window(settings s, int64_t fallback) {
    return setting_is_null(s, "sliding_window") ? 0 : read_integer(s, "sliding_window", 1, INT32_MAX, fallback);
}

/* By default, every layer slides but each `period`-th. */
static void read_periodic_windows(settings s, int64_t window, int64_t period, model_config *config) {
    for (int64_t i = 0; i < config->layer_count; i++)
        config->layers[i].window = (i + 1) % period ? window : 0;
    read_layer_types(s, window, config);
}

static void refuse_windows(settings s, model_config *config) {
    if (setting(s, "sliding_window")) {
        refuse_setting(s, "sliding_window", "none: this model_type does not say which layers use it");
    }
    read_layer_types(s, 0, config);
}

static void read_attention_bias(settings s, bool fallback, model_config *config) {
    config->qkv_bias = config->output_bias = read_flag(s, "attention_bias", fallback);
}

/* transformers knows the count by either name. */
static int64_t read_expert_count(settings s, const char *name, const char *other_name) {
    const int64_t count = read_size(s, setting(s, name) || !setting(s, other_name) ? name : other_name, REQUIRED);
    require_agreement(s, other_name, count, name);
    return count;
}

static void read_llama(settings s, model_config *config) {
    refuse_windows(s, config);
    read_attention_bias(s, false, config);
    config->mlp_bias = read_flag(s, "mlp_bias", false);
}

static int64_t read_qwen_window(settings s) {
    return read_flag(s, "use_sliding_window", false) ? read_window(s, 4096) : 0;
}

static void read_qwen_windows(settings s, int64_t default_first, model_config *config) {
    const int64_t window = read_qwen_window(s);
    const int64_t first = window ? read_integer(s, "max_window_layers", 0, INT32_MAX, default_first) : 0;
    for (int64_t i = first; i < config->layer_count; i++)
        config->layers[i].window = window;
    read_layer_types(s, window, config);
}

static void read_qwen2(settings s, model_config *config) {
    read_qwen_windows(s, 28, config);
    config->qkv_bias = true;
}

static void read_qwen3(settings s, model_config *config) {
    read_qwen2(s, config);
    read_attention_bias(s, false, config);
    config->qk_norm = true;
}

static void read_sparse_layers(settings s, model_config *config) {
    const int64_t step = read_size(s, "decoder_sparse_step", 1);
    for (int64_t i = step - 1; i < config->layer_count; i += step)
        config->layers[i].has_experts = true;
    const cJSON *dense = setting(s, "mlp_only_layers");
    if (dense && !cJSON_IsArray(dense)) refuse_setting(s, "mlp_only_layers", "a list of layers");
    for (const cJSON *item = dense ? dense->child : NULL; item; item = item->next) {
        int64_t index = 0;
        if (json_integer(item, &index) && index >= 0 && index < config->layer_count)
            config->layers[index].has_experts = false;
        else
            json_refuse(s.why, "one of mlp_only_layers", item, "a layer's number, below num_hidden_layers");
    }
}

static void read_qwen3_moe(settings s, model_config *config) {
    read_attention_bias(s, false, config);
    config->qk_norm = true;
    expert_config *experts = &config->experts;
    experts->count = read_expert_count(s, "num_experts", "num_local_experts");
    experts->top_k = read_integer(s, "num_experts_per_tok", 1, experts->count, REQUIRED);
    experts->inner = read_size(s, "moe_intermediate_size", REQUIRED);
    experts->renormalize = read_flag(s, "norm_topk_prob", false);
    read_sparse_layers(s, config);
    const int64_t window = read_qwen_window(s);
    for (layer_config *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        layer->window = window;
        if (layer->has_experts) layer->inner = 0;
    }
    read_layer_types(s, window, config);
}

/* The library knows no family's own rotary defaults, so where they are not the usual ones they must be written. */
static settings require_rope_settings(settings s) {
    const char *name =
        setting(s, "rope_scaling") && !setting(s, "rope_parameters") ? "rope_scaling" : "rope_parameters";
    if (!setting(s, name)) refuse_setting(s, name, "this model_type's rotary settings");
    return nested_settings(s, name);
}

static settings require_rope_theta(settings s) {
    const settings rope = require_rope_settings(s);
    if (!setting(rope, "rope_theta") && !setting(s, "rope_theta")) refuse_setting(s, "rope_theta", "a number");
    return rope;
}

static void read_mrope(settings s, bool interleaved, model_config *config) {
    const settings rope = require_rope_theta(s);
    if (!setting(rope, "mrope_section")) refuse_setting(rope, "mrope_section", "a list of three whole numbers");
    if (read_flag(rope, "mrope_interleaved", false) != interleaved) {
        refuse_setting(rope, "mrope_interleaved",
                       interleaved ? "true for this model_type" : "false for this model_type");
    }
    config->mrope = true;
}

static void read_qwen2_vl(settings s, model_config *config) {
    read_qwen_windows(s, 80, config);
    read_mrope(s, false, config);
    config->qkv_bias = true;
}

static void read_qwen3_vl(settings s, model_config *config) {
    refuse_windows(s, config);
    read_attention_bias(s, false, config);
    read_mrope(s, true, config);
    config->qk_norm = config->deepstack = true;
}

static void read_gpt_oss(settings s, model_config *config) {
    require_rope_theta(s);
    read_periodic_windows(s, read_window(s, 128), 2, config);
    read_attention_bias(s, true, config);
    config->sinks = true;
    config->experts = (expert_config){.count = read_expert_count(s, "num_local_experts", "num_experts"),
                                      .inner = config->layers[0].inner,
                                      .alpha = read_positive(s, "swiglu_alpha", MAX_FACTOR, 1.702),
                                      .limit = read_positive(s, "swiglu_limit", MAX_FACTOR, 7),
                                      .activation = IOP_ACTIVATION_SWIGLU_CLAMPED,
                                      .renormalize = true,
                                      .layout = EXPERTS_GPT_OSS};
    config->experts.top_k = read_integer(s, "num_experts_per_tok", 1, config->experts.count, REQUIRED);
    for (layer_config *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        layer->has_experts = true;
        layer->inner = 0;
    }
}

static void read_layer_overrides(settings all, model_config *config) {
    if (cJSON_GetArraySize(all.object) > config->layer_count) {
        json_refuse(all.why, "per_layer_config", all.object, "at most one entry for each layer");
        return;
    }
    for (const cJSON *entry = all.object->child; entry; entry = entry->next) {
        char *end = NULL;
        const long long index = strtoll(entry->string, &end, 10);
        if (end == entry->string || *end || index < 0 || index >= config->layer_count) {
            problem_record(all.why, IOP_ERR_INVALID, "per_layer_config has \"%s\", expected a layer from 0 to %" PRId64,
                           entry->string, config->layer_count - 1);
            return;
        }
        const settings own = nested_settings(all, entry->string);
        layer_config *layer = &config->layers[index];
        layer->head_size = read_size(own, "head_dim", layer->head_size);
        layer->kv_heads = read_size(own, "num_key_value_heads", layer->kv_heads);
        if (cJSON_GetArraySize(own.object) != !!setting(own, "head_dim") + !!setting(own, "num_key_value_heads")) {
            json_refuse(all.why, "one of per_layer_config", entry, "only head_dim and num_key_value_heads");
        }
    }
}

/* The layers that see every key have heads of their own, which config.json spells in one of two ways. */
static void read_global_heads(settings s, model_config *config) {
    const bool tied = read_flag(s, "attention_k_eq_v", false);
    const settings overrides = nested_settings(s, "per_layer_config");
    if (overrides.object) read_layer_overrides(overrides, config);
    const int64_t head_size = read_size(s, "global_head_dim", 512);
    const int64_t kv_heads = tied ? read_size(s, "num_global_key_value_heads", 0) : 0;
    for (layer_config *layer = config->layers; layer < config->layers + config->layer_count; layer++) {
        layer->tied_kv = tied && !layer->window;
        if (layer->window || overrides.object) continue;
        layer->head_size = head_size;
        if (kv_heads) layer->kv_heads = kv_heads;
    }
    const layer_config *last = &config->layers[config->layer_count - 1]; /* which has no window */
    require_agreement(s, "global_head_dim", last->head_size, "per_layer_config");
    if (tied) require_agreement(s, "num_global_key_value_heads", last->kv_heads, "per_layer_config");
}

/* Each of the last layers reads the cache of the last one of its type that has a cache. */
static void read_shared_layers(settings s, model_config *config) {
    const int64_t first = config->layer_count - read_integer(s, "num_kv_shared_layers", 0, config->layer_count - 1, 0);
    const bool double_wide = read_flag(s, "use_double_wide_mlp", false);
    for (layer_config *layer = config->layers + first; layer < config->layers + config->layer_count; layer++) {
        int64_t owner = first - 1;
        while (owner >= 0 && config->layers[owner].window != layer->window)
            owner--;
        if (owner < 0 || config->layers[owner].head_size != layer->head_size) {
            refuse_setting(s, "num_kv_shared_layers", "few enough to leave a cache for each type and size of layer");
            return;
        }
        layer->cache_owner = owner;
        layer->tied_kv = false;
        if (double_wide) layer->inner *= 2;
    }
}

static void read_gemma4_experts(settings s, model_config *config) {
    config->experts = (expert_config){.count = read_size(s, "num_experts", REQUIRED),
                                      .inner = read_size(s, "moe_intermediate_size", REQUIRED),
                                      .activation = config->activation,
                                      .renormalize = true,
                                      .layout = EXPERTS_GEMMA};
    config->experts.top_k = read_integer(s, "top_k_experts", 1, config->experts.count, REQUIRED);
    for (int64_t i = 0; i < config->layer_count; i++)
        config->layers[i].has_experts = true;
}

static void read_gemma4(settings s, model_config *config) {
    require_rope_settings(s);
    allow_only(s, "hidden_activation", "gelu_pytorch_tanh");
    allow_only(s, "use_bidirectional_attention", "vision"); /* which leaves text causal */
    config->two_way_images = setting(s, "use_bidirectional_attention") != NULL;
    config->media_token = read_integer(s, "pad_token_id", 0, config->vocabulary - 1, 0);
    read_attention_bias(s, false, config);
    config->qk_norm = config->v_norm = config->output_norms = config->rope_per_layer_type = true;
    config->tied_embeddings = read_flag(s, "tie_word_embeddings", true);
    config->activation = IOP_ACTIVATION_GELU_TANH;
    config->embedding_scale = sqrt((double)config->hidden);
    config->attention_scale = 1;
    config->logit_softcap = read_positive(s, "final_logit_softcapping", MAX_FACTOR, 0);
    config->per_layer_size = read_integer(s, "hidden_size_per_layer_input", 0, MAX_SIZE, 256);
    if (config->per_layer_size)
        config->per_layer_vocabulary =
            read_integer(s, "vocab_size_per_layer_input", config->vocabulary, MAX_SIZE, 262144);
    read_periodic_windows(s, read_integer(s, "sliding_window", 1, INT32_MAX, 512), 6, config);
    config->layers[config->layer_count - 1].window = 0; /* whatever layer_types says */
    read_global_heads(s, config);
    read_shared_layers(s, config);
    if (read_flag(s, "enable_moe_block", false)) read_gemma4_experts(s, config);
}

static void read_deepseek(settings s, int64_t default_dense_layers, model_config *config) {
    refuse_windows(s, config);
    allow_only_off(s, "attention_bias");
    allow_only_off(s, "mlp_bias");
    read_integer(s, "moe_layer_freq", 1, 1, 1);
    config->latent =
        (latent_config){.rank = read_size(s, "kv_lora_rank", REQUIRED),
                        .q_rank = setting_is_null(s, "q_lora_rank") ? 0 : read_size(s, "q_lora_rank", 1536),
                        .plain_size = read_size(s, "qk_nope_head_dim", REQUIRED),
                        .rotary_size = read_size(s, "qk_rope_head_dim", REQUIRED),
                        .value_size = read_size(s, "v_head_dim", REQUIRED),
                        .norm_eps = 1e-6, /* rms_norm_eps does not reach these two norms */
                        .style = IOP_ROPE_INTERLEAVED};
    expert_config *experts = &config->experts;
    experts->count = read_size(s, "n_routed_experts", REQUIRED);
    experts->top_k = read_integer(s, "num_experts_per_tok", 1, experts->count, REQUIRED);
    experts->inner = read_size(s, "moe_intermediate_size", REQUIRED);
    const int64_t shared = read_integer(s, "n_shared_experts", 0, MAX_SIZE, REQUIRED);
    const int64_t dense_layers = read_integer(s, "first_k_dense_replace", 0, INT32_MAX, default_dense_layers);
    for (int64_t i = 0; i < config->layer_count; i++) {
        layer_config *layer = &config->layers[i];
        layer->head_size = config->latent.rotary_size;
        layer->has_experts = i >= dense_layers;
        if (layer->has_experts) layer->inner = shared * experts->inner;
    }
}

static void read_expert_groups(settings s, expert_config *experts) {
    const int64_t smallest = experts->group_score == IOP_GROUP_TOP2_SUM ? 2 : 1;
    experts->groups = read_size(s, "n_group", REQUIRED);
    experts->top_groups = read_integer(s, "topk_group", 1, experts->groups, REQUIRED);
    const int64_t size = experts->count / experts->groups;
    if (experts->count % experts->groups || size < smallest) {
        refuse_setting(s, "n_group", smallest > 1 ? "equal groups of at least 2 experts" : "equal groups of experts");
    }
    read_integer(s, "num_experts_per_tok", 1, size * experts->top_groups, REQUIRED);
}

static void read_deepseek_v2(settings s, model_config *config) {
    read_deepseek(s, 0, config);
    allow_only(s, "scoring_func", "softmax");
    allow_only_off(s, "norm_topk_prob"); /* DeepSeek's code and transformers disagree on what it does */
    config->experts.scale = read_positive(s, "routed_scaling_factor", MAX_FACTOR, 1);
    const cJSON *method = setting(s, "topk_method");
    if (is_string(method, "group_limited_greedy"))
        read_expert_groups(s, &config->experts);
    else if (method && !is_string(method, "greedy"))
        refuse_setting(s, "topk_method", "greedy or group_limited_greedy");
}

static void read_deepseek_v3(settings s, model_config *config) {
    read_deepseek(s, 3, config);
    allow_only(s, "scoring_func", "sigmoid");
    allow_only(s, "topk_method", "noaux_tc");
    if (!read_flag(s, "rope_interleave", !setting_is_null(s, "rope_interleave"))) config->latent.style = IOP_ROPE_HALF;
    config->draft_layers = read_integer(s, "num_nextn_predict_layers", 0, MAX_LAYERS, 1);
    expert_config *experts = &config->experts;
    experts->scale = read_positive(s, "routed_scaling_factor", MAX_FACTOR, 2.5);
    experts->renormalize = read_flag(s, "norm_topk_prob", !setting_is_null(s, "norm_topk_prob"));
    experts->score = IOP_SCORE_SIGMOID;
    experts->group_score = IOP_GROUP_TOP2_SUM;
    experts->selection_bias = true;
    read_expert_groups(s, experts);
}

static const family families[] = {
    {"llama", 0, 1e-6, read_llama},
    {"qwen2", 0, 1e-6, read_qwen2},
    {"qwen3", 128, 1e-6, read_qwen3},
    {"qwen3_moe", 0, 1e-6, read_qwen3_moe},
    {"qwen2_vl", 0, 1e-5, read_qwen2_vl},
    {"qwen2_vl_text", 0, 1e-5, read_qwen2_vl},
    {"qwen2_5_vl", 0, 1e-5, read_qwen2_vl},
    {"qwen2_5_vl_text", 0, 1e-5, read_qwen2_vl},
    {"qwen3_vl_text", 128, 1e-6, read_qwen3_vl},
    {"gpt_oss", 64, 1e-5, read_gpt_oss},
    {"gemma4_text", 256, 1e-6, read_gemma4},
    {"deepseek_v2", 64, 1e-6, read_deepseek_v2},
    {"deepseek_v3", 64, 1e-6, read_deepseek_v3},
    {"kimi_k2", 64, 1e-6, read_deepseek_v3},
};

const family *read_family(settings s) {
    char known[COUNT(families) * 24] = "one of";
    size_t length = sizeof "one of" - 1;
    for (size_t i = 0; i < COUNT(families); i++) {
        if (is_string(setting(s, "model_type"), families[i].model_type)) return &families[i];
        length +=
            (size_t)snprintf(known + length, sizeof known - length, "%s %s", i ? "," : "", families[i].model_type);
    }
    refuse_setting(s, "model_type", known);
    return NULL;
}
