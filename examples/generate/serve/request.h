/* A prompt to continue, and the engine's state for one that is running. */
#ifndef GENERATE_REQUEST_H
#define GENERATE_REQUEST_H

#include "block_manager.h"

#define MAX_DRAFT_DEPTH 15
#define MAX_DRAFT_BRANCHES 4
#define MAX_TREE (1 + MAX_DRAFT_DEPTH * MAX_DRAFT_BRANCHES)

typedef struct request {
    int32_t *tokens; /* the prompt, with room for the new ones behind it */
    int64_t prompt_length, new_tokens;
    const media *media; /* may be NULL */
    bool scores_prompt; /* every position's logits are wanted, not only those that choose a token */
    void *user;

    /* The engine's. */
    int64_t length; /* of the tokens known so far */
    bool finished;
    problem why; /* if it failed */
    struct request *next;
} request;

/* The last known token, and guesses at those that follow it. */
typedef struct guess_tree {
    int32_t tokens[MAX_TREE], parents[MAX_TREE];
    int64_t count;
    int64_t room, depth; /* the most tokens, and the most guesses on one path */
} guess_tree;

typedef struct sequence {
    request *r;
    block_list cache;
    guess_tree tree;
    int64_t next_cached; /* once the current step is accepted */
} sequence;

/* The positions that go through the model: all but the last token's. */
static inline int64_t request_positions(const request *r) {
    return r->prompt_length - 1 + r->new_tokens;
}

/* The rows of the rotary table that it needs. With mrope, positions can run ahead of the tokens. */
static inline int64_t request_reach(const request *r) {
    const int64_t tokens = request_positions(r);
    return r->media ? larger(tokens, larger(tokens, r->prompt_length) + r->media->shift) : tokens;
}

/* The sequence's next `count` tokens, which need not be the request's own. */
static inline step_part part_of(const sequence *s, const int32_t *tokens, int64_t count, int64_t wanted) {
    return (step_part){.tokens = tokens,
                       .count = count,
                       .cached = s->cache.cached,
                       .wanted = wanted,
                       .blocks = {s->cache.blocks[CACHE_FULL], s->cache.blocks[CACHE_WINDOW]},
                       .media = s->r->media};
}

#endif
