/* The serving loop: requests join and leave, and each step runs all that are under way. Decoding is greedy. */
#ifndef GENERATE_ENGINE_H
#define GENERATE_ENGINE_H

#include "drafter.h"

/* Gets a position's logits, and its hidden states if layers are tapped. Each request's positions come in order. */
typedef void position_observer(void *user, const request *r, int64_t position, const float *logits,
                               const float *hidden_states);

typedef struct engine_options {
    model_options model;
    draft_options draft;
    int64_t batch;      /* the most requests under way */
    int64_t chunk;      /* the most prompt tokens in one step */
    int64_t max_length; /* the most positions of one request */
    int64_t block_size, cache_blocks;
    bool graphs;
    bool many_requests, media, scores_prompts; /* what to be ready for */
    position_observer *observe;                /* may be NULL */
    void *user;
} engine_options;

typedef struct phase_totals {
    int64_t tokens, steps;
    double seconds, operator_seconds;
} phase_totals;

typedef struct engine_totals {
    phase_totals prefill; /* of steps with prompt tokens, counting those */
    phase_totals decode;  /* of the other steps, counting the tokens that they add */
    int64_t mixed_steps;  /* with both prompt tokens and decoding */
    int64_t short_steps;  /* in which a request waited for blocks */
    int64_t most_running, guesses, accepted, compacted;
} engine_totals;

typedef struct engine {
    engine_options options;
    model m;
    drafter drafts;
    block_manager blocks;
    request *first_waiting, *last_waiting;
    int64_t waiting_count;
    sequence *running; /* from the oldest; behind them, the unused ones */
    int64_t running_count;
    sequence **scheduled; /* in this step, with... */
    step_part *parts;     /* ...their shares of it */
    int64_t part_count;
    engine_totals totals;
} engine;

/* Takes all the memory that it will ever need from `memory`, which also receives its failures. Destroy it whatever the
 * result, before `memory` is released. A zeroed engine may be destroyed too. */
bool engine_create(engine *e, checkpoint *source, const engine_options *options, arena *memory);
void engine_destroy(engine *e);

/* The request must stay where it is until it is finished. One that can never run fails at once. */
void engine_submit(engine *e, request *r);

static inline bool engine_is_busy(const engine *e) {
    return e->running_count + e->waiting_count > 0;
}

/* Returns false if the engine itself failed. A request's own failure only finishes that request. */
bool engine_step(engine *e);

#endif
