/* attention and merge_attention on inputs whose results can be worked out by hand. */
#include <stdlib.h>

#include "support/literals.h"

enum { MOST = 1024 };

/* One sequence with one head of size 1. Unless a test says otherwise, q is 0, every key is 1, and value j is j. */
typedef struct scene {
    float q[MOST], k[MOST], v[MOST], out[MOST], lse[MOST];
    int32_t q_starts[2], kv_len, block;
    iop_attention_args args;
} scene;

static iop_attention_args *set_scene(scene *s, int32_t queries, int32_t keys) {
    *s = (scene){.q_starts = {0, queries}, .kv_len = keys};
    fill_floats(s->k, MOST, NAN);
    fill_floats(s->v, MOST, NAN);
    fill_floats(s->k, keys, 1);
    for (int32_t j = 0; j < keys; j++)
        s->v[j] = (float)j;
    s->args = (iop_attention_args){.struct_size = sizeof s->args,
                                   .q = F32(s->q, queries, 1, 1),
                                   .q_starts = VIEW(s->q_starts, IOP_I32, 2),
                                   .k_cache = F32(s->k, 1, MOST, 1, 1),
                                   .v_cache = F32(s->v, 1, MOST, 1, 1),
                                   .block_table = VIEW(&s->block, IOP_I32, 1, 1),
                                   .kv_lens = VIEW(&s->kv_len, IOP_I32, 1),
                                   .out = F32(s->out, queries, 1, 1),
                                   .lse = F32(s->lse, queries, 1),
                                   .causal = 1};
    return &s->args;
}

static void play(const test_env *env, scene *s) {
    fill_floats(s->out, MOST, NAN);
    fill_floats(s->lse, MOST, NAN);
    EXPECT_OK(iop_attention(env->ctx, &s->args, NULL));
}

static void expect_outputs(const test_env *env, scene *s, iop_tensor expected) {
    play(env, s);
    for (int64_t t = 0; t < expected.shape[0]; t++)
        EXPECT_NEAR(s->out[t], iop_float_at(&expected, t), 1e-5);
}

static void lse_is_a_natural_log(const test_env *env) {
    scene s;
    set_scene(&s, 1, 4);
    expect_outputs(env, &s, FLOATS(1.5f));
    EXPECT_NEAR(s.lse[0], 1.386294, 1e-6);
}

static void query_without_keys_gives_zero(const test_env *env) {
    scene s;
    set_scene(&s, 3, 1);
    s.v[0] = 7;
    expect_outputs(env, &s, FLOATS(0, 0, 7));
    EXPECT_NEAR(s.lse[1], -INFINITY, 0);

    s.args.sinks = FLOATS(2);
    s.kv_len = 0;
    s.block = -1;
    s.q_starts[1] = 2; /* the third row is now padding */
    expect_outputs(env, &s, FLOATS(0, 0, 0));
    EXPECT_NEAR(s.lse[1], 2, 1e-6);
    EXPECT_NEAR(s.lse[2], -INFINITY, 0);
}

static void window_counts_the_query_itself(const test_env *env) {
    scene s;
    set_scene(&s, 4, 12)->sliding_window = 8;
    expect_outputs(env, &s, FLOATS(4.5f, 5.5f, 6.5f, 7.5f));

    set_scene(&s, 256, 256)->sliding_window = 4;
    play(env, &s);
    for (int t = 0; t < 256; t++)
        EXPECT_NEAR(s.out[t], t < 3 ? t / 2.0 : t - 1.5, 1e-4);
}

static void chunks_spans_and_lookahead_bound_the_keys(const test_env *env) {
    scene s;
    set_scene(&s, 4, 10)->chunk = 4;
    expect_outputs(env, &s, FLOATS(5, 5.5f, 8, 8.5f));
    set_scene(&s, 4, 10)->last_visible = INDICES(8, 8, 8, 2);
    expect_outputs(env, &s, FLOATS(4, 4, 4, 1));
    set_scene(&s, 4, 10)->lookahead = iop_given_int(2);
    s.args.causal = 0;
    s.args.sliding_window = 3;
    expect_outputs(env, &s, FLOATS(6, 7, 7.5f, 8));

    set_scene(&s, 4, 2)->chunk = 4; /* positions -2 and -1 lie in a chunk of their own */
    s.args.causal = 0;
    expect_outputs(env, &s, FLOATS(0, 0, 0.5f, 0.5f));
}

static void huge_limits_mean_no_limit(const test_env *env) {
    scene s;
    set_scene(&s, 2, 5)->lookahead = iop_given_int(INT64_MAX);
    s.args.sliding_window = s.args.chunk = s.args.max_kv_len = INT64_MAX;
    s.args.last_visible = LIST(int64_t, IOP_I64, INT64_MAX, INT64_MIN);
    expect_outputs(env, &s, FLOATS(2, 0));
}

/* Keys 4 to 7 are a root, its two children, and a child of the second: at depths 4, 5, 5 and 6. */
static void draft_nodes_sit_at_their_depth(const test_env *env) {
    const iop_tensor tree = ROWS(4, LIST(uint8_t, IOP_U8, 1, 0, 0, 0, 1, 1, 0, 0, 1, 0, 1, 0, 1, 0, 1, 1));
    scene s;
    set_scene(&s, 4, 8)->draft_mask = tree;
    s.args.sliding_window = 3;
    expect_outputs(env, &s, FLOATS(3, 4, (3 + 4 + 6) / 3.0f, (4 + 6 + 7) / 3.0f));

    s.args.sliding_window = 2;
    s.args.alibi_slopes = FLOATS(logf(3)); /* the parent gets a third of the node's own weight */
    expect_outputs(env, &s, FLOATS(3.75f, 4.75f, 5.5f, 6.75f));
}

/* With two shards of stride 2, the second holds positions 2, 3 and 6 of 7. */
static void shard_holds_its_positions_packed(const test_env *env) {
    scene s;
    set_scene(&s, 6, 3)->shard_count = 2;
    s.args.shard_index = 1;
    s.args.shard_stride = 2;
    s.kv_len = 7;
    memcpy(s.v, (float[]){2, 3, 6}, 3 * sizeof(float));
    expect_outputs(env, &s, FLOATS(0, 2, 2.5f, 2.5f, 2.5f, 11 / 3.0f));
}

static void sink_counts_once_and_raw(const test_env *env) {
    scene s;
    for (int32_t keys = 1; keys < MOST; keys *= 10) {
        set_scene(&s, 1, keys)->sinks = FLOATS(logf(3.0f * (float)keys));
        fill_floats(s.v, keys, 1);
        expect_outputs(env, &s, FLOATS(0.25f));
        s.args.scale = 7;
        s.args.softcap = 0.5;
        expect_outputs(env, &s, FLOATS(0.25f));
    }
}

/* With one key, the lse is the logit. */
static void softcap_follows_the_scale(const test_env *env) {
    scene s;
    for (int32_t queries = 1; queries < 300; queries += 199) {
        set_scene(&s, queries, 1)->softcap = 50;
        s.args.causal = 0;
        s.args.scale = 0.5;
        fill_floats(s.q, queries, 200);
        play(env, &s);
        EXPECT_NEAR(s.lse[queries - 1], 48.2014, 1e-4);
        fill_floats(s.q, queries, 20000);
        play(env, &s);
        EXPECT_NEAR(s.lse[queries - 1], 50, 1e-4);
    }
}

/* Each key outweighs all earlier ones, or is outweighed, by more than exp can express. */
static void huge_logits_pick_one_key(const test_env *env) {
    scene s;
    for (int32_t queries = 2; queries < 300; queries += 200) {
        set_scene(&s, queries, 700);
        memcpy(s.k, s.v, sizeof s.k);
        for (int32_t t = 0; t < queries; t++)
            s.q[t] = t % 2 ? 1e6f : -1e6f;
        s.k[0] = 0.5f;
        play(env, &s);
        for (int32_t t = 0; t < queries; t++)
            EXPECT_NEAR(s.out[t], t % 2 ? 700 - queries + t : 0, 1e-3);
    }
}

static void long_sums_stay_in_f32(const test_env *env) {
    enum { KEYS = 65536, SIZE = 16, ONE = 0x3c00 };
    uint16_t *ones = zeroed(KEYS * SIZE, sizeof *ones), out[SIZE];
    float lse = NAN;
    for (int i = 0; i < KEYS * SIZE; i++)
        ones[i] = ONE;
    const iop_tensor keys = VIEW(ones, IOP_F16, KEYS, 1, SIZE);
    const iop_attention_args a = {.struct_size = sizeof a,
                                  .q = VIEW(ones, IOP_F16, 1, 1, SIZE),
                                  .q_starts = INDICES(0, 1),
                                  .k = keys,
                                  .v = keys,
                                  .kv_starts = INDICES(0, KEYS),
                                  .out = VIEW(out, IOP_F16, 1, 1, SIZE),
                                  .lse = F32(&lse, 1, 1)};
    EXPECT_OK(iop_attention(env->ctx, &a, NULL));
    assert_memory_equal(out, ones, sizeof out);
    EXPECT_NEAR(lse, 4 + log(KEYS), 1e-4);
    free(ones);
}

static void expect_merge(const test_env *env, const float outs[2], const float lses[2], double want, double want_lse) {
    float out = NAN, lse = NAN;
    const iop_merge_attention_args a = {.struct_size = sizeof a,
                                        .outs = F32(outs, 2, 1, 1, 1),
                                        .lses = F32(lses, 2, 1, 1),
                                        .out = F32(&out, 1, 1, 1),
                                        .lse = F32(&lse, 1, 1)};
    EXPECT_OK(iop_merge_attention(env->ctx, &a, NULL));
    EXPECT_NEAR(out, want, 1e-6);
    EXPECT_NEAR(lse, want_lse, 1e-6);
}

static void merge_weighs_by_lse(const test_env *env) {
    expect_merge(env, (float[]){1, 0}, (float[]){logf(2), logf(8)}, 0.2, log(10));
    expect_merge(env, (float[]){NAN, 5}, (float[]){-INFINITY, -3}, 5, -3);
    expect_merge(env, (float[]){NAN, INFINITY}, (float[]){-INFINITY, -INFINITY}, 0, -INFINITY);
}

int main(int argc, char **argv) {
    ADD_TEST(lse_is_a_natural_log, ON_HOSTS);
    ADD_TEST(query_without_keys_gives_zero, ON_HOSTS);
    ADD_TEST(window_counts_the_query_itself, ON_HOSTS);
    ADD_TEST(chunks_spans_and_lookahead_bound_the_keys, ON_HOSTS);
    ADD_TEST(huge_limits_mean_no_limit, ON_HOSTS);
    ADD_TEST(draft_nodes_sit_at_their_depth, ON_HOSTS);
    ADD_TEST(shard_holds_its_positions_packed, ON_HOSTS);
    ADD_TEST(sink_counts_once_and_raw, ON_HOSTS);
    ADD_TEST(softcap_follows_the_scale, ON_HOSTS);
    ADD_TEST(huge_logits_pick_one_key, ON_HOSTS);
    ADD_TEST(long_sums_stay_in_f32, ON_HOSTS);
    ADD_TEST(merge_weighs_by_lse, ON_HOSTS);
    return suite_run(argc, argv);
}
