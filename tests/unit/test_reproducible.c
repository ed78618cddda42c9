/* Results keep their bits whatever the threads and, with batch_invariant, whatever the batch. */
#include "support/axes.h"
#include "support/deep_calls.h"
#include "support/execute.h"
#include "support/pool.h"
#include "support/random_calls.h"
#include "support/suite.h"

static void expect_same_bits(const test_call *call, const test_call *want, iop_context *ctx,
                             const iop_thread_pool *pool) {
    test_call got;
    call_result(call, ctx, pool, &got);
    expect_agreement(call, want, &got, MATCH_BITS);
    call_free(&got);
}

static void compare_thread_counts(iop_context *ctx, const test_call *call, test_pool *pools, size_t pool_count) {
    static const int32_t counts[] = {2, 3, 64};
    test_call want;
    EXPECT_OK(iop_context_set_threads(ctx, 1));
    call_result(call, ctx, NULL, &want);
    for (size_t i = 0; i < IOP_COUNT(counts); i++) {
        EXPECT_OK(iop_context_set_threads(ctx, counts[i]));
        expect_same_bits(call, &want, ctx, NULL);
    }
    for (size_t i = 0; i < pool_count; i++)
        expect_same_bits(call, &want, ctx, &pools[i].pool);
    call_free(&want);
}

static bool is_attention(const test_env *env) {
    return strcmp(env->op, "attention") == 0 || strcmp(env->op, "mla_attention") == 0;
}

static bool has_products(const test_env *env) {
    return is_attention(env) || strcmp(env->op, "linear") == 0 || strncmp(env->op, "moe_", 4) == 0 ||
           strcmp(env->op, "mla_preprocess") == 0;
}

static void threads_do_not_change_bits(const test_env *env) {
    static test_pool pools[4]; /* their threads outlive a failed test */
    pool_start(&pools[0], 3);
    pool_start(&pools[1], 64);
    pool_start_reversed(&pools[2], 2);
    pool_start_reversed(&pools[3], 64);
    iop_context *invariant = context_like(env, (iop_context_options){.batch_invariant = 1});
    FOR_EACH_SEED(seed, has_products(env) ? 24 : 3) {
        test_call call;
        random_call(&call, env->op, seed, (seed % 4 ? CALL_LARGE : 0) | (seed % 5 < 3 ? CALL_QUANTIZED : 0));
        compare_thread_counts(seed % 3 ? env->ctx : invariant, &call, pools, IOP_COUNT(pools));
        call_free(&call);
    }
    iop_context_destroy(invariant);
    for (size_t i = 0; i < IOP_COUNT(pools); i++)
        pool_stop(&pools[i]);
    for (size_t i = 0; i < IOP_COUNT(pools); i++)
        EXPECT(pools[i].most_tasks > 1, "no call was split among pool %zu's threads", i);
}

/* Alone for the most part, else in a batch of any size. */
static int64_t random_run(rng *r, int64_t left) {
    return one_in(r, 2) && left < 200 ? 1 : random_size(r, left);
}

static void run_in_pieces(test_call *call, iop_context *ctx) {
    const int64_t tokens = dimension_size(call, "T");
    for (int64_t first = 0, count; first < tokens; first += count) {
        count = random_run(&call->rng, tokens - first);
        test_call piece = slice_dimension(call, "T", first, count);
        EXPECT_OK(call_execute(&piece, ctx, NULL));
    }
}

enum { LONGEST_CHAIN = 32 };

static iop_tensor *field(const test_call *call, const char *name) {
    return call_field(call, name);
}

/* Runs tokens [first, first + count) of one sequence, as an engine would when they are its newest. */
static void run_chunk(test_call *call, iop_context *ctx, int64_t sequence, int64_t first, int64_t count) {
    static uint8_t chain[LONGEST_CHAIN][LONGEST_CHAIN];
    test_call piece = slice_dimension(call, "T", first, count);
    const int64_t later = iop_index_at(field(&piece, "q_starts"), sequence + 1) - first - count,
                  q_starts[] = {0, count};
    int64_t kv_starts[] = {0, 0};
    iop_tensor *kv_lens = field(&piece, "kv_lens"), *table = field(&piece, "block_table");
    if (iop_present(kv_lens)) {
        kv_starts[1] = iop_index_at(kv_lens, sequence) - later;
        *kv_lens = iop_tensor_1d(&kv_starts[1], IOP_I64, 1);
        *table = iop_tensor_slice(*table, 0, sequence, 1);
    } else {
        iop_attention_args *a = &piece.args.attention;
        const int64_t start = iop_index_at(&a->kv_starts, sequence);
        kv_starts[1] = iop_index_at(&a->kv_starts, sequence + 1) - start - later;
        a->k = iop_tensor_slice(a->k, 0, start, kv_starts[1]);
        a->v = iop_tensor_slice(a->v, 0, start, kv_starts[1]);
        a->kv_starts = iop_tensor_1d(kv_starts, IOP_I64, 2);
    }
    *field(&piece, "q_starts") = iop_tensor_1d(q_starts, IOP_I64, 2);
    *field(&piece, "host_q_starts") = *field(&piece, "host_kv_lens") = (iop_tensor){0};
    *(int64_t *)call_field(&piece, "max_kv_len") = one_in(&call->rng, 2) ? kv_starts[1] : 0;
    if (count <= LONGEST_CHAIN && one_in(&call->rng, 3)) {
        for (int64_t node = 0; node < count; node++)
            memset(chain[node], 1, (size_t)node + 1);
        *field(&piece, "draft_mask") = iop_tensor_2d(chain, IOP_U8, count, LONGEST_CHAIN);
    }
    EXPECT_OK(call_execute(&piece, ctx, NULL));
}

static void run_in_chunks(test_call *call, iop_context *ctx) {
    const iop_tensor *q_starts = call_field(call, "q_starts");
    for (int64_t sequence = 0; sequence + 1 < q_starts->shape[0]; sequence++) {
        const int64_t end = iop_index_at(q_starts, sequence + 1);
        for (int64_t first = iop_index_at(q_starts, sequence), count; first < end; first += count) {
            count = random_run(&call->rng, end - first);
            run_chunk(call, ctx, sequence, first, count);
        }
    }
}

static test_call without_padding(const test_call *call) {
    const iop_tensor *q_starts = call_field(call, "q_starts");
    return q_starts ? slice_dimension(call, "T", 0, iop_index_at(q_starts, q_starts->shape[0] - 1)) : *call;
}

static void batch_does_not_change_bits(const test_env *env) {
    iop_context *ctx = context_like(env, (iop_context_options){.batch_invariant = 1});
    FOR_EACH_SEED(seed, !env->isa ? 10 : has_products(env) ? 120 : 20) {
        test_call generated, whole, pieces;
        random_call(&generated, env->op, seed,
                    CALL_GROWING | (seed % 2 ? CALL_QUANTIZED : 0) | (seed % 15 ? 0 : CALL_LARGE));
        if (dimension_size(&generated, "T") > 0) {
            const test_call call = without_padding(&generated);
            call_result(&call, ctx, NULL, &whole);
            call_clone(&call, &pieces);
            (is_attention(env) ? run_in_chunks : run_in_pieces)(&pieces, ctx);
            expect_agreement(&call, &whole, &pieces, MATCH_BITS);
            call_free(&whole);
            call_free(&pieces);
        }
        call_free(&generated);
    }
    iop_context_destroy(ctx);
}

/* The pieces grow from one token, past every number of rows at which a driver changes its method. Threads may cut a
 * long sum too, so the first piece has many. */
static void batch_keeps_long_sums(const test_env *env) {
    iop_context *ctx = context_like(env, (iop_context_options){.batch_invariant = 1, .threads = 1});
    test_pool many;
    pool_start_reversed(&many, 128);
    FOR_EACH_SEED(seed, 5 * DEEP_CALL_KINDS / 2) { /* CI's sample still has every kind */
        test_call call, whole, pieces;
        deep_call(&call, env->op, seed);
        call_result(&call, ctx, NULL, &whole);
        call_clone(&call, &pieces);
        const int64_t tokens = dimension_size(&call, "T");
        for (int64_t first = 0, count = 1; first < tokens; first += count, count += 1 + count / 3) {
            test_call piece = slice_dimension(&pieces, "T", first, iop_min(count, tokens - first));
            EXPECT_OK(call_execute(&piece, ctx, first == 0 ? &many.pool : NULL));
        }
        expect_agreement(&call, &whole, &pieces, MATCH_BITS);
        call_free(&whole);
        call_free(&pieces);
        call_free(&call);
    }
    iop_context_destroy(ctx);
}

/* With few tokens, a number of threads that does not divide the panels makes the drivers cut their work differently. */
static void odd_threads_keep_long_sums(const test_env *env) {
    static const int64_t counts[] = {2, 3, 7, 128};
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    FOR_EACH_SEED(seed, 5 * DEEP_CALL_KINDS / 2) {
        test_call generated, want;
        deep_call(&generated, env->op, seed);
        const test_call call = slice_dimension(&generated, "T", 0, random_int(&generated.rng, 1, 20));
        call_result(&call, env->ctx, NULL, &want);
        test_pool pool;
        pool_start_reversed(&pool, counts[random_int(&generated.rng, 0, IOP_COUNT(counts) - 1)]);
        expect_same_bits(&call, &want, env->ctx, &pool.pool);
        call_free(&want);
        call_free(&generated);
    }
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(threads_do_not_change_bits, ON_CPU_LEVELS, all_operators);
    for (const char *const *op = all_operators; *op; op++) /* cache_copy is defined on its batch as a whole */
        if (strcmp(*op, "cache_copy") != 0)
            suite_add("batch_does_not_change_bits", batch_does_not_change_bits, ON_HOSTS, *op);
    ADD_TEST_FOR_EACH(batch_keeps_long_sums, ON_CPU_LEVELS, deep_operators);
    ADD_TEST_FOR_EACH(odd_threads_keep_long_sums, ON_DEFAULT, deep_operators);
    return suite_run(argc, argv);
}
