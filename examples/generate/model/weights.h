/* A model's weights, on the device and packed for its backend. What a model lacks, or another rank holds, is absent. */
#ifndef GENERATE_WEIGHTS_H
#define GENERATE_WEIGHTS_H

#include "loader.h"

typedef struct attention_weights {
    projection qkv;
    iop_tensor q_norm, k_norm, sinks;
} attention_weights;

/* Named as in iop_mla_preprocess. Each head's w_uk and w_uv turn a latent into its key and its value. */
typedef struct latent_weights {
    projection down, up, w_uk_t, w_uv;
    projection w_uk; /* only for the expanded path */
    iop_tensor q_norm, kv_norm;
    float largest_latent; /* that kv_norm can give */
} latent_weights;

typedef struct expert_weights {
    projection router, gate_up, down;
    iop_tensor selection_bias, expert_scale;
    iop_tensor map;                                                     /* from all experts to this rank's */
    iop_tensor router_norm, input_norm, output_norm, dense_output_norm; /* Gemma's */
} expert_weights;

/* Adds a layer's own embedding to its result. */
typedef struct per_layer_weights {
    projection gate, output;
    iop_tensor output_norm;
} per_layer_weights;

typedef struct layer_weights {
    iop_tensor attention_norm, attention_output_norm, mlp_norm, mlp_output_norm;
    attention_weights attention;
    latent_weights latent;
    projection output, gate_up, down;
    expert_weights experts;
    per_layer_weights per_layer;
    float scalar;
} layer_weights;

typedef struct model_weights {
    iop_tensor embedding, per_layer_embedding; /* may be views of the checkpoint, which must therefore stay open */
    projection per_layer_projection;
    iop_tensor per_layer_norm;
    layer_weights *layers;
    iop_tensor final_norm;
    projection head;
} model_weights;

bool weights_load(model_weights *weights, checkpoint *source, const model_share *share, load_options options,
                  arena *memory);

#endif
