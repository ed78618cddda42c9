/* What a checkpoint's config.json says about its model. */
#ifndef GENERATE_CONFIG_H
#define GENERATE_CONFIG_H

#include "problem.h"

#define MAX_LAYERS 1024

typedef struct layer_config {
    int64_t kv_heads, head_size; /* with latent attention, the head size is that of the rotary part */
    int64_t window;              /* 0 if attention sees every key */
    int64_t cache_owner;         /* the layer whose keys and values it reads: itself, or an earlier one */
    int64_t inner;               /* of the dense MLP or the shared experts; 0 if there is neither */
    bool tied_kv, has_experts;
} layer_config;

/* Multi-head latent attention. */
typedef struct latent_config {
    int64_t rank;   /* 0 in a model with ordinary attention */
    int64_t q_rank; /* 0 if the query is not compressed */
    int64_t plain_size, rotary_size, value_size;
    double norm_eps;
    int32_t style; /* iop_rope_style */
} latent_config;

/* The families whose experts are named and stored alike. */
typedef enum expert_layout { EXPERTS_SEPARATE, EXPERTS_GPT_OSS, EXPERTS_GEMMA } expert_layout;

/* Fields that iop_moe_route_args or iop_moe_experts_args also has mean the same. */
typedef struct expert_config {
    int64_t count, inner, top_k, groups, top_groups;
    double scale, alpha, limit;
    int32_t score, group_score, activation;
    bool renormalize, selection_bias;
    expert_layout layout;
} expert_config;

typedef struct model_config {
    const char *json; /* the file's text, from which the library reads the rotary settings */
    size_t json_size;
    int64_t vocabulary, hidden, q_heads, layer_count;
    int64_t max_positions; /* that it is meant for */
    int64_t draft_layers;  /* stored behind the others for multi-token prediction, and not run */
    layer_config layers[MAX_LAYERS];
    latent_config latent;
    expert_config experts;
    int64_t per_layer_size, per_layer_vocabulary; /* of the embeddings that each layer has to itself; 0 if none */
    double norm_eps, embedding_scale;
    double attention_scale, logit_softcap; /* 0 for the operators' defaults */
    int32_t activation;                    /* of the dense MLP */
    int32_t stored_format;                 /* of the matrices that the checkpoint holds quantised */
    int64_t stored_block[2];
    bool tied_embeddings, qkv_bias, output_bias, mlp_bias;
    bool qk_norm, v_norm, sinks;
    bool output_norms; /* each block's result is normalised too, and each layer ends with a scalar */
    bool rope_per_layer_type;
    bool mrope;          /* each token has a position in time, height and width */
    bool deepstack;      /* an encoder may also add to the first layers' results */
    bool two_way_images; /* in the layers with a window, the tokens of one image see each other */
    int64_t media_token; /* stands in for an encoder's rows where embeddings are looked up */
} model_config;

/* Refuses a setting that would change the results and is not implemented. `json` must outlive `config`. */
bool config_parse(model_config *config, const char *json, size_t size, problem *why);

#endif
