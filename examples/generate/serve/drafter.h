/* Guesses at each sequence's next tokens. Wrong guesses cost time, and never change a result. */
#ifndef GENERATE_DRAFTER_H
#define GENERATE_DRAFTER_H

#include "model/model.h"
#include "request.h"

typedef struct draft_options {
    int64_t depth;      /* guesses on one path; 0 for none at all */
    int64_t branches;   /* with 1, the tree is a chain */
    checkpoint *source; /* of a smaller model that guesses; without one, n-grams do */
} draft_options;

/* A draft model has a cache of its own, but the main model's CACHE_FULL block numbers. It repeats that model's steps
 * and moves, so shared prefixes and accepted guesses hold for it too. */
typedef struct drafter {
    draft_options options;
    model m;
    step_part *parts;
    int32_t *candidates; /* [sequences, depth, branches] */
    int64_t vocabulary;  /* that both models know; one may have more padding than the other */
} drafter;

static inline int64_t draft_tree_size(const draft_options *options) {
    return 1 + options->depth * options->branches;
}

/* Takes the main model's limits and options. Destroy it whatever the result. */
bool drafter_create(drafter *d, draft_options options, const model *target, arena *memory);
void drafter_destroy(drafter *d);

/* Grows each sequence's tree, which holds only its root. */
bool drafter_guess(drafter *d, sequence *const *sequences, int64_t count);

bool drafter_repeat_step(drafter *d, const step_part *parts, int64_t count);
bool drafter_repeat_moves(drafter *d, const slot_moves moves[CACHE_KINDS]);

/* The index of the node's child with this token, or 0 if it has none. */
int32_t find_child(const guess_tree *tree, int32_t node, int32_t token);

bool is_chain(const guess_tree *tree);

#endif
