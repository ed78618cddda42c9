/* Structs that grow, the tables of reflect.h, and what every operator promises of its query. */
#include "support/axes.h"
#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

/* Each struct's size, and where its reserved field is if it has one. */
#define LAYOUT(op)                                                                                                     \
    { #op, sizeof(iop_##op##_args), 0 }
#define RESERVING(op)                                                                                                  \
    { #op, sizeof(iop_##op##_args), offsetof(iop_##op##_args, reserved) }

static const struct {
    const char *op;
    size_t size;
    size_t reserved;
} layouts[] = {LAYOUT(rope),
               LAYOUT(kv_write),
               LAYOUT(norm_rope_cache),
               LAYOUT(cache_gather),
               RESERVING(cache_copy),
               LAYOUT(attention),
               RESERVING(merge_attention),
               LAYOUT(mla_preprocess),
               RESERVING(mla_attention),
               RESERVING(moe_route),
               RESERVING(moe_experts),
               RESERVING(linear),
               LAYOUT(gather_rows),
               LAYOUT(rms_norm),
               RESERVING(gated_activation),
               RESERVING(scale_add)};

static size_t size_of_arg(const iop_arg *arg) {
    switch (arg->kind) {
    case IOP_ARG_TENSOR:
    case IOP_ARG_WEIGHT: return sizeof(iop_tensor);
    case IOP_ARG_INT: return (size_t)arg->count * sizeof(int64_t);
    case IOP_ARG_FLOAT: return sizeof(double);
    case IOP_ARG_FLAG:
    case IOP_ARG_ENUM: return sizeof(int32_t);
    default: return sizeof(iop_optional_int);
    }
}

static void tables_cover_every_byte(const test_env *env) {
    (void)env;
    assert_non_null(iop_operator_at(IOP_COUNT(layouts) - 1));
    assert_null(iop_operator_at(IOP_COUNT(layouts)));
    assert_null(iop_operator_at(-1));
    assert_null(iop_operator_find("softmax"));
    for (size_t i = 0; i < IOP_COUNT(layouts); i++) {
        const iop_operator *op = iop_operator_find(layouts[i].op);
        assert_non_null(op);
        assert_int_equal(op->args_size, layouts[i].size);
        size_t next = sizeof(size_t);
        FOR_EACH_ARG(index, op) {
            const iop_arg *arg = iop_operator_arg_at(op, index);
            EXPECT(arg->offset == next, "%s.%s is at byte %zu, expected %zu", op->name, arg->name, arg->offset, next);
            assert_ptr_equal(iop_operator_arg_find(op, arg->name), arg);
            assert_true(!arg->selects || iop_operator_arg_find(op, arg->selects));
            next += size_of_arg(arg);
        }
        assert_int_equal(next, layouts[i].reserved ? layouts[i].reserved : layouts[i].size);
        assert_int_equal(next + (layouts[i].reserved ? sizeof(int32_t) : 0), layouts[i].size);
    }
}

static void reserved_fields_must_be_zero(const test_env *env) {
    for (size_t i = 0; i < IOP_COUNT(layouts); i++) {
        if (!layouts[i].reserved) continue;
        test_call call;
        random_call(&call, layouts[i].op, 1, 0);
        ((char *)&call.args)[layouts[i].reserved] = 1;
        EXPECT_REFUSED(iop_operator_run(env->ctx, call.op, &call.args, NULL), IOP_ERR_INVALID, "reserved");
        call_free(&call);
    }
}

/* The struct ends at a guard page, so reading a byte past `size` faults. */
static iop_status run_with_size(const test_env *env, const test_call *call, size_t size, size_t set_byte) {
    guarded args = guarded_alloc(size, GUARD_AFTER);
    memset(args.bytes, 0, size);
    memcpy(args.bytes, &call->args, size < call->op->args_size ? size : call->op->args_size);
    memcpy(args.bytes, &size, sizeof size);
    if (set_byte) args.bytes[set_byte] = 1;
    const iop_status status = iop_operator_run(env->ctx, call->op, args.bytes, NULL);
    guarded_free(&args);
    return status;
}

static size_t size_without_zero_tail(const test_call *call) {
    const uint64_t zero = 0;
    size_t size = call->op->args_size;
    while (memcmp((const char *)&call->args + size - sizeof zero, &zero, sizeof zero) == 0)
        size -= sizeof zero;
    return size;
}

static void older_and_newer_structs_work(const test_env *env) {
    FOR_EACH_SEED(seed, 4) {
        test_call call, want, got;
        random_call(&call, env->op, seed, 0);
        call_result(&call, env->ctx, NULL, &want);
        const size_t known = call.op->args_size, sizes[] = {size_without_zero_tail(&call), known + 64};
        for (size_t i = 0; i < IOP_COUNT(sizes); i++) {
            call_clone(&call, &got);
            EXPECT_REFUSED(run_with_size(env, &got, known + 64, known + 63), IOP_ERR_UNSUPPORTED, "struct_size");
            assert_true(same_memory(&call, &got));
            EXPECT_OK(run_with_size(env, &got, sizes[i], 0));
            expect_agreement(&call, &want, &got, MATCH_BITS);
            call_free(&got);
        }
        const size_t impossible[] = {0, 4, known - 1, SIZE_MAX};
        for (size_t i = 0; i < IOP_COUNT(impossible); i++) {
            call.args.struct_size = impossible[i];
            EXPECT_REFUSED(iop_operator_run(env->ctx, call.op, &call.args, NULL), IOP_ERR_INVALID, "struct_size");
        }
        call_free(&want);
        call_free(&call);
    }
}

static void results_fit_the_callers_struct(const test_env *env) {
    const iop_scale_add_args a = {.struct_size = sizeof a, .a = F32(NULL, 4), .out = F32(NULL, 4)};
    struct {
        iop_op_info info;
        int64_t newer;
    } result;
    memset(&result, POISON, sizeof result);
    result.info.struct_size = offsetof(iop_op_info, kernel);
    EXPECT_OK(iop_scale_add_query(env->ctx, &a, NULL, &result.info));
    assert_int_equal(result.info.workspace_size, 0);
    assert_true(is_poison(result.info.kernel, sizeof result - offsetof(iop_op_info, kernel)));

    result.info.struct_size = sizeof result;
    EXPECT_OK(iop_scale_add_query(env->ctx, &a, NULL, &result.info));
    assert_int_equal(result.info.struct_size, sizeof result);
    assert_string_equal(result.info.kernel, "scale_add_reference");
    assert_int_equal(result.newer, 0);
}

static void query_needs_no_data(const test_env *env) {
    FOR_EACH_SEED(seed, 10) {
        test_call call;
        random_call(&call, env->op, seed, 0);
        iop_op_info with = {.struct_size = sizeof with}, without = with;
        EXPECT_OK(iop_operator_query(env->ctx, call.op, &call.args, NULL, &with));
        call_free(&call); /* the tensors now point at unmapped pages */
        EXPECT_OK(iop_operator_query(env->ctx, call.op, &call.args, NULL, &without));
        FOR_EACH_ARG(index, call.op) {
            if (call_tensor_at(&call, index)) call_tensor_at(&call, index)->data = NULL;
        }
        EXPECT_OK(iop_operator_query(env->ctx, call.op, &call.args, NULL, &without));
        assert_int_equal(with.workspace_size, without.workspace_size);
        assert_string_equal(with.kernel, without.kernel);
    }
}

static void zero_tokens_do_nothing(const test_env *env) {
    FOR_EACH_SEED(seed, 10) {
        test_call call, original;
        random_call(&call, env->op, seed, 0);
        call_clone(&call, &original);
        if (dimension_size(&call, "T") > 0) {
            const test_call empty = slice_dimension(&call, "T", 0, 0);
            EXPECT_OK(iop_operator_run(env->ctx, call.op, &empty.args, NULL));
            assert_string_equal(iop_last_kernel(), "");
            assert_true(same_memory(&call, &original));
        }
        call_free(&original);
        call_free(&call);
    }
}

static void outputs_are_described(const test_env *env) {
    FOR_EACH_SEED(seed, 10) {
        test_call call;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        test_call described = call;
        int32_t *out_dtype = call_field(&described, "out_dtype");
        if (out_dtype) *out_dtype = ((const iop_tensor *)call_field(&call, "out"))->dtype;
        FOR_EACH_ARG(index, call.op) {
            iop_tensor *tensor = call_tensor_at(&described, index);
            if (tensor && !(iop_operator_arg_at(call.op, index)->flags & IOP_ARG_READ)) *tensor = (iop_tensor){0};
        }
        EXPECT_OK(iop_operator_describe_outputs(env->ctx, call.op, &described.args));
        FOR_EACH_ARG(index, call.op) {
            const iop_tensor *want = call_tensor_at(&call, index), *got = call_tensor_at(&described, index);
            if (!want) continue;
            EXPECT(got && got->dtype == want->dtype && got->rank == want->rank &&
                       memcmp(got->shape, want->shape, sizeof got->shape) == 0,
                   "%s was described wrongly", iop_operator_arg_at(call.op, index)->name);
        }
        call_free(&call);
    }
}

int main(int argc, char **argv) {
    ADD_TEST(tables_cover_every_byte, ON_REFERENCE);
    ADD_TEST(reserved_fields_must_be_zero, ON_REFERENCE);
    ADD_TEST(results_fit_the_callers_struct, ON_REFERENCE);
    ADD_TEST_FOR_EACH(older_and_newer_structs_work, ON_REFERENCE, all_operators);
    ADD_TEST_FOR_EACH(query_needs_no_data, ON_REFERENCE, all_operators);
    ADD_TEST_FOR_EACH(query_needs_no_data, ON_DEFAULT, all_operators);
    ADD_TEST_FOR_EACH(zero_tokens_do_nothing, ON_REFERENCE, all_operators);
    ADD_TEST_FOR_EACH(outputs_are_described, ON_REFERENCE, all_operators);
    return suite_run(argc, argv);
}
