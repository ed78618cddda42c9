/* The block manager against a pretend cache, in which a slot holds a hash of the prefix that was written to it. */
#include "serve/block_manager.h"
#include "support/random.h"
#include "support/suite.h"

enum { SEQUENCES = 5, LONGEST = 40, TREE = 4, CHUNK = 12, STEPS = 300 };

typedef struct pretend_sequence {
    block_list list;
    int32_t tokens[LONGEST];
    int64_t length; /* 0 while it is not running */
    int64_t end;    /* of the tokens that this step adds */
} pretend_sequence;

typedef struct world {
    rng random;
    block_manager b;
    uint64_t *slots[CACHE_KINDS];
    pretend_sequence sequences[SEQUENCES];
} world;

static uint64_t prefix_hash(const pretend_sequence *s, int64_t index) {
    rng hash = {0};
    for (int64_t i = 0; i <= index; i++)
        hash.state = random_bits(&hash) + (uint64_t)s->tokens[i];
    /* Beyond the shareable tokens, rows also depend on which sequence it is. */
    return hash.state + (index < s->list.shareable ? 0 : (uintptr_t)s);
}

static cache_kind kinds_in(const world *w) {
    return w->b.settings.window ? CACHE_KINDS : CACHE_WINDOW;
}

static uint64_t *slot_at(const world *w, const pretend_sequence *s, cache_kind kind, int64_t index) {
    assert_in_range(s->list.blocks[kind][index / w->b.settings.block_size], 0, w->b.pools[kind].size - 1);
    return &w->slots[kind][slot_of(s->list.blocks[kind], w->b.settings.block_size, index)];
}

/* Two tokens, and mostly one of them, make for many common prefixes. */
static bool try_to_start(world *w, pretend_sequence *s) {
    const int64_t capacity = w->b.pools[CACHE_FULL].size * w->b.settings.block_size;
    const int64_t length = random_int(&w->random, 1, smaller(LONGEST, capacity));
    for (int64_t i = 0; i < length; i++)
        s->tokens[i] = one_in(&w->random, 8);
    s->list.shareable = one_in(&w->random, 5) ? random_int(&w->random, 0, length) : INT64_MAX;
    const bool alone = w->b.pools[CACHE_FULL].idle == w->b.pools[CACHE_FULL].size && w->b.promised == 0;
    s->length = blocks_admit(&w->b, &s->list, s->tokens, length - 1, length) ? length : 0;
    assert_true(s->length > 0 || !alone);
    return s->length > 0;
}

static void make_moves(world *w) {
    for (cache_kind kind = 0; kind < CACHE_KINDS; kind++) {
        slot_moves *moves = &w->b.moves[kind];
        uint64_t read[SEQUENCES * LONGEST] = {0};
        assert_in_range(moves->count, 0, w->b.settings.moves);
        for (int64_t i = 0; i < moves->count; i++)
            read[i] = w->slots[kind][moves->from[i]];
        for (int64_t i = 0; i < moves->count; i++)
            w->slots[kind][moves->to[i]] = read[i];
        moves->count = 0;
    }
}

/* Writes the new tokens, and then rows that stand for rejected guesses. */
static void write_rows(const world *w, const pretend_sequence *s) {
    for (cache_kind kind = 0; kind < kinds_in(w); kind++) {
        for (int64_t i = s->list.cached; i < s->list.held * w->b.settings.block_size; i++)
            *slot_at(w, s, kind, i) = i < s->end ? prefix_hash(s, i) : 0;
    }
}

static void check_visible_rows(const world *w, const pretend_sequence *s) {
    for (int64_t i = 0; i < s->end; i++) {
        assert_int_equal(*slot_at(w, s, CACHE_FULL, i), prefix_hash(s, i));
        if (w->b.settings.window && i > s->list.cached - w->b.settings.window)
            assert_int_equal(*slot_at(w, s, CACHE_WINDOW, i), prefix_hash(s, i));
    }
}

static void finish_sequence(world *w, pretend_sequence *s) {
    blocks_release(&w->b, &s->list);
    s->length = 0;
}

#define FOR_EACH_RUNNING(s, w)                                                                                         \
    for (pretend_sequence * (s) = (w)->sequences; (s) < (w)->sequences + SEQUENCES; (s)++)                             \
        if ((s)->length > 0)

static void run_pretend_step(world *w) {
    int64_t budget = CHUNK;
    for (pretend_sequence *s = w->sequences; s < w->sequences + SEQUENCES; s++) {
        if (s->length == 0 && (one_in(&w->random, 2) || !try_to_start(w, s))) continue;
        const int64_t from_chunk = random_int(&w->random, 0, budget);
        budget -= from_chunk;
        blocks_grow(&w->b, &s->list, smaller(s->list.cached + from_chunk + TREE, s->length));
        s->end = smaller(s->list.cached + from_chunk + random_int(&w->random, 1, TREE), s->length);
    }
    assert_true(w->b.promised >= 0 && w->b.promised <= w->b.pools[CACHE_FULL].idle);
    assert_true(w->b.pools[CACHE_WINDOW].idle >= 0);
    make_moves(w);
    FOR_EACH_RUNNING(s, w) write_rows(w, s);
    FOR_EACH_RUNNING(s, w) check_visible_rows(w, s);
    FOR_EACH_RUNNING(s, w) {
        blocks_commit(&w->b, &s->list, s->tokens, s->end);
        if (s->end == s->length || one_in(&w->random, 30)) finish_sequence(w, s);
    }
}

static void create_world(world *w, arena *memory) {
    block_settings settings = {.block_size = RANDOM_CHOICE(&w->random, 1, 2, 3, 8),
                               .window = RANDOM_CHOICE(&w->random, 0, 1, 2, 7, 100),
                               .copies = !one_in(&w->random, 4)};
    settings.blocks[CACHE_FULL] = blocks_for(RANDOM_CHOICE(&w->random, 10, 50, 100, 600), settings.block_size);
    settings.blocks[CACHE_WINDOW] = window_blocks_needed(&settings, SEQUENCES, TREE, CHUNK);
    settings.moves = settings.copies ? SEQUENCES * settings.block_size : 0;
    assert_true(blocks_create(&w->b, &settings, memory));
    for (cache_kind kind = 0; kind < CACHE_KINDS; kind++) {
        w->slots[kind] = arena_host(memory, (size_t)(settings.blocks[kind] * settings.block_size), sizeof(uint64_t));
        for (size_t i = 0; i < SEQUENCES; i++)
            w->sequences[i].list.blocks[kind] = arena_host(memory, LONGEST, sizeof(int32_t));
    }
    assert_false(failed(memory->why));
}

static void sequences_see_their_own_rows_and_give_every_block_back(const test_env *env) {
    FOR_EACH_SEED(seed, 200) {
        arena memory = {.ctx = env->ctx, .why = &(problem){0}};
        world w = {.random = {seed}};
        create_world(&w, &memory);
        for (int step = 0; step < STEPS; step++)
            run_pretend_step(&w);
        FOR_EACH_RUNNING(s, &w) finish_sequence(&w, s);
        for (cache_kind kind = 0; kind < CACHE_KINDS; kind++)
            assert_int_equal(w.b.pools[kind].idle, w.b.pools[kind].size);
        assert_int_equal(w.b.promised, 0);
        assert_true(w.b.shared_tokens > 0);
        arena_release(&memory);
    }
}

int main(int argc, char **argv) {
    ADD_TEST(sequences_see_their_own_rows_and_give_every_block_back, ON_DEFAULT);
    return suite_run(argc, argv);
}
