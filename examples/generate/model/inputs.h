/* The index tensors of a step: written on the host, then copied to the same place on the device each time. */
#ifndef GENERATE_INPUTS_H
#define GENERATE_INPUTS_H

#include "step.h"

struct model;

/* A tensor on the device and its twin on the host. On a host backend both are the same memory. */
typedef struct mirror {
    iop_tensor host, device;
} mirror;

/* What the layers need to know about each row that they run on. */
typedef struct row_inputs {
    mirror positions;    /* [1 or MROPE_AXES, T] */
    mirror q_starts;     /* [B + 1] */
    mirror last_visible; /* [T] */
    mirror draft_mask;   /* [T, tree_size] */
} row_inputs;

/* Which rows of a call of iop_attention are its keys, where latent attention is expanded. */
enum { STARTS_NEW, STARTS_CHUNK, STARTS_LAST_CHUNK, STARTS_COUNT };

/* With room for the largest step. */
typedef struct step_inputs {
    row_inputs all, wanted;
    mirror token_ids, token_mask, slots[CACHE_KINDS];     /* [T] */
    mirror kv_lens, draft_lens, block_table[CACHE_KINDS]; /* [B] and [B, width] */
    mirror wanted_rows;                                   /* the row among all of each wanted one */
    mirror prefix_slots, chunk_starts; /* of each expanded sequence: [positions] and [STARTS_COUNT, 2] */
    step_part **parts;                 /* [B], in the order of their rows */
} step_inputs;

/* All that decides which calls a step makes. Steps of one shape differ only in what the index tensors hold. */
typedef struct step_shape {
    int64_t tokens, wanted, sequences;
    int64_t expanded; /* the last sequences, for which latent attention takes its expanded path */
    bool trees, media, padded;
} step_shape;

void allocate_inputs(struct model *m);

/* Fails if the step is beyond the model's limits. */
bool measure_step(const struct model *m, const step_part *parts, int64_t count, step_shape *shape);

/* Writes the inputs, fills the rest of `shape` with padding, queues the copies, and tells each part where its results
 * will be. */
void send_inputs(struct model *m, step_part *parts, int64_t count, const step_shape *shape);

static inline int32_t *host_values(const mirror *of) {
    return of->host.data;
}

#endif
