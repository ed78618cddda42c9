/* Greedy generation for one sequence: its prompt in chunks, then a token at a time. */
#ifndef GENERATE_GENERATE_H
#define GENERATE_GENERATE_H

#include "logits_file.h"
#include "model/model.h"

typedef struct generation {
    int32_t *tokens; /* the prompt, with room for the new ones behind it */
    int64_t prompt_length, new_tokens;
    int64_t chunk; /* the most tokens in one step */
    model_options options;
    logits_file *logits; /* receives every position's logits; may be NULL */
    double prefill_seconds, decode_seconds;
} generation;

/* The positions that go through the model: all but the last token's. */
static inline int64_t generation_positions(const generation *g) {
    return g->prompt_length - 1 + g->new_tokens;
}

/* Loads the model into `memory`, and fills in the new tokens and the times. */
bool generate(generation *g, checkpoint *source, arena *memory);

#endif
