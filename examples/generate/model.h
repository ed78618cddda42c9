/* A decoder's forward pass over a paged cache. It keeps no sequences: the caller owns the cache's blocks. */
#ifndef GENERATE_MODEL_H
#define GENERATE_MODEL_H

#include "weights.h"

#define CACHE_BLOCK_SIZE 16

/* The largest step that the model must run. */
typedef struct model_limits {
    int64_t tokens, sequences, logit_rows;
    int64_t positions; /* of one sequence */
    int64_t cache_blocks;
} model_limits;

typedef struct model_options {
    load_options load;   /* its dtype is also that of the activations and the cache */
    int64_t expand_from; /* latent attention expands the cache in a step of one sequence and at least so many tokens */
} model_options;

/* The new tokens of any number of sequences, as i32 tensors on the host. */
typedef struct step {
    iop_tensor token_ids, positions, slots; /* [T] */
    iop_tensor q_starts;                    /* [B + 1] */
    iop_tensor kv_lens;                     /* [B] */
    iop_tensor block_table;                 /* [B, blocks_for(limits.positions)] */
    iop_tensor logit_rows;                  /* the tokens whose logits are wanted; may be empty */
} step;

typedef struct layer_state {
    iop_tensor keys, values; /* the cache; with latent attention, the rotary keys and the latents */
    iop_rope_table rope;
} layer_state;

/* One row for each token of the largest step, as wide as any layer needs. */
typedef struct activations {
    iop_tensor residual, delta, normed, qkv, q, attended, gate_up, inner;
    iop_tensor expert_ids, expert_weights, routed;
    iop_tensor per_layer, per_layer_tokens, per_layer_gate;
    iop_tensor wanted, logits; /* for each wanted row */
} activations;

/* For latent attention, with room for the largest step. */
typedef struct latent_buffers {
    iop_tensor q_latent, q_rope, attended_latent; /* of the absorbed path; the rest are of the expanded one */
    iop_tensor latent, k_rope, keys, values;      /* of the new tokens, or of a chunk of the prefix */
    iop_tensor outs, lses;                        /* three partial results */
    iop_tensor prefix_slots, chunk_starts;
    int32_t *host_prefix_slots, host_chunk_starts[2][2];
} latent_buffers;

typedef struct model {
    arena *memory;
    const model_config *config;
    model_options options;
    model_weights weights;
    layer_state *layers;
    step inputs; /* room for the largest step, on the device */
    activations buffers;
    latent_buffers latent;
    iop_exec exec;
    bool sizing; /* operators are only asked for their workspace */
} model;

static inline int64_t blocks_for(int64_t positions) {
    return (positions + CACHE_BLOCK_SIZE - 1) / CACHE_BLOCK_SIZE;
}

/* Everything that the model holds lives in `memory`, which also receives its failures. */
bool model_create(model *m, checkpoint *source, const model_limits *limits, model_options options, arena *memory);

/* Runs a step and copies the wanted logits, f32 [rows, vocabulary], to the host. Allocates nothing. */
bool model_forward(model *m, const step *host, float *logits);

#endif
