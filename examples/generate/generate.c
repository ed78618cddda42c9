#include "generate.h"

#include <inttypes.h>
#include <math.h>

#include "clock.h"

typedef struct sequence {
    generation *g;
    model m;
    int32_t *counting; /* 0, 1, 2, ... */
} sequence;

static bool choose_token(const float *logits, int64_t vocabulary, int64_t position, int32_t *token, problem *why) {
    *token = 0;
    for (int32_t id = 0; id < vocabulary; id++) {
        if (!isfinite(logits[id])) {
            return FAIL(why,
                        "the logits of position %" PRId64 " are not finite: a weight is damaged, or --dtype overflowed",
                        position);
        }
        if (logits[id] > logits[*token]) *token = id;
    }
    return true;
}

/* Runs `count` positions from `first`, and adds a token if they reach the last one known. */
static bool run_positions(sequence *s, int64_t first, int64_t count) {
    generation *g = s->g;
    const int64_t end = first + count, vocabulary = s->m.config->vocabulary;
    const bool adds_token = end >= g->prompt_length;
    const int64_t wanted = g->logits ? count : adds_token;
    /* A lone sequence takes the cache's blocks in order. */
    step_part part = {
        .tokens = g->tokens + first, .count = count, .cached = first, .wanted = wanted, .blocks = {s->counting}};
    problem *why = s->m.memory->why;
    if (!model_forward(&s->m, &part, 1)) return false;
    if (g->logits && !logits_file_write(g->logits, part.logits, (size_t)(wanted * vocabulary), why)) return false;
    return !adds_token ||
           choose_token(part.logits + (wanted - 1) * vocabulary, vocabulary, end - 1, &g->tokens[end], why);
}

static bool create_sequence(sequence *s, checkpoint *source, arena *memory) {
    const generation *g = s->g;
    const int64_t positions = generation_positions(g) > 0 ? generation_positions(g) : 1;
    const int64_t tokens = smaller(g->chunk, g->prompt_length);
    const model_limits limits = {.tokens = tokens,
                                 .sequences = 1,
                                 .logit_rows = g->logits ? tokens : 1,
                                 .positions = positions,
                                 .block_size = 16,
                                 .blocks = {blocks_for(positions, 16)}};
    if (!model_create(&s->m, source, &limits, g->options, memory)) return false;
    s->counting = arena_host(memory, (size_t)positions, sizeof *s->counting);
    if (!s->counting) return false;
    for (int32_t i = 0; i < positions; i++)
        s->counting[i] = i;
    return true;
}

bool generate(generation *g, checkpoint *source, arena *memory) {
    sequence s = {.g = g};
    if (!create_sequence(&s, source, memory)) return false;
    const int64_t positions = generation_positions(g), prompt = smaller(g->prompt_length, positions);
    const double start = clock_seconds();
    for (int64_t first = 0; first < prompt; first += g->chunk) {
        if (!run_positions(&s, first, smaller(g->chunk, prompt - first))) return false;
    }
    g->prefill_seconds = clock_seconds() - start;
    for (int64_t position = prompt; position < positions; position++) {
        if (!run_positions(&s, position, 1)) return false;
    }
    g->decode_seconds = clock_seconds() - start - g->prefill_seconds;
    return true;
}
