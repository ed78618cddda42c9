/* The paths that random calls seldom or never reach: outputs that bypass the caches, and merging two parts. */
#include "support/execute.h"
#include "support/pool.h"
#include "support/suite.h"
#include "support/tensors.h"

enum { ROWS = 520, WIDTH = 4104 }; /* in 16 bits, just above what one thread writes through the caches */

/* Every row is the same, which saves drawing millions of values. */
static iop_tensor repeated_row(test_call *call) {
    iop_tensor rows = bell_tensor(call, call->dtype, SHAPE(1, WIDTH), 1);
    rows.shape[0] = ROWS;
    rows.strides[0] = 0;
    return rows;
}

static void build_large_call(test_call *call, const char *op) {
    const int32_t dtype = call->dtype;
    any_args *a = &call->args;
    if (strcmp(op, "scale_add") == 0) {
        a->scale_add.a = repeated_row(call);
        a->scale_add.b = repeated_row(call);
    } else if (strcmp(op, "gather_rows") == 0) {
        a->gather_rows.table = bell_tensor(call, dtype, SHAPE(3, WIDTH), 1);
        a->gather_rows.ids = integer_tensor(call, IOP_I32, SHAPE(ROWS), -1, 2);
    } else {
        a->cache_gather.cache = bell_tensor(call, dtype, SHAPE(2, 2, WIDTH / 72, 72), 1);
        a->cache_gather.slots = integer_tensor(call, IOP_I32, SHAPE(ROWS), -1, 3);
        a->cache_gather.out = blank_tensor(call, dtype, SHAPE(ROWS, WIDTH / 72, 72));
        return;
    }
    *(iop_tensor *)call_field(call, "out") = blank_tensor(call, dtype, SHAPE(ROWS, WIDTH));
}

/* Many threads keep the same output in their caches. */
static void bypassing_keeps_the_bits(const test_env *env) {
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    test_pool many;
    pool_start_reversed(&many, 64);
    FOR_EACH_SEED(seed, 3) {
        test_call call, cached, bypassed;
        call_init(&call, env->op, seed);
        call.dense = seed % 2;
        build_large_call(&call, env->op);
        call_result(&call, env->ctx, &many.pool, &cached);
        call_result(&call, env->ctx, NULL, &bypassed);
        EXPECT(same_memory(&cached, &bypassed), "the results differ");
        call_free(&bypassed);
        call_free(&cached);
        call_free(&call);
    }
}

static void two_parts_merge(const test_env *env) {
    FOR_EACH_SEED(seed, 12) {
        test_call call;
        call_init(&call, "merge_attention", seed);
        iop_merge_attention_args *a = &call.args.merge_attention;
        a->outs = bell_tensor(&call, call.dtype, SHAPE(2, 5, 3, 96), 1);
        a->lses = bell_tensor(&call, IOP_F32, SHAPE(2, 5, 3), seed % 2 ? 2 : 200);
        iop_set_float(&a->lses, 0, -INFINITY);
        a->out = blank_tensor(&call, call.dtype, SHAPE(5, 3, 96));
        a->lse = blank_tensor(&call, IOP_F32, SHAPE(5, 3));
        EXPECT_OK(compare_with_reference(&call, env->reference, env->ctx, MATCH_TOLERANCE));
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    static const char *const ops[] = {"scale_add", "gather_rows", "cache_gather", NULL};
    ADD_TEST_FOR_EACH(bypassing_keeps_the_bits, ON_DEFAULT, ops);
    ADD_TEST(two_parts_merge, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
