#include "drafter.h"

#include <string.h>

#define LONGEST_NGRAM 4

bool drafter_create(drafter *d, draft_options options, const model *target, arena *memory) {
    *d = (drafter){.options = options};
    if (!options.source) return true;
    d->vocabulary = smaller(target->config->vocabulary, options.source->config.vocabulary);
    model_limits limits = target->limits;
    limits.logit_rows = limits.sequences;
    limits.replayed_tokens = smaller(limits.replayed_tokens, limits.sequences);
    limits.blocks[CACHE_WINDOW] = 0;
    limits.media = false;
    model_options same = target->options;
    same.tap_count = 0;
    d->parts = arena_host(memory, (size_t)limits.sequences, sizeof *d->parts);
    d->candidates = arena_host(memory, (size_t)(limits.sequences * options.depth * options.branches), sizeof(int32_t));
    return model_create(&d->m, options.source, &limits, same, memory);
}

void drafter_destroy(drafter *d) {
    model_destroy(&d->m);
}

int32_t find_child(const guess_tree *tree, int32_t node, int32_t token) {
    for (int32_t child = node + 1; child < tree->count; child++) {
        if (tree->parents[child] == node && tree->tokens[child] == token) return child;
    }
    return 0;
}

bool is_chain(const guess_tree *tree) {
    for (int32_t node = 1; node < tree->count; node++) {
        if (tree->parents[node] != node - 1) return false;
    }
    return true;
}

/* Returns the child, which may have been there already, or 0 if the tree is full. */
static int32_t add_child(guess_tree *tree, int32_t node, int32_t token) {
    const int32_t known = find_child(tree, node, token);
    if (known || tree->count == tree->room) return known;
    tree->tokens[tree->count] = token;
    tree->parents[tree->count] = node;
    return (int32_t)tree->count++;
}

/* Guesses that these `count` tokens come again, and again after that. Returns whether any guess is new. */
static bool add_repetition(guess_tree *tree, const int32_t *tokens, int64_t count) {
    const int64_t before = tree->count;
    int32_t node = 0;
    for (int64_t i = 0; i < tree->depth && (node = add_child(tree, node, tokens[i % count])) != 0;)
        i++;
    return tree->count > before;
}

/* Where the last few tokens have occurred before, what followed them then is a branch. Longer matches come first, and
 * among those the latest. */
static void guess_from_ngrams(guess_tree *tree, const request *r, int64_t branches) {
    const int32_t *end = r->tokens + r->length;
    for (int64_t n = LONGEST_NGRAM; n > 0; n--) {
        for (int64_t next = r->length - 1; next >= n && branches > 0; next--) {
            if (r->tokens[next - 1] == end[-1] && memcmp(r->tokens + next - n, end - n, (size_t)n * sizeof *end) == 0)
                branches -= add_repetition(tree, r->tokens + next, r->length - next);
        }
    }
}

/* The best first. If there are too few tokens, the rest stay 0. */
static void find_best(const float *logits, int64_t vocabulary, int32_t *best, int64_t count) {
    memset(best, 0, (size_t)count * sizeof *best);
    for (int32_t id = 0; id < vocabulary; id++) {
        int64_t place = smaller(id, count);
        for (; place > 0 && logits[id] > logits[best[place - 1]]; place--) {
            if (place < count) best[place] = best[place - 1];
        }
        if (place < count) best[place] = id;
    }
}

static int32_t *candidates_at(const drafter *d, int64_t index, int64_t level) {
    return d->candidates + (index * d->options.depth + level) * d->options.branches;
}

/* One step of the draft model on the last token of each chain, whose best successor lengthens the chain. */
static bool lengthen_chains(drafter *d, sequence *const *sequences, int64_t count, int32_t level) {
    int64_t active = 0;
    for (int64_t i = 0; i < count; i++) {
        if (level >= sequences[i]->tree.depth) continue;
        step_part *part = &d->parts[active++];
        *part = part_of(sequences[i], &sequences[i]->tree.tokens[level], 1, 1);
        part->cached += level;
        part->media = NULL;
    }
    if (active > 0 && !model_forward(&d->m, d->parts, active)) return false;
    const step_part *result = d->parts;
    for (int64_t i = 0; i < count; i++) {
        if (level >= sequences[i]->tree.depth) continue;
        find_best(result++->logits, d->vocabulary, candidates_at(d, i, level), d->options.branches);
        add_child(&sequences[i]->tree, level, *candidates_at(d, i, level));
    }
    return true;
}

/* The draft model's greedy continuation, with its runners-up at each level as leaves. */
static bool guess_from_model(drafter *d, sequence *const *sequences, int64_t count) {
    for (int32_t level = 0; level < d->options.depth; level++) {
        if (!lengthen_chains(d, sequences, count, level)) return false;
    }
    for (int64_t i = 0; i < count; i++) {
        for (int32_t level = 0; level < sequences[i]->tree.depth; level++) {
            for (int64_t rank = 1; rank < d->options.branches; rank++)
                add_child(&sequences[i]->tree, level, candidates_at(d, i, level)[rank]);
        }
    }
    return true;
}

bool drafter_guess(drafter *d, sequence *const *sequences, int64_t count) {
    if (d->options.source) return guess_from_model(d, sequences, count);
    for (int64_t i = 0; i < count; i++) {
        if (sequences[i]->tree.depth > 0) guess_from_ngrams(&sequences[i]->tree, sequences[i]->r, d->options.branches);
    }
    return true;
}

/* An encoder's rows fit only the main model, so the draft model sees the tokens that stand in for them. */
bool drafter_repeat_step(drafter *d, const step_part *parts, int64_t count) {
    if (!d->options.source) return true;
    for (int64_t i = 0; i < count; i++) {
        d->parts[i] = parts[i];
        d->parts[i].wanted = 0;
        d->parts[i].media = NULL;
    }
    return model_forward(&d->m, d->parts, count);
}

bool drafter_repeat_moves(drafter *d, const slot_moves moves[CACHE_KINDS]) {
    return !d->options.source || model_move_slots(&d->m, moves);
}
