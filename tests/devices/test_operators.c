/* Each covered operator through its stub, against reference. */
#include "support/random_calls.h"
#include "vendor_calls.h"

static void matches_within_limits(const test_env *env) {
    stub s = open_stub(env->op);
    FOR_EACH_SEED(seed, strcmp(s.op, "mla_preprocess") == 0 ? 2 : 20) {
        test_call call;
        vendor_call(&call, &s, seed, false);
        const match how = strcmp(s.op, "kv_write") == 0 ? MATCH_BITS : MATCH_TOLERANCE;
        EXPECT_OK(compare_with_reference(&call, env->reference, s.ctx, how));
        call_free(&call);
    }
    close_stub(&s);
}

/* The adapter must name the limit itself: a refusal by the stub means that the two disagree. */
static void matches_or_names_a_limit(const test_env *env) {
    stub s = open_stub(env->op);
    FOR_EACH_SEED(seed, 30) {
        test_call call;
        random_call(&call, s.op, seed, seed % 8 == 0 ? CALL_QUANTIZED : 0);
        const iop_status status = compare_with_reference(&call, env->reference, s.ctx, MATCH_TOLERANCE);
        if (status != IOP_OK) EXPECT_REFUSED(status, IOP_ERR_UNSUPPORTED, s.backend, " needs ");
        call_free(&call);
    }
    close_stub(&s);
}

static void converts_a_large_weight_in_slices(const test_env *env) {
    stub s = open_stub(env->op);
    test_call call;
    call_init(&call, "linear", 1);
    call.dense = true;
    call.tolerance = dtype_tolerance(IOP_F32);
    const int64_t rows = 2100, columns = 4096;
    iop_linear_args *a = &call.args.linear;
    a->x = bell_tensor(&call, IOP_F32, SHAPE(1, columns), 1);
    a->weight = bell_tensor(&call, IOP_BF16, SHAPE(rows, columns), 0.02);
    a->bias = bell_tensor(&call, IOP_F32, SHAPE(rows), 1);
    a->out = blank_tensor(&call, IOP_F32, SHAPE(1, rows));
    EXPECT_OK(compare_with_reference(&call, env->reference, s.ctx, MATCH_TOLERANCE));
    call_free(&call);

    const int64_t vocabulary = 128256;
    const iop_linear_args head = {.struct_size = sizeof head,
                                  .x = iop_tensor_on_device(s.ctx, F32(NULL, 1, columns)),
                                  .weight = iop_tensor_on_device(s.ctx, VIEW(NULL, IOP_BF16, vocabulary, columns)),
                                  .out = iop_tensor_on_device(s.ctx, F32(NULL, 1, vocabulary))};
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_linear_query(s.ctx, &head, NULL, &info));
    EXPECT(info.workspace_size < 64 << 20, "the workspace is %zu bytes", info.workspace_size);
    close_stub(&s);
}

/* A weight of MLA's shape is packed in the NZ layout, whatever it is used for. Its parts here end within a tile. */
static void tiled_weights_unpack_and_multiply(const test_env *env) {
    enum { ROWS = 192, COLUMNS = 1536, FIRST = 21 };
    stub s = open_stub("ascend-stub");
    test_call call;
    call_init(&call, "linear", 1);
    call.dense = true;
    call.tolerance = dtype_tolerance(IOP_BF16);
    call.weights = WEIGHTS_PACKED;
    iop_linear_args *a = &call.args.linear;
    a->x = bell_tensor(&call, IOP_BF16, SHAPE(2, COLUMNS), 1);
    a->weight = bell_tensor(&call, IOP_BF16, SHAPE(ROWS, COLUMNS), 0.03);
    a->out = blank_tensor(&call, IOP_BF16, SHAPE(2, ROWS));
    EXPECT_OK(compare_with_reference(&call, env->reference, s.ctx, MATCH_TOLERANCE));

    const iop_weight_part parts[] = {
        {.struct_size = sizeof *parts, .weight = iop_tensor_slice(a->weight, 0, 0, FIRST)},
        {.struct_size = sizeof *parts, .weight = iop_tensor_slice(a->weight, 0, FIRST, ROWS - FIRST)}};
    iop_tensor handle;
    EXPECT_OK(iop_pack(s.ctx, &(iop_pack_args){.struct_size = sizeof(iop_pack_args), .parts = parts, .part_count = 2},
                       NULL, &handle));
    const iop_tensor back = blank_tensor(&call, IOP_BF16, SHAPE(ROWS, COLUMNS));
    for (int64_t i = 0; i < 2; i++) {
        const iop_weight_part part = {.struct_size = sizeof part,
                                      .weight = iop_tensor_slice(back, 0, i * FIRST, parts[i].weight.shape[0])};
        EXPECT_OK(iop_unpack(s.ctx, &handle, i, &part, NULL));
    }
    assert_memory_equal(back.data, a->weight.data, sizeof(uint16_t) * ROWS * COLUMNS);
    iop_weight_release(s.ctx, &handle);
    call_free(&call);
    close_stub(&s);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(matches_within_limits, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(matches_or_names_a_limit, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(converts_a_large_weight_in_slices, ON_REFERENCE, stub_backends);
    ADD_TEST(tiled_weights_unpack_and_multiply, ON_REFERENCE);
    return suite_run(argc, argv);
}
