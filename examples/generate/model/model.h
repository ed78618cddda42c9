/* A decoder's forward pass over a paged cache. It keeps no sequences: the caller owns the cache's blocks. */
#ifndef GENERATE_MODEL_H
#define GENERATE_MODEL_H

#include "inputs.h"
#include "weights.h"

#define MAX_TAPS 8
#define MAX_GRAPHS 32

/* The largest step that the model must run. */
typedef struct model_limits {
    int64_t tokens, sequences, logit_rows;
    int64_t positions;           /* of one sequence */
    int64_t block_size;          /* in positions; a multiple of the cache's shards */
    int64_t blocks[CACHE_KINDS]; /* with no CACHE_WINDOW blocks, layers with a window use the others */
    int64_t moves;               /* of one kind, in one call of model_move_slots */
    int64_t tree_size;           /* tokens in a part that has `parents`; 0 if none has */
    int64_t replayed_tokens;     /* a step of up to so many tokens, all wanted, is padded and replayed from a graph */
    bool media;
} model_limits;

typedef struct model_options {
    load_options load; /* its dtype is also that of the activations */
    rank_group group;
    int32_t cache_dtype;               /* default: the activations' */
    int64_t expand_from;               /* latent attention expands the cache for a part of at least so many tokens */
    bool plain_prefill;                /* the last MLP and layers that share a cache run on unwanted rows too */
    int64_t taps[MAX_TAPS], tap_count; /* the layers whose inputs are returned as hidden states */
} model_options;

typedef struct cache_half {
    iop_tensor rows, scale; /* only 8-bit rows have a scale */
} cache_half;

typedef struct layer_state {
    cache_half keys, values; /* with latent attention, the rotary keys and the latents */
    cache_kind kind;
    iop_rope_table rope;
} layer_state;

/* One row for each token of the largest step, as wide as any layer needs. */
typedef struct activations {
    iop_tensor residual, delta, normed, qkv, q, attended, gate_up, inner;
    iop_tensor expert_ids, expert_weights, routed;
    iop_tensor per_layer, per_layer_tokens, per_layer_gate;
    iop_tensor media;  /* an encoder's rows on their way in */
    iop_tensor wanted; /* for each wanted row */
} activations;

/* For latent attention, with room for the largest step. */
typedef struct latent_buffers {
    iop_tensor q_latent, q_rope, attended_latent; /* of the absorbed path; the rest are of the expanded one */
    iop_tensor latent, k_rope, keys, values;      /* of the new tokens, or of a chunk of the prefix */
    iop_tensor outs, lses;                        /* three partial results */
} latent_buffers;

/* Only with several ranks. They are vectors, viewed in the shape of each step. */
typedef struct exchange_buffers {
    iop_tensor logits;
    iop_tensor queries, outs, lses; /* of all heads, over this rank's shard of the cache */
} exchange_buffers;

typedef struct step_graph {
    step_shape shape;
    iop_graph *graph;
} step_graph;

typedef struct model {
    arena *memory;
    const model_config *config;
    model_limits limits;
    model_options options;
    model_share share;
    model_weights weights;
    layer_state *layers;
    step_inputs inputs;
    activations buffers;
    latent_buffers latent;
    exchange_buffers exchange;
    mirror logits, hidden_states;
    iop_tensor moved_from, moved_to;
    step_graph graphs[MAX_GRAPHS]; /* from the smallest */
    int64_t graph_count;
    iop_exec exec;
    bool sizing; /* operators are only asked for their workspace */
    int64_t replays;
    double operator_seconds; /* inside the library's calls, and waiting for them */
} model;

/* Everything that the model holds but its graphs lives in `memory`, which also receives its failures. Destroy it
 * whatever the result, before `memory` is released. */
bool model_create(model *m, checkpoint *source, const model_limits *limits, model_options options, arena *memory);

/* A zeroed model is allowed. */
void model_destroy(model *m);

/* Runs a step, and fills in the parts' results. Allocates nothing. */
bool model_forward(model *m, step_part *parts, int64_t count);

/* Copies rows within the caches, as if all reads came before all writes. */
bool model_move_slots(model *m, const slot_moves moves[CACHE_KINDS]);

/* Whether the span's tokens see each other in both directions, so that one step must hold them all. */
static inline bool is_two_way(const model_config *config, const media_span *span) {
    return config->two_way_images && span->visual;
}

#endif
