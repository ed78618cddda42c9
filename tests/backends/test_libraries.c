/* The backends on host libraries, named by the first argument, against reference. */
#include <stdlib.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/pool.h"
#include "support/random_calls.h"

static const char *backend;

static iop_context *open_backend(int32_t threads) {
    return context_like(&(test_env){.backend = backend}, (iop_context_options){.threads = threads});
}

static bool library_ran(void) {
    return strstr(iop_last_kernel(), backend) != NULL;
}

static bool is_for_every_library(const test_call *call) {
    FOR_EACH_ARG(index, call->op) {
        const iop_arg *arg = iop_operator_arg_at(call->op, index);
        const iop_tensor *tensor = call_tensor_at(call, index);
        if (tensor && (arg->kind == IOP_ARG_WEIGHT || strcmp(arg->name, "w_uk") == 0) && tensor->dtype != IOP_F32)
            return false;
    }
    return true;
}

/* Only so many of the calls that go to cpu are run: its own tests cover those. */
static void compare_seeds(const test_env *env, uint64_t rounds, unsigned traits, int *served) {
    iop_context *ctx = open_backend(3);
    int deferred = 0;
    FOR_EACH_SEED(seed, rounds) {
        test_call call;
        random_call(&call, env->op, seed, traits);
        iop_op_info info = {.struct_size = sizeof info};
        EXPECT_OK(iop_operator_query(ctx, call.op, &call.args, NULL, &info));
        assert_int_equal(info.deferred, strstr(info.kernel, backend) == NULL);
        if (!info.deferred || is_for_every_library(&call) || deferred++ < 10) {
            EXPECT_OK(compare_with_reference(&call, env->reference, ctx, MATCH_TOLERANCE));
            *served += library_ran();
        }
        call_free(&call);
    }
    iop_context_destroy(ctx);
}

static void products_match_reference(const test_env *env) {
    int served = 0;
    compare_seeds(env, strcmp(env->op, "mla_preprocess") == 0 ? 300 : 80, 0, &served);
    compare_seeds(env, 150, CALL_QUANTIZED, &served);
    compare_seeds(env, 20, CALL_WITH_NAN, &served);
    EXPECT(served >= 5 || getenv("IOP_TEST_SEED"), "the library ran only %d calls", served);
}

static void other_operators_go_to_cpu(const test_env *env) {
    iop_context *ctx = open_backend(2);
    FOR_EACH_SEED(seed, 6) {
        test_call call;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        iop_op_info info = {.struct_size = sizeof info};
        EXPECT_OK(iop_operator_query(ctx, call.op, &call.args, NULL, &info));
        assert_true(info.deferred);
        EXPECT_OK(compare_with_reference(&call, env->reference, ctx, MATCH_TOLERANCE));
        call_free(&call);
    }
    iop_context_destroy(ctx);
}

/* More rows and columns than one block has, on a pool that runs the blocks in another order. */
static void large_product_runs_on_a_callers_pool(const test_env *env) {
    iop_context *ctx = open_backend(1);
    test_pool pool;
    pool_start(&pool, 3);
    for (weight_form form = WEIGHTS_STORED; form <= WEIGHTS_PACKED; form++) {
        test_call call, want, got;
        call_init(&call, "linear", form + 1);
        call.dense = true;
        call.tolerance = dtype_tolerance(IOP_BF16);
        iop_linear_args *a = &call.args.linear;
        a->x = bell_tensor(&call, IOP_BF16, SHAPE(1030, 3), 1);
        a->weight = bell_tensor(&call, IOP_F32, SHAPE(2100, 3), 1);
        a->out = blank_tensor(&call, IOP_BF16, SHAPE(1030, 2100));
        call_result(&call, env->reference, NULL, &want);
        call.weights = form;
        call_result(&call, ctx, &pool.pool, &got);
        assert_true(library_ran() && pool.most_tasks > 1);
        expect_agreement(&call, &want, &got, MATCH_TOLERANCE);
        call_free(&got);
        call_free(&want);
        call_free(&call);
    }
    pool_stop(&pool);
    iop_context_destroy(ctx);
}

static void extreme_bytes_do_not_saturate(const test_env *env) {
    (void)env;
    enum { ROWS = 33, DEPTH = 256 };
    static float x[ROWS * DEPTH], out[ROWS * ROWS];
    static int8_t weight[ROWS * DEPTH];
    for (int i = 0; i < ROWS * DEPTH; i++) {
        x[i] = i / DEPTH % 2 ? -127 : 127;
        weight[i] = (int8_t)(i / DEPTH % 2 ? -128 : 127);
    }
    const iop_linear_args a = {.struct_size = sizeof a,
                               .x = F32(x, ROWS, DEPTH),
                               .weight = VIEW(weight, IOP_I8, ROWS, DEPTH),
                               .weight_scale = ROWS(1, FLOATS(1)),
                               .out = F32(out, ROWS, ROWS),
                               .scale_block = {ROWS, DEPTH},
                               .format = IOP_FORMAT_INT8,
                               .activations = IOP_ACTIVATIONS_INT8};
    iop_context *ctx = open_backend(2);
    EXPECT_OK(iop_linear(ctx, &a, NULL));
    assert_int_equal(library_ran(), strcmp(backend, "openblas") != 0);
    for (int i = 0; i < ROWS * ROWS; i++)
        EXPECT_NEAR(out[i], x[i / ROWS * DEPTH] * (float)weight[i % ROWS * DEPTH] * DEPTH, 0);
    iop_context_destroy(ctx);
}

static void replaced_part_replaces_what_was_reordered(const test_env *env) {
    enum { SIZE = 128 };
    static float x[SIZE], weight[SIZE * SIZE], out[SIZE];
    iop_context *ctx = open_backend(2);
    const iop_weight_part part = {.struct_size = sizeof part, .weight = F32(weight, SIZE, SIZE)};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1};
    iop_linear_args a = {.struct_size = sizeof a, .x = F32(x, 1, SIZE), .out = F32(out, 1, SIZE)};
    fill_floats(x, SIZE, 1);
    EXPECT_OK(iop_pack(ctx, &pack, NULL, &a.weight));
    for (int value = 1; value <= 2; value++) {
        fill_floats(weight, SIZE * SIZE, (float)value);
        EXPECT_OK(iop_pack_part(value == 1 ? ctx : env->ctx, &a.weight, 0, &part, NULL));
        EXPECT_OK(iop_linear(ctx, &a, NULL));
        assert_true(library_ran() && out[SIZE - 1] == (float)(SIZE * value));
    }
    EXPECT_OK(iop_linear(env->ctx, &a, NULL));
    assert_true(!library_ran() && out[0] == 2 * SIZE);
    iop_weight_release(ctx, &a.weight);
    iop_context_destroy(ctx);
}

static void batch_invariant_is_refused(const test_env *env) {
    (void)env;
    const iop_context_options options = {.struct_size = sizeof options, .backend = backend, .batch_invariant = 1};
    iop_context *ctx;
    EXPECT_REFUSED(iop_context_create(&options, &ctx), IOP_ERR_UNSUPPORTED, backend, "batch_invariant");
}

static void library_failure_is_reported(const test_env *env) {
    (void)env;
    iop_context *ctx = open_backend(2);
    float out = 0;
    iop_tensor handle;
    const iop_linear_args a = {
        .struct_size = sizeof a, .x = ROWS(1, FLOATS(2)), .weight = ROWS(1, FLOATS(3)), .out = F32(&out, 1, 1)};
    const iop_weight_part part = {.struct_size = sizeof part, .weight = a.weight};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = &part, .part_count = 1};
    setenv("IOP_TEST_FAIL", "1", 1);
    EXPECT_REFUSED(iop_linear(ctx, &a, NULL), IOP_ERR_BACKEND, "linear", backend, "told to");
    EXPECT_REFUSED(iop_pack(ctx, &pack, NULL, &handle), IOP_ERR_BACKEND, "reorder", "no memory");
    unsetenv("IOP_TEST_FAIL");
    EXPECT_OK(iop_linear(ctx, &a, NULL));
    assert_true(out == 6);
    iop_context_destroy(ctx);
}

int main(int argc, char **argv) {
    static const char *const products[] = {"linear", "moe_experts", "mla_preprocess", NULL};
    static const char *const others[] = {"attention", "gather_rows", "moe_route", NULL};
    if (argc < 2) return 2;
    backend = argv[1];
    ADD_TEST_FOR_EACH(products_match_reference, ON_DEFAULT, products);
    ADD_TEST_FOR_EACH(other_operators_go_to_cpu, ON_DEFAULT, others);
    ADD_TEST(large_product_runs_on_a_callers_pool, ON_DEFAULT);
    ADD_TEST(extreme_bytes_do_not_saturate, ON_DEFAULT);
    ADD_TEST(replaced_part_replaces_what_was_reordered, ON_DEFAULT);
    ADD_TEST(batch_invariant_is_refused, ON_DEFAULT);
    if (strcmp(backend, "narrow") == 0) ADD_TEST(library_failure_is_reported, ON_DEFAULT);
    return suite_run(argc - 1, argv + 1);
}
