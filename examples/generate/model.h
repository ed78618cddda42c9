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
    int32_t dtype; /* of the activations and the cache */
} model_limits;

/* The new tokens of any number of sequences, as i32 tensors on the host. */
typedef struct step {
    iop_tensor token_ids, positions, slots; /* [T] */
    iop_tensor q_starts;                    /* [B + 1] */
    iop_tensor kv_lens;                     /* [B] */
    iop_tensor block_table;                 /* [B, blocks_for(limits.positions)] */
    iop_tensor logit_rows;                  /* the tokens whose logits are wanted; may be empty */
} step;

typedef struct layer_cache {
    iop_tensor keys, values;
} layer_cache;

/* One row for each token of a step, or for each wanted row. */
typedef struct activations {
    iop_tensor residual, delta, normed, qkv, q, attended, gate_up, inner;
    iop_tensor wanted, logits;
} activations;

typedef struct model {
    arena *memory;
    const model_config *config;
    model_weights weights;
    iop_rope_table rope;
    layer_cache *caches;
    step inputs; /* room for the largest step, on the device */
    activations buffers;
    iop_exec exec;
    bool sizing; /* operators are only asked for their workspace */
} model;

static inline int64_t blocks_for(int64_t positions) {
    return (positions + CACHE_BLOCK_SIZE - 1) / CACHE_BLOCK_SIZE;
}

/* Everything that the model holds lives in `memory`, which also receives its failures. */
bool model_create(model *m, checkpoint *source, const model_limits *limits, arena *memory);

/* Runs a step and copies the wanted logits, f32 [rows, vocabulary], to the host. Allocates nothing. */
bool model_forward(model *m, const step *host, float *logits);

#endif
