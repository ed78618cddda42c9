#include "neighbours.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* More are smaller than larger, which keeps a sweep short. */
#define LEAST_FACTOR 0.5
#define MOST_FACTOR 1.25

#define HEAD_UNIT 8
#define QUANTISED_UNIT 32 /* mxfp4's group */

/* A multiple of `unit`, spread evenly in its logarithm. A size that does not apply stays 0. */
static int64_t size_near(uint64_t *state, int64_t size, int64_t unit) {
    const double factor = LEAST_FACTOR * pow(MOST_FACTOR / LEAST_FACTOR, next_random(state) * 0x1p-32);
    return size ? unit * (int64_t)fmax(1, round((double)size * factor / (double)unit)) : 0;
}

/* Half of all widths are as round as a model's, and half are anything that the format allows. */
static int64_t width_near(uint64_t *state, int64_t size, bool quantised) {
    return size_near(state, size, next_random(state) % 2 ? 64 : quantised ? QUANTISED_UNIT : 1);
}

static int64_t at_most(int64_t value, int64_t most) {
    return value < most ? value : most;
}

static void move_heads(uint64_t *state, workload *w) {
    if (!w->kv_heads) return;
    const int64_t group = size_near(state, w->q_heads / w->kv_heads, 1);
    w->kv_heads = size_near(state, w->kv_heads, 1);
    w->q_heads = group * w->kv_heads;
    w->head_size = size_near(state, w->head_size, HEAD_UNIT);
}

static void move_batch(uint64_t *state, workload *w) {
    w->tokens = size_near(state, w->tokens, 1);
    w->sequences = size_near(state, w->sequences, 1);
    w->context = size_near(state, w->context, 1);
    w->window = size_near(state, w->window, 1);
    w->chunk = at_most(size_near(state, w->chunk, 1), w->context);
    if (w->context) w->tokens = at_most(w->tokens, w->context);
}

/* Every group keeps enough experts for a token to choose all of its own there. */
static void move_experts(uint64_t *state, workload *w) {
    const int64_t groups = w->groups ? w->groups : 1;
    w->experts = size_near(state, w->experts, groups);
    w->top_k = at_most(size_near(state, w->top_k, 1), w->experts / groups);
}

workload random_neighbour(const workload *centre, uint64_t seed, int index) {
    uint64_t state = seed * NEIGHBOURS + (uint64_t)index;
    for (const char *letter = centre->name; *letter; letter++)
        state ^= (uint64_t)next_random(&state) * (unsigned char)*letter;
    workload w = *centre;
    const bool quantised = w.format != IOP_FORMAT_DENSE;
    move_heads(&state, &w);
    move_batch(&state, &w);
    move_experts(&state, &w);
    w.k = width_near(&state, w.k, quantised);
    w.n = width_near(&state, w.n, quantised && w.build != build_linear); /* elsewhere, a second weight's columns */
    return w;
}

sizes_text describe_sizes(const workload *w) {
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {{"sequences", w->sequences},
                 {"tokens", w->tokens},
                 {"context", w->context},
                 {"chunk", w->chunk},
                 {"window", w->window},
                 {"q_heads", w->q_heads},
                 {"kv_heads", w->kv_heads},
                 {"head_size", w->head_size},
                 {"n", w->n},
                 {"k", w->k},
                 {"experts", w->experts},
                 {"top_k", w->top_k}};
    sizes_text made = {""};
    for (size_t i = 0, used = 0; i < COUNT(sizes) && used < sizeof made.text; i++) {
        if (sizes[i].value)
            used += (size_t)snprintf(made.text + used, sizeof made.text - used, "%s%s=%" PRId64, used ? " " : "",
                                     sizes[i].name, sizes[i].value);
    }
    return made;
}

int typical_neighbour(const double shares[NEIGHBOURS], int index) {
    int order[NEIGHBOURS], count = 0;
    for (int other = 0; other < NEIGHBOURS; other++) {
        if (other == index) continue;
        int place = count++;
        for (; place > 0 && shares[order[place - 1]] > shares[other]; place--)
            order[place] = order[place - 1];
        order[place] = other;
    }
    return order[count / 2];
}
