/* What a call allocates, how large its workspace is, and which memory it leaves alone. */
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/axes.h"
#include "support/literals.h"
#include "support/pool.h"
#include "support/random_calls.h"

static atomic_long allocations;

#if defined(__has_feature)
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

/* Sanitizers bring an allocator of their own. */
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) &&                           \
    !HAS_FEATURE(address_sanitizer) && !HAS_FEATURE(thread_sanitizer)
#define COUNTS_ALLOCATIONS true

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

IOP_VISIBLE void *malloc(size_t size) {
    allocations++;
    return __libc_malloc(size);
}

IOP_VISIBLE void *calloc(size_t count, size_t size) {
    allocations++;
    return __libc_calloc(count, size);
}

IOP_VISIBLE void *realloc(void *memory, size_t size) {
    allocations++;
    return __libc_realloc(memory, size);
}

IOP_VISIBLE void *aligned_alloc(size_t alignment, size_t size) {
    allocations++;
    return __libc_memalign(alignment, size);
}

IOP_VISIBLE int posix_memalign(void **memory, size_t alignment, size_t size) {
    *memory = aligned_alloc(alignment, size);
    return *memory ? 0 : ENOMEM;
}
/* NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name) */
#else
#define COUNTS_ALLOCATIONS false
#endif

static size_t workspace_of(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec) {
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(ctx, op, args, exec, &info));
    return info.workspace_size;
}

static void expect_counter_works(iop_context *ctx) {
    const long before = allocations;
    void *memory = NULL;
    EXPECT_OK(iop_device_alloc(ctx, 1000, &memory));
    assert_true(allocations > before);
    iop_device_free(ctx, memory);
}

/* With a pool, because what OpenMP allocates for itself is not the library's. */
static void run_allocates_nothing(const test_env *env) {
    if (!COUNTS_ALLOCATIONS) skip();
    expect_counter_works(env->ctx);
    test_pool pool;
    pool_start_reversed(&pool, 3);
    FOR_EACH_SEED(seed, 12) {
        test_call call;
        random_call(&call, env->op, seed,
                    (seed % 2 ? CALL_QUANTIZED : 0) | (env->isa && seed % 5 == 0 ? CALL_LARGE : 0));
        iop_exec exec = {.struct_size = sizeof exec, .pool = &pool.pool};
        const long before = allocations;
        exec.workspace_size = workspace_of(env->ctx, call.op, &call.args, &exec);
        guarded workspace = guarded_alloc(exec.workspace_size, GUARD_AFTER);
        exec.workspace = workspace.bytes;
        EXPECT_OK(iop_operator_run(env->ctx, call.op, &call.args, &exec));
        assert_int_equal(allocations - before, 0);
        guarded_free(&workspace);
        call_free(&call);
    }
}

/* Returns how many of the smaller calls were valid. */
static int64_t check_smaller_calls(iop_context *ctx, const test_call *call, const char *dimension) {
    const size_t available = workspace_of(ctx, call->op, &call->args, NULL);
    int64_t valid = 0;
    for (int64_t size = 1; size < dimension_size(call, dimension); size += 1 + size / 70) {
        const test_call smaller = slice_dimension(call, dimension, 0, size);
        iop_op_info info = {.struct_size = sizeof info};
        if (iop_operator_query(ctx, call->op, &smaller.args, NULL, &info) != IOP_OK) continue;
        if (info.workspace_size > available) call_print(call);
        EXPECT(info.workspace_size <= available, "with %s = %" PRId64 " the workspace is %zu, up from %zu", dimension,
               size, info.workspace_size, available);
        valid++;
    }
    return valid;
}

static void workspace_suffices_for_smaller_calls(const test_env *env) {
    static const char *const dimensions[] = {"T", "N", "K", "D", "Dv", "H", "Hq", "P", "S", "E", "hidden", "width"};
    int64_t checked = 0;
    FOR_EACH_SEED(seed, 40) {
        test_call call;
        random_call(&call, env->op, seed, (seed % 3 ? 0 : CALL_QUANTIZED) | (seed % 10 ? 0 : CALL_LARGE));
        EXPECT_OK(iop_context_set_threads(env->ctx, (int32_t)RANDOM_CHOICE(&call.rng, 1, 2, 7, 64)));
        for (size_t i = 0; i < IOP_COUNT(dimensions); i++)
            checked += check_smaller_calls(env->ctx, &call, dimensions[i]);
        call_free(&call);
    }
    assert_true(checked > 0);
}

static size_t attention_workspace(iop_context *ctx, int64_t queries, int64_t keys) {
    const iop_tensor heads = VIEW(NULL, IOP_BF16, queries, 32, 128),
                     cache = VIEW(NULL, IOP_BF16, keys / 16, 16, 8, 128);
    const iop_attention_args a = {.struct_size = sizeof a,
                                  .q = heads,
                                  .out = heads,
                                  .k_cache = cache,
                                  .v_cache = cache,
                                  .q_starts = VIEW(NULL, IOP_I32, 2),
                                  .kv_lens = VIEW(NULL, IOP_I32, 1),
                                  .block_table = VIEW(NULL, IOP_I32, 1, keys / 16),
                                  .causal = 1};
    return workspace_of(ctx, iop_operator_find("attention"), &a, NULL);
}

static void attention_workspace_is_no_product(const test_env *env) {
    const int64_t few = 256, many = 1 << 20;
    const size_t both = attention_workspace(env->ctx, many, many);
    const size_t apart = attention_workspace(env->ctx, many, few) + attention_workspace(env->ctx, few, many);
    EXPECT(both <= 2 * apart, "many queries on many keys need %zu bytes, against %zu for each alone", both, apart);
}

static size_t experts_workspace(iop_context *ctx, int64_t tokens) {
    const iop_moe_experts_args a = {.struct_size = sizeof a,
                                    .x = VIEW(NULL, IOP_BF16, tokens, 2048),
                                    .expert_ids = VIEW(NULL, IOP_I32, tokens, 8),
                                    .expert_weights = F32(NULL, tokens, 8),
                                    .gate_up = VIEW(NULL, IOP_BF16, 128, 2 * 768, 2048),
                                    .down = VIEW(NULL, IOP_BF16, 128, 2048, 768),
                                    .out = VIEW(NULL, IOP_BF16, tokens, 2048)};
    return workspace_of(ctx, iop_operator_find("moe_experts"), &a, NULL);
}

static void experts_workspace_stops_growing(const test_env *env) {
    assert_int_equal(experts_workspace(env->ctx, 65536), experts_workspace(env->ctx, 16384));
    assert_int_equal(experts_workspace(env->ctx, 1 << 20), experts_workspace(env->ctx, 16384));
}

static size_t routing_workspace(iop_context *ctx, int64_t tokens) {
    const iop_moe_route_args a = {.struct_size = sizeof a,
                                  .x = VIEW(NULL, IOP_BF16, tokens, 2048),
                                  .gate_weight = VIEW(NULL, IOP_BF16, 1024, 2048),
                                  .expert_ids = VIEW(NULL, IOP_I32, tokens, 8),
                                  .expert_weights = F32(NULL, tokens, 8),
                                  .top_k = 8};
    return workspace_of(ctx, iop_operator_find("moe_route"), &a, NULL);
}

static void routing_keeps_no_more_than_the_logits(const test_env *env) {
    const size_t growth = routing_workspace(env->ctx, 65536) - routing_workspace(env->ctx, 32768);
    EXPECT(growth <= 32768 * sizeof(float[1024]), "32768 more tokens take %zu more bytes", growth);
}

static size_t latent_workspace(iop_context *ctx, int64_t keys) {
    const iop_mla_attention_args a = {.struct_size = sizeof a,
                                      .q_latent = VIEW(NULL, IOP_BF16, 1, 128, 512),
                                      .q_rope = VIEW(NULL, IOP_BF16, 1, 128, 64),
                                      .q_starts = VIEW(NULL, IOP_I32, 2),
                                      .latent_cache = VIEW(NULL, IOP_BF16, keys / 16, 16, 512),
                                      .rope_cache = VIEW(NULL, IOP_BF16, keys / 16, 16, 64),
                                      .block_table = VIEW(NULL, IOP_I32, 1, keys / 16),
                                      .kv_lens = VIEW(NULL, IOP_I32, 1),
                                      .out = VIEW(NULL, IOP_BF16, 1, 128, 512),
                                      .scale = 1,
                                      .causal = 1};
    return workspace_of(ctx, iop_operator_find("mla_attention"), &a, NULL);
}

/* Partial results merge along a binary tree, so their number grows with the logarithm of the context. */
static void latent_workspace_barely_grows(const test_env *env) {
    const size_t usual = latent_workspace(env->ctx, 16384), longest = latent_workspace(env->ctx, 163840);
    EXPECT(longest <= 2 * usual, "ten times the context takes %zu bytes, up from %zu", longest, usual);
}

enum { WINDOW = 300, WINDOW_HEADS = 8, WINDOW_HEAD_SIZE = 128, KEY_VALUES = WINDOW_HEADS * WINDOW_HEAD_SIZE };

/* With q = 0, each query gives the mean of its window. The newest key holds 0, the one before it 1, and so on. */
static void check_window_means(iop_context *ctx, iop_attention_args a, int64_t queries) {
    float *q = zeroed((size_t)queries * KEY_VALUES, sizeof *q),
          *out = zeroed((size_t)queries * KEY_VALUES, sizeof *out);
    a.struct_size = sizeof a;
    a.q = F32(q, queries, WINDOW_HEADS, WINDOW_HEAD_SIZE);
    a.out = F32(out, queries, WINDOW_HEADS, WINDOW_HEAD_SIZE);
    a.q_starts = INDICES(0, (int32_t)queries);
    a.causal = 1;
    a.sliding_window = WINDOW;
    EXPECT_OK(iop_attention(ctx, &a, NULL));
    for (int64_t i = 0; i < queries * KEY_VALUES; i++) {
        const int64_t age = queries - 1 - i / KEY_VALUES;
        EXPECT_NEAR(out[i], (double)age + (WINDOW - 1) / 2.0, 0.01);
    }
    free(q);
    free(out);
}

/* Of a context of millions, only the keys in view and their part of the table can be read. */
static void window_touches_nothing_outside(const test_env *env) {
    const int64_t length = (1 << 22) + 5, block_size = 16, blocks = iop_ceil_div(length, block_size);
    const size_t key_bytes = KEY_VALUES * sizeof(float), cache_bytes = (size_t)(blocks * block_size) * key_bytes;
    for (int64_t queries = 1; queries < 100; queries = queries * 8 + 1) {
        float *keys = reserve_pages(cache_bytes);
        int32_t *table = reserve_pages((size_t)blocks * sizeof *table);
        const int64_t first = length - queries - WINDOW + 1;
        open_pages(keys + first * KEY_VALUES, (size_t)(length - first) * key_bytes);
        open_pages(table + first / block_size, (size_t)(blocks - first / block_size) * sizeof *table);
        for (int64_t j = first; j < length; j++) {
            fill_floats(keys + j * KEY_VALUES, KEY_VALUES, (float)(length - 1 - j));
            table[j / block_size] = (int32_t)(j / block_size);
        }
        const iop_tensor cache = F32(keys, blocks, block_size, WINDOW_HEADS, WINDOW_HEAD_SIZE);
        const iop_tensor rows = F32(keys, length, WINDOW_HEADS, WINDOW_HEAD_SIZE);
        check_window_means(env->ctx,
                           (iop_attention_args){.k_cache = cache,
                                                .v_cache = cache,
                                                .block_table = VIEW(table, IOP_I32, 1, blocks),
                                                .kv_lens = INDICES(length)},
                           queries);
        check_window_means(env->ctx, (iop_attention_args){.k = rows, .v = rows, .kv_starts = INDICES(0, length)},
                           queries);
        munmap(keys, cache_bytes);
        munmap(table, (size_t)blocks * sizeof *table);
    }
}

static void small_workspace_is_refused(const test_env *env) {
    test_call call;
    random_call(&call, "attention", 1, 0);
    iop_exec exec = {.struct_size = sizeof exec,
                     .workspace_size = workspace_of(env->ctx, call.op, &call.args, NULL) - 1};
    EXPECT_REFUSED(iop_attention(env->ctx, &call.args.attention, &exec), IOP_ERR_INVALID, "workspace is NULL");
    exec.workspace = zeroed(exec.workspace_size, 1);
    EXPECT_REFUSED(iop_attention(env->ctx, &call.args.attention, &exec), IOP_ERR_INVALID, "workspace_size");
    free(exec.workspace);
    call_free(&call);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(run_allocates_nothing, ON_HOSTS, all_operators);
    ADD_TEST_FOR_EACH(workspace_suffices_for_smaller_calls, ON_HOSTS, all_operators);
    ADD_TEST(attention_workspace_is_no_product, ON_HOSTS);
    ADD_TEST(experts_workspace_stops_growing, ON_HOSTS);
    ADD_TEST(routing_keeps_no_more_than_the_logits, ON_HOSTS);
    ADD_TEST(latent_workspace_barely_grows, ON_CPU_LEVELS);
    ADD_TEST(window_touches_nothing_outside, ON_CPU_LEVELS);
    ADD_TEST(small_workspace_is_refused, ON_REFERENCE | ON_DEFAULT);
    return suite_run(argc, argv);
}
