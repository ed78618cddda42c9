#include "generate.h"

#include <inttypes.h>
#include <math.h>

#include "clock.h"

typedef struct sequence {
    generation *g;
    model m;
    int32_t *counting; /* 0, 1, 2, ... */
    float *logits;
} sequence;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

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
    const int32_t q_starts[] = {0, (int32_t)count}, kv_len = (int32_t)end;
    /* A lone sequence takes the cache's blocks in order, so a position is its own slot. */
    const iop_tensor positions = iop_tensor_1d(s->counting + first, IOP_I32, count);
    const step host = {.token_ids = iop_tensor_1d(g->tokens + first, IOP_I32, count),
                       .positions = positions,
                       .slots = positions,
                       .q_starts = iop_tensor_1d(q_starts, IOP_I32, 2),
                       .kv_lens = iop_tensor_1d(&kv_len, IOP_I32, 1),
                       .block_table = iop_tensor_2d(s->counting, IOP_I32, 1, s->m.inputs.block_table.shape[1]),
                       .logit_rows = iop_tensor_1d(s->counting + count - wanted, IOP_I32, wanted)};
    problem *why = s->m.memory->why;
    if (!model_forward(&s->m, &host, s->logits)) return false;
    if (g->logits && !logits_file_write(g->logits, s->logits, (size_t)(wanted * vocabulary), why)) return false;
    return !adds_token ||
           choose_token(s->logits + (wanted - 1) * vocabulary, vocabulary, end - 1, &g->tokens[end], why);
}

static bool create_sequence(sequence *s, checkpoint *source, arena *memory) {
    const generation *g = s->g;
    const int64_t positions = generation_positions(g) > 0 ? generation_positions(g) : 1;
    const int64_t tokens = smaller(g->chunk, g->prompt_length);
    const model_limits limits = {.tokens = tokens,
                                 .sequences = 1,
                                 .logit_rows = g->logits ? tokens : 1,
                                 .positions = positions,
                                 .cache_blocks = blocks_for(positions)};
    if (!model_create(&s->m, source, &limits, g->options, memory)) return false;
    s->logits = arena_host(memory, (size_t)(limits.logit_rows * source->config.vocabulary), sizeof *s->logits);
    s->counting = arena_host(memory, (size_t)positions, sizeof *s->counting);
    if (!s->logits || !s->counting) return false;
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
