/* One step of the serving loop: schedule, run, accept. docs/integrating.md walks through it. */
#include <float.h>
#include <inttypes.h>

#include "clock.h"
#include "engine.h"

/* Where the prompt's tokens end that go through the model. */
static int64_t prompt_end(const request *r) {
    return smaller(r->prompt_length, request_positions(r));
}

static bool is_decoding(const sequence *s) {
    return s->cache.cached >= s->r->prompt_length;
}

/* Each sequence that is past its prompt runs its last token, with the drafter's guesses behind it. */
static bool schedule_decodes(engine *e) {
    for (sequence *s = e->running; s < e->running + e->running_count; s++) {
        if (!is_decoding(s)) continue;
        const int64_t cached = s->cache.cached, reserved = s->cache.reserved * e->options.block_size;
        s->tree.tokens[0] = s->r->tokens[cached];
        s->tree.parents[0] = -1;
        s->tree.count = 1;
        s->tree.room = smaller(draft_tree_size(&e->options.draft), reserved - cached);
        s->tree.depth = smaller(e->options.draft.depth, request_positions(s->r) - cached - 1);
        blocks_grow(&e->blocks, &s->cache, cached + s->tree.room);
        e->scheduled[e->part_count++] = s;
    }
    if (!drafter_guess(&e->drafts, e->scheduled, e->part_count)) return false;
    for (int64_t i = 0; i < e->part_count; i++) {
        const guess_tree *tree = &e->scheduled[i]->tree;
        e->parts[i] = part_of(e->scheduled[i], tree->tokens, tree->count, tree->count);
        e->parts[i].parents = is_chain(tree) ? NULL : tree->parents; /* a chain needs only the causal mask */
        e->totals.guesses += tree->count - 1;
    }
    return true;
}

/* Equal ids mean equal rows only up to the first embedding or position that the request brings itself. */
static int64_t shareable_tokens(const media *given) {
    if (!given) return INT64_MAX;
    int64_t count = given->span_count ? given->spans[0].start : INT64_MAX;
    for (int64_t i = 0; given->positions && i < MROPE_AXES * given->length; i++) {
        if (given->positions[i] != i % given->length) count = smaller(count, i % given->length);
    }
    return count;
}

/* Starts the request that has waited longest, if there are blocks for it. */
static bool admit(engine *e) {
    if (e->waiting_count == 0 || e->running_count == e->options.batch) return false;
    sequence *s = &e->running[e->running_count];
    request *r = e->first_waiting;
    s->r = r;
    s->cache.shareable = shareable_tokens(r->media);
    /* The cache holds no logits, so a token whose logits are wanted must run. */
    const int64_t reusable = r->scores_prompt ? 0 : prompt_end(r) - 1;
    if (!blocks_admit(&e->blocks, &s->cache, r->tokens, reusable, request_positions(r))) {
        e->totals.short_steps++;
        return false;
    }
    e->first_waiting = r->next;
    e->waiting_count--;
    e->totals.most_running = larger(e->totals.most_running, ++e->running_count);
    return true;
}

/* An image whose tokens see each other is left whole for the next step. */
static int64_t chunk_end(const engine *e, const sequence *s, int64_t budget) {
    const int64_t end = smaller(s->cache.cached + budget, prompt_end(s->r));
    for (int64_t i = 0; s->r->media && i < s->r->media->span_count; i++) {
        const media_span *span = &s->r->media->spans[i];
        if (is_two_way(e->m.config, span) && span->start < end && end < span->start + span->count) return span->start;
    }
    return end;
}

/* Prompts share one chunk, the oldest first. Returns the tokens scheduled. */
static int64_t schedule_prompts(engine *e) {
    int64_t budget = e->options.chunk;
    for (int64_t i = 0; budget > 0 && (i < e->running_count || admit(e)); i++) {
        sequence *s = &e->running[i];
        const int64_t end = chunk_end(e, s, budget), count = end - s->cache.cached;
        if (count <= 0) continue;
        const int64_t wanted = s->r->scores_prompt ? count : end == s->r->prompt_length;
        blocks_grow(&e->blocks, &s->cache, end);
        e->parts[e->part_count] = part_of(s, s->r->tokens + s->cache.cached, count, wanted);
        e->scheduled[e->part_count++] = s;
        budget -= count;
    }
    return e->options.chunk - budget;
}

static bool make_moves(engine *e) {
    slot_moves *moves = e->blocks.moves;
    const bool moved =
        moves[CACHE_FULL].count == 0 || (model_move_slots(&e->m, moves) && drafter_repeat_moves(&e->drafts, moves));
    moves[CACHE_FULL].count = moves[CACHE_WINDOW].count = 0;
    return moved;
}

/* -1 if a logit is not finite. */
static int32_t best_token(const float *logits, int64_t vocabulary) {
    int32_t token = 0;
    float best = -FLT_MAX;
    for (int32_t id = 0; id < vocabulary; id++) {
        if (logits[id] <= best && logits[id] >= -FLT_MAX) continue;
        if (!(logits[id] > best && logits[id] <= FLT_MAX)) return -1;
        best = logits[id];
        token = id;
    }
    return token;
}

/* Takes the result of the part's token `index`, which stands at `position`. Returns whether it added a token. */
static bool take_result(const engine *e, request *r, const step_part *part, int64_t index, int64_t position) {
    const model_config *config = e->m.config;
    const float *logits = part->logits + (index - (part->count - part->wanted)) * config->vocabulary;
    const int64_t tapped = e->options.model.tap_count * config->hidden;
    if (e->options.observe)
        e->options.observe(e->options.user, r, position, logits, tapped ? part->hidden_states + index * tapped : NULL);
    if (position + 1 < r->length) return false;
    const int32_t token = best_token(logits, config->vocabulary);
    if (token < 0) {
        return FAIL(&r->why,
                    "the logits of position %" PRId64 " are not finite: a weight or an embedding is damaged, or "
                    "--dtype overflowed",
                    position);
    }
    r->tokens[r->length++] = token;
    return true;
}

static void accept_prompt(const engine *e, sequence *s, const step_part *part) {
    for (int64_t index = part->count - part->wanted; index < part->count; index++)
        take_result(e, s->r, part, index, part->cached + index);
    s->next_cached = part->cached + part->count;
}

/* Follows the tree for as long as the model agrees with it. The rows of that path move together in the cache; the other
 * guesses' rows are simply written over later. */
static void accept_path(engine *e, sequence *s, const step_part *part) {
    request *r = s->r;
    int64_t position = part->cached;
    for (int32_t node = 0; take_result(e, r, part, node, position);) {
        node = find_child(&s->tree, node, r->tokens[r->length - 1]);
        if (node == 0) break;
        blocks_move_token(&e->blocks, &s->cache, part->cached + node, ++position);
        e->totals.accepted++;
    }
    s->next_cached = position + 1;
}

/* Finished sequences give their blocks back, and the others close ranks. */
static void commit_and_retire(engine *e) {
    for (int64_t i = 0; i < e->part_count; i++) {
        sequence *s = e->scheduled[i];
        if (!failed(&s->r->why)) blocks_commit(&e->blocks, &s->cache, s->r->tokens, s->next_cached);
        s->r->finished = failed(&s->r->why) || s->next_cached == request_positions(s->r);
        if (s->r->finished) blocks_release(&e->blocks, &s->cache);
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < e->running_count; i++) {
        if (e->running[i].r->finished) continue;
        const sequence staying = e->running[i];
        e->running[i] = e->running[kept];
        e->running[kept++] = staying;
    }
    e->running_count = kept;
}

static double operator_seconds(const engine *e) {
    return e->m.operator_seconds + e->drafts.m.operator_seconds;
}

bool engine_step(engine *e) {
    if (!engine_is_busy(e)) return true;
    const double start = clock_seconds(), operators_before = operator_seconds(e);
    const int64_t accepted_before = e->totals.accepted;

    /* Decodes come first: a draft model writes to their blocks at once, and admissions may yet copy from idle ones. */
    e->part_count = 0;
    if (!schedule_decodes(e)) return false;
    const int64_t decodes = e->part_count, prompt_tokens = schedule_prompts(e);
    if (!make_moves(e) || !model_forward(&e->m, e->parts, e->part_count)) return false;
    if (!drafter_repeat_step(&e->drafts, e->parts, e->part_count)) return false;

    for (int64_t i = 0; i < decodes; i++)
        accept_path(e, e->scheduled[i], &e->parts[i]);
    for (int64_t i = decodes; i < e->part_count; i++)
        accept_prompt(e, e->scheduled[i], &e->parts[i]);
    e->totals.compacted += e->blocks.moves[CACHE_FULL].count;
    if (!make_moves(e)) return false;
    commit_and_retire(e);

    phase_totals *phase = prompt_tokens ? &e->totals.prefill : &e->totals.decode;
    phase->steps++;
    phase->tokens += prompt_tokens ? prompt_tokens : decodes + e->totals.accepted - accepted_before;
    phase->seconds += clock_seconds() - start;
    phase->operator_seconds += operator_seconds(e) - operators_before;
    e->totals.mixed_steps += prompt_tokens && decodes;
    return !failed(e->m.memory->why);
}
