/* What a checkpoint's config.json says about its model. */
#ifndef GENERATE_CONFIG_H
#define GENERATE_CONFIG_H

#include "problem.h"

#define MAX_LAYERS 1024

typedef struct model_config {
    const char *json; /* the file's text, from which the library reads the rotary settings */
    size_t json_size;
    int64_t vocabulary, hidden, inner, layers;
    int64_t q_heads, kv_heads, head_size;
    int64_t windows[MAX_LAYERS]; /* of each layer's attention; 0 if it sees every key */
    double norm_eps;
    bool tied_embeddings;
    bool qkv_bias, output_bias, mlp_bias;
    bool qk_norm;
} model_config;

/* Refuses a setting that would change the results and is not implemented. `json` must outlive `config`. */
bool config_parse(model_config *config, const char *json, size_t size, problem *why);

#endif
