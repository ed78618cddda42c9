/* What one step of a model is given: new tokens of any number of sequences, and where their caches lie. */
#ifndef GENERATE_STEP_H
#define GENERATE_STEP_H

#include <stdbool.h>

#include "inferop/inferop.h"

#define MROPE_AXES 3

/* Layers with a window have blocks of their own, so that those behind the window can be used again. */
typedef enum cache_kind { CACHE_FULL, CACHE_WINDOW, CACHE_KINDS } cache_kind;

/* Consecutive tokens of a prompt whose embeddings an encoder has made. */
typedef struct media_span {
    int64_t start, count;
    int64_t first_row; /* of the embeddings */
    bool visual;       /* in some models, its tokens see each other in both directions */
} media_span;

/* All of it lies on the host. */
typedef struct media {
    media_span *spans; /* in order */
    int64_t span_count;
    iop_tensor embeddings; /* [rows, hidden] of any float type */
    iop_tensor deepstack;  /* [layers, rows, hidden]: added to the first layers' results; may be absent */
    int32_t *positions;    /* for mrope, [MROPE_AXES, length]; may be NULL */
    int64_t length;
    int64_t shift; /* from a later token's index to its position */
} media;

/* One sequence's share of a step. */
typedef struct step_part {
    const int32_t *tokens;
    int64_t count;
    int64_t cached; /* tokens of the sequence that come before these */
    int64_t wanted; /* how many of the last tokens need logits */
    /* If the tokens form a tree, the index of each one's parent, which comes before it; -1 for the first. */
    const int32_t *parents;
    const int32_t *blocks[CACHE_KINDS]; /* far enough for the last token; entries behind a window are not used */
    const media *media;                 /* may be NULL */

    /* The results, on the host until the model's next step. */
    const float *logits;        /* [wanted, vocabulary] */
    const float *hidden_states; /* [count, tapped layers, hidden] */
} step_part;

/* Rows of one kind of cache, to be copied in each of its layers. */
typedef struct slot_moves {
    int32_t *from, *to;
    int64_t count;
} slot_moves;

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t blocks_for(int64_t tokens, int64_t block_size) {
    return (tokens + block_size - 1) / block_size;
}

static inline int32_t slot_of(const int32_t *blocks, int64_t block_size, int64_t index) {
    return (int32_t)(blocks[index / block_size] * block_size + index % block_size);
}

#endif
