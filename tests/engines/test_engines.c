/* The operators on the engines for bf16 pairs and int8 quads. Most random calls have other types or few rows, so these
 * are steered to the engines, and count how often they arrive. */
#include <stdlib.h>

#include "isa.h"
#include "kernels.h"
#include "support/execute.h"
#include "support/literals.h"
#include "support/pool.h"
#include "support/random_calls.h"
#include "support/weights.h"

static const char *const operators[] = {"linear", "moe_experts", "attention", "mla_preprocess", "mla_attention", NULL};

/* Skips the test on a level without it. */
static iop_word_engine engine_of(const test_env *env, bool quads) {
    iop_isa_choice isa;
    EXPECT_OK(iop_choose_isa(iop_this_machine(), env->isa, &isa));
    iop_kernels k;
    iop_kernels_init(&k, isa.features);
    const iop_word_engine engine = quads ? k.words.quads : k.words.pairs;
    if (!engine.multiply) skip();
    return engine;
}

static bool ran_on(const iop_word_engine *engine) {
    const char *kernel = iop_last_kernel(), *found = strstr(kernel, engine->name);
    return found && strcmp(found, engine->name) == 0;
}

/* So that reference computes with the values that allow_bf16 leaves. */
static void round_inputs(test_call *call) {
    static const char *const names[] = {"x",       "weight", "gate_up", "down",       "w_down",      "w_up",
                                        "w_uk",    "w_uk_t", "q",       "q_rope",     "q_latent",    "k",
                                        "k_cache", "v",      "v_cache", "rope_cache", "latent_cache"};
    for (size_t name = 0; name < IOP_COUNT(names); name++) {
        const iop_tensor *tensor = call_field(call, names[name]);
        if (!tensor || (tensor->dtype != IOP_F32 && tensor->dtype != IOP_F16)) continue;
        for (int64_t row = 0; row < iop_row_count(tensor); row++) {
            for (int64_t i = iop_row_offset(tensor, row), end = i + iop_row_length(tensor); i < end; i++) {
                const float value = iop_float_at(tensor, i);
                if (isfinite(value)) iop_set_float(tensor, i, iop_bf16_to_f32(iop_f32_to_bf16(value)));
            }
        }
    }
    call->tolerance = fmax(call->tolerance, dtype_tolerance(IOP_BF16));
}

static void every_type_matches_reference(const test_env *env) {
    const iop_word_engine pairs = engine_of(env, false);
    iop_context *contexts[] = {context_like(env, (iop_context_options){.allow_bf16 = 1}),
                               context_like(env, (iop_context_options){.allow_bf16 = 1, .batch_invariant = 1})};
    int calls = 0, arrived = 0;
    FOR_EACH_SEED(seed, 60) {
        test_call call;
        random_call(&call, env->op, seed, (seed % 3 ? CALL_QUANTIZED : 0) | (seed % 5 ? 0 : CALL_WITH_NAN));
        round_inputs(&call);
        EXPECT_OK(compare_with_reference(&call, env->reference, contexts[seed % 2], MATCH_TOLERANCE));
        calls++;
        arrived += ran_on(&pairs);
        call_free(&call);
    }
    EXPECT(calls == 1 || 2 * arrived > calls, "only %d of %d calls ran on %s", arrived, calls, pairs.name);
    for (size_t i = 0; i < IOP_COUNT(contexts); i++)
        iop_context_destroy(contexts[i]);
}

/* On one thread against reference, and then bit for bit on many, which cut the work otherwise. */
static void check_and_free(const test_env *env, const iop_word_engine *engine, test_call *call, match how) {
    test_pool pool;
    pool_start_reversed(&pool, 40);
    test_call reference, one, many;
    call_result(call, env->reference, NULL, &reference);
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    call_result(call, env->ctx, NULL, &one);
    EXPECT(ran_on(engine), "%s ran, not %s", iop_last_kernel(), engine->name);
    call_result(call, env->ctx, &pool.pool, &many);
    pool_stop(&pool);
    expect_agreement(call, &reference, &one, how);
    expect_agreement(call, &one, &many, MATCH_BITS);
    test_call *const all[] = {call, &reference, &one, &many};
    for (size_t i = 0; i < IOP_COUNT(all); i++)
        call_free(all[i]);
}

static iop_linear_args *start_exact_linear(test_call *call, int64_t rows, int64_t heads, int64_t columns,
                                           int64_t depth) {
    call_init(call, "linear", (uint64_t)rows);
    call->weights = WEIGHTS_PACKED;
    iop_linear_args *a = &call->args.linear;
    a->x = integer_tensor(call, IOP_BF16, SHAPE(rows, heads, depth), 1, 127);
    a->out = blank_tensor(call, IOP_F32, SHAPE(rows, heads, columns));
    a->out_dtype = IOP_F32;
    return a;
}

/* More than a block of rows, more than a block of columns, and more than a batch of converted rows. */
static void large_products_are_exact(const test_env *env) {
    static const int64_t sizes[][4] = {{530, 1, 47, 541}, {37, 1, 543, 541}, {90000, 2, 2, 2}};
    const iop_word_engine pairs = engine_of(env, false);
    for (size_t i = 0; i < IOP_COUNT(sizes); i++) {
        test_call call;
        iop_linear_args *a = start_exact_linear(&call, sizes[i][0], sizes[i][1], sizes[i][2], sizes[i][3]);
        a->weight = integer_tensor(&call, IOP_BF16, SHAPE(sizes[i][1], sizes[i][2], sizes[i][3]), -128, 127);
        check_and_free(env, &pairs, &call, MATCH_BITS);
    }
}

/* Each step of x holds a 127, so it rounds to itself. */
static void scaled_quads_are_exact(const test_env *env) {
    enum { ROWS = 37, COLUMNS = 47, DEPTH = 2140 };
    const iop_word_engine quads = engine_of(env, true);
    for (int64_t block = 64; block < 2 * DEPTH; block *= 3) {
        test_call call;
        iop_linear_args *a = start_exact_linear(&call, ROWS, 1, COLUMNS, DEPTH);
        for (int64_t i = 0; i < ROWS * DEPTH; i += 20)
            iop_set_float(&a->x, iop_row_offset(&a->x, i / DEPTH) + i % DEPTH, -127);
        call.weights = block % 9 ? WEIGHTS_PACKED : WEIGHTS_STORED;
        a->format = IOP_FORMAT_INT8;
        a->activations = IOP_ACTIVATIONS_INT8;
        a->scale_block[0] = 1;
        a->scale_block[1] = block;
        a->scale_origin[1] = block - 64;
        a->weight = integer_tensor(&call, IOP_I8, SHAPE(1, COLUMNS, DEPTH), -128, 127);
        a->weight_scale =
            integer_tensor(&call, IOP_F16, SHAPE(1, COLUMNS, iop_ceil_div(DEPTH + block - 64, block)), 1, 3);
        check_and_free(env, &quads, &call, MATCH_BITS);
    }
}

/* One expert with several blocks of rows, one with a few that take no engine, and one with none. */
static void uneven_experts_match_reference(const test_env *env) {
    enum { TOKENS = 530, HIDDEN = 40, INNER = 70, EXPERTS = 3 };
    const iop_word_engine pairs = engine_of(env, false);
    test_call call;
    call_init(&call, "moe_experts", 1);
    call.tolerance = dtype_tolerance(IOP_BF16);
    iop_moe_experts_args *a = &call.args.moe_experts;
    a->x = bell_tensor(&call, IOP_BF16, SHAPE(TOKENS, HIDDEN), 1);
    a->expert_ids = integer_tensor(&call, IOP_I32, SHAPE(TOKENS, 1), 2, 2);
    set_integer(&a->expert_ids, iop_row_offset(&a->expert_ids, 99), 0);
    a->expert_weights = uniform_tensor(&call, IOP_F32, SHAPE(TOKENS, 1), 0.5, 1);
    a->gate_up = bell_tensor(&call, IOP_BF16, SHAPE(EXPERTS, 2 * INNER, HIDDEN), 1 / sqrt(HIDDEN));
    a->down = bell_tensor(&call, IOP_BF16, SHAPE(EXPERTS, HIDDEN, INNER), 1 / sqrt(INNER));
    a->out = blank_tensor(&call, IOP_BF16, SHAPE(TOKENS, HIDDEN));
    check_and_free(env, &pairs, &call, MATCH_TOLERANCE);
}

/* A prefill of several units and long segments, beside a decode that takes no engine. The last tokens' values are not
 * finite, and the earlier ones must not notice. */
static void mixed_attention_matches_reference(const test_env *env) {
    enum { TOKENS = 270, HEADS = 2, SIZE = 12, KEYS = 2400, DECODED = 300 };
    const iop_word_engine pairs = engine_of(env, false);
    test_call call;
    call_init(&call, "attention", 1);
    call.tolerance = dtype_tolerance(IOP_BF16);
    iop_attention_args *a = &call.args.attention;
    a->q = bell_tensor(&call, IOP_BF16, SHAPE(TOKENS, HEADS, SIZE), 2);
    a->k = bell_tensor(&call, IOP_BF16, SHAPE(KEYS, 1, SIZE), 1);
    a->v = bell_tensor(&call, IOP_BF16, SHAPE(KEYS, 1, SIZE), 1);
    iop_set_float(&a->v, iop_row_offset(&a->v, KEYS - 70), INFINITY);
    iop_set_float(&a->v, iop_row_offset(&a->v, KEYS - 9) + 1, NAN);
    a->q_starts = index_list(&call, (const int64_t[]){0, 1, TOKENS}, 3);
    a->kv_starts = index_list(&call, (const int64_t[]){0, DECODED, KEYS}, 3);
    a->causal = 1;
    a->out = blank_tensor(&call, IOP_F32, SHAPE(TOKENS, HEADS, SIZE));
    a->out_dtype = IOP_F32;
    a->lse = blank_tensor(&call, IOP_F32, SHAPE(TOKENS, HEADS));
    check_and_free(env, &pairs, &call, MATCH_TOLERANCE);
}

/* Scores climb or fall along the keys, gently for some queries and by thousands for others, so that shifts move in the
 * middle of a step. Small integers keep the scores exact. */
static void steep_scores_match_reference(const test_env *env) {
    enum { TOKENS = 40, KEYS = 600, SIZE = 8 };
    const iop_word_engine pairs = engine_of(env, false);
    test_call call;
    call_init(&call, "attention", 1);
    call.tolerance = dtype_tolerance(IOP_BF16);
    iop_attention_args *a = &call.args.attention;
    a->q = integer_tensor(&call, IOP_BF16, SHAPE(TOKENS, 1, SIZE), -1, 1);
    a->k = integer_tensor(&call, IOP_BF16, SHAPE(KEYS, 1, SIZE), -1, 1);
    a->v = bell_tensor(&call, IOP_BF16, SHAPE(KEYS, 1, SIZE), 1);
    for (int64_t token = 0; token < TOKENS; token++)
        iop_set_float(&a->q, iop_row_offset(&a->q, token), ldexpf(token % 2 ? 1 : -1, (int)(token / 2) - 4));
    for (int64_t key = 0, height = 0; key < KEYS; key++, height += key % 50 == 0)
        iop_set_float(&a->k, iop_row_offset(&a->k, key), (float)height);
    a->q_starts = index_list(&call, (const int64_t[]){0, TOKENS}, 2);
    a->kv_starts = index_list(&call, (const int64_t[]){0, KEYS}, 2);
    a->causal = 1;
    a->scale = 0.5;
    a->out = blank_tensor(&call, IOP_BF16, SHAPE(TOKENS, 1, SIZE));
    check_and_free(env, &pairs, &call, MATCH_TOLERANCE);
}

static void a_nan_scale_reaches_only_those_who_see_it(const test_env *env) {
    enum { TOKENS = 20, SIZE = 12 };
    const iop_word_engine pairs = engine_of(env, false);
    test_call call;
    call_init(&call, "attention", 1);
    call.tolerance = dtype_tolerance(IOP_BF16);
    iop_attention_args *a = &call.args.attention;
    a->q = bell_tensor(&call, IOP_BF16, SHAPE(TOKENS, 1, SIZE), 1);
    a->k_cache = bell_tensor(&call, IOP_BF16, SHAPE(1, TOKENS, 1, SIZE), 1);
    a->v_cache = integer_tensor(&call, IOP_I8, SHAPE(1, TOKENS, 1, SIZE), -127, 127);
    a->v_scale = uniform_tensor(&call, IOP_F32, SHAPE(1, TOKENS, 1), 0.01, 0.02);
    iop_set_float(&a->v_scale, iop_row_offset(&a->v_scale, TOKENS / 2), NAN);
    a->block_table = integer_tensor(&call, IOP_I32, SHAPE(1, 1), 0, 0);
    a->q_starts = index_list(&call, (const int64_t[]){0, TOKENS}, 2);
    a->kv_lens = index_list(&call, (const int64_t[]){TOKENS}, 1);
    a->causal = 1;
    a->out = blank_tensor(&call, IOP_BF16, SHAPE(TOKENS, 1, SIZE));
    check_and_free(env, &pairs, &call, MATCH_TOLERANCE);
}

/* Two unequal batches of tokens, and a head deeper than one pass over w_uk. */
static void long_preprocess_matches_reference(const test_env *env) {
    enum { TOKENS = 301, HIDDEN = 24, HEADS = 2, PLAIN = 140, LATENT = 20, ROTARY = 8 };
    const iop_word_engine pairs = engine_of(env, false);
    test_call call;
    call_init(&call, "mla_preprocess", 1);
    call.tolerance = dtype_tolerance(IOP_BF16);
    iop_mla_preprocess_args *a = &call.args.mla_preprocess;
    a->x = bell_tensor(&call, IOP_BF16, SHAPE(TOKENS, HIDDEN), 1);
    a->w_down = bell_tensor(&call, IOP_BF16, SHAPE(LATENT + ROTARY, HIDDEN), 1 / sqrt(HIDDEN));
    a->w_up = bell_tensor(&call, IOP_BF16, SHAPE(HEADS * (PLAIN + ROTARY), HIDDEN), 1 / sqrt(HIDDEN));
    a->w_uk = bell_tensor(&call, IOP_BF16, SHAPE(HEADS, PLAIN, LATENT), 1 / sqrt(PLAIN));
    a->kv_norm = uniform_tensor(&call, IOP_F32, SHAPE(LATENT), 0.5, 1.5);
    a->cos = uniform_tensor(&call, IOP_BF16, SHAPE(TOKENS, ROTARY), -1, 1);
    a->sin = uniform_tensor(&call, IOP_BF16, SHAPE(TOKENS, ROTARY), -1, 1);
    a->slots = distinct_slots(&call, TOKENS, TOKENS);
    a->latent_cache = blank_tensor(&call, IOP_BF16, SHAPE(1, TOKENS, LATENT));
    a->rope_cache = blank_tensor(&call, IOP_BF16, SHAPE(1, TOKENS, ROTARY));
    a->q_latent = blank_tensor(&call, IOP_BF16, SHAPE(TOKENS, HEADS, LATENT));
    a->q_rope = blank_tensor(&call, IOP_BF16, SHAPE(TOKENS, HEADS, ROTARY));
    a->eps = 1e-6;
    check_and_free(env, &pairs, &call, MATCH_TOLERANCE);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(every_type_matches_reference, ON_CPU_LEVELS, operators);
    ADD_TEST(large_products_are_exact, ON_CPU_LEVELS);
    ADD_TEST(scaled_quads_are_exact, ON_CPU_LEVELS);
    ADD_TEST(uneven_experts_match_reference, ON_CPU_LEVELS);
    ADD_TEST(mixed_attention_matches_reference, ON_CPU_LEVELS);
    ADD_TEST(steep_scores_match_reference, ON_CPU_LEVELS);
    ADD_TEST(a_nan_scale_reaches_only_those_who_see_it, ON_CPU_LEVELS);
    ADD_TEST(long_preprocess_matches_reference, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
