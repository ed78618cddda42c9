/* The sizes of a transformer, from the keys that the config.json files of transformers have in common. */
#ifndef BENCH_MODEL_CONFIG_H
#define BENCH_MODEL_CONFIG_H

#include "json.h"

#define MAX_ATTENTION_KINDS 8

typedef struct attention_kind {
    int64_t kv_heads, head_size, window;
} attention_kind;

/* A zero is a part that the model lacks. */
typedef struct model_config {
    const char *type; /* lies in the JSON; NULL if it names none */
    int64_t hidden, vocabulary, heads;
    attention_kind kinds[MAX_ATTENTION_KINDS]; /* those that differ among its layers */
    int kind_count;
    int64_t inner; /* of a dense feed-forward layer */
    int64_t experts, top_k, expert_inner, shared_inner, groups, top_groups;
    int64_t latent, q_rank, plain_size, rotary_size, value_size; /* of MLA */
    int64_t scale_block[2];
    int32_t dtype, format;
    bool only_experts_quantized;
} model_config;

bool read_model_config(const cJSON *json, model_config *model, problem *why);

#endif
