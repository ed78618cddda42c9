/* Handles, and the values that each format of weight stands for. */
#include <stdlib.h>
#include <sys/mman.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"
#include "support/weights.h"

static void poison_rows(const iop_tensor *tensor) {
    for (int64_t row = 0; iop_present(tensor) && row < iop_row_count(tensor); row++)
        memset(iop_at(tensor, iop_row_offset(tensor, row)), POISON,
               (size_t)iop_row_length(tensor) * iop_dtype_size(tensor->dtype));
}

/* Packs into guarded memory of exactly the size asked for, wipes the parts, and has iop_unpack restore them. */
static void unpack_restores_every_bit(const test_env *env) {
    FOR_EACH_SEED(seed, 120) {
        test_call call, original;
        random_call(&call, "linear", seed, seed % 3 == 0 ? 0 : CALL_QUANTIZED);
        const iop_tensor *weight = &call.args.linear.weight;
        for (size_t i = 0; i < (size_t)iop_row_length(weight) * iop_dtype_size(weight->dtype); i++)
            ((uint8_t *)weight->data)[i] = (uint8_t)random_bits(&call.rng); /* NaNs and subnormals too */
        call_clone(&call, &original);

        weight_parts cut;
        iop_tensor handle;
        cut_weight(&call, "weight", &cut);
        EXPECT_OK(iop_pack_query(env->ctx, &cut.args, &cut.args.memory_size));
        guarded memory = guarded_alloc(cut.args.memory_size, seed % 2 ? GUARD_AFTER : GUARD_BEFORE);
        cut.args.memory = memory.bytes;
        EXPECT_OK(iop_pack(env->ctx, &cut.args, NULL, &handle));
        poison_rows(weight);
        poison_rows(&call.args.linear.weight_scale);
        poison_rows(&call.args.linear.weight_zero);
        for (int64_t i = 0; i < cut.args.part_count; i++)
            EXPECT_OK(iop_unpack(env->ctx, &handle, i, &cut.parts[i], NULL));
        assert_true(same_memory(&call, &original));
        assert_true(guarded_slack_is_intact(&memory));

        iop_weight_release(env->ctx, &handle);
        assert_false(iop_present(&handle));
        guarded_free(&memory);
        call_free(&original);
        call_free(&call);
    }
}

/* The same values in any form, so reference must give the same bits. */
static void handles_equal_stored_weights(const test_env *env) {
    FOR_EACH_SEED(seed, 40) {
        test_call call;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        call.weights = seed % 2 ? WEIGHTS_PACKED : WEIGHTS_BORROWED;
        EXPECT_OK(compare_with_reference(&call, env->reference, env->ctx, MATCH_BITS));
        call_free(&call);
    }
}

static size_t dense_bytes(const iop_tensor *tensor) {
    return iop_present(tensor)
               ? (size_t)(iop_row_count(tensor) * iop_row_length(tensor)) * iop_dtype_size(tensor->dtype)
               : 0;
}

/* From a megabyte or so, below which alignment shows. */
static void packing_adds_at_most_a_twentieth(const test_env *env) {
    FOR_EACH_SEED(seed, 2000) {
        rng r = {seed};
        const int32_t format = (int32_t)random_int(&r, IOP_FORMAT_DENSE, IOP_FORMAT_MXFP4);
        const int64_t rows = 1 + random_size(&r, 8000), columns = 2 * random_size(&r, 4000);
        iop_quantize_args values = {.struct_size = sizeof values, .format = format};
        values.values = VIEW(NULL, random_float_type(&r), iop_ceil_div(1 << 21, rows * columns), rows, columns);
        if (format != IOP_FORMAT_DENSE && format != IOP_FORMAT_MXFP4) {
            values.scale_block[0] = RANDOM_CHOICE(&r, 1, 1, 128, 100000);
            values.scale_block[1] = RANDOM_CHOICE(&r, 32, 64, 128, 256, 100000);
        }
        iop_weight_part part = {.struct_size = sizeof part};
        EXPECT_OK(iop_quantize_describe(&values, &part));
        if (part.scale.dtype == IOP_F32) part.scale.dtype = random_float_type(&r);
        if (format == IOP_FORMAT_INT4 && one_in(&r, 2)) part.zero = dense_view(NULL, IOP_U8, shape_of(&part.scale));
        const iop_pack_args pack = {.struct_size = sizeof pack,
                                    .parts = &part,
                                    .part_count = 1,
                                    .format = format,
                                    .scale_block = {values.scale_block[0], values.scale_block[1]}};
        const size_t stored = dense_bytes(&part.weight) + dense_bytes(&part.scale) + dense_bytes(&part.zero);
        size_t packed = 0;
        EXPECT_OK(iop_pack_query(env->ctx, &pack, &packed));
        EXPECT(packed <= stored + stored / 20, "%" PRId64 " x %" PRId64 " in format %d: %zu bytes become %zu", rows,
               columns, format, stored, packed);
    }
}

#define PART(tensor) ((iop_weight_part){.struct_size = sizeof(iop_weight_part), .weight = (tensor)})

static void parts_can_come_late_and_be_replaced(const test_env *env) {
    float out[3] = {0};
    const iop_weight_part parts[] = {PART(ROWS(2, FLOATS(1, 2, 3, 4))), PART(F32(NULL, 1, 2))};
    const iop_pack_args pack = {.struct_size = sizeof pack, .parts = parts, .part_count = 2};
    iop_linear_args a = {.struct_size = sizeof a, .x = ROWS(1, FLOATS(1, 10)), .out = F32(out, 1, 3)};
    EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &a.weight));
    EXPECT_REFUSED(iop_linear(env->ctx, &a, NULL), IOP_ERR_INVALID, "weight", "iop_pack_part");
    EXPECT_REFUSED(iop_unpack(env->ctx, &a.weight, 1, &PART(F32(out, 1, 2)), NULL), IOP_ERR_INVALID, "part 1");
    EXPECT_REFUSED(iop_pack_part(env->ctx, &a.weight, 1, &parts[0], NULL), IOP_ERR_INVALID, "[2, 2]", "[1, 2]");
    EXPECT_REFUSED(iop_pack_part(env->ctx, &a.weight, 2, &parts[0], NULL), IOP_ERR_INVALID, "index is 2");
    EXPECT_OK(iop_pack_part(env->ctx, &a.weight, 1, &PART(ROWS(1, FLOATS(5, 6))), NULL));
    EXPECT_OK(iop_pack_part(env->ctx, &a.weight, 0, &PART(ROWS(2, FLOATS(7, 8, 9, 0))), NULL));
    EXPECT_OK(iop_linear(env->ctx, &a, NULL));
    assert_true(out[0] == 87 && out[1] == 9 && out[2] == 65);

    const iop_status elsewhere = iop_linear(env->reference, &a, NULL);
    if (elsewhere == IOP_OK)
        assert_true(out[0] == 87 && out[1] == 9 && out[2] == 65);
    else
        EXPECT_REFUSED(elsewhere, IOP_ERR_UNSUPPORTED, "weight", "packed");
    iop_weight_release(env->ctx, &a.weight);
}

static void wrong_parts_are_named(const test_env *env) {
    float values[12] = {0};
    iop_weight_part parts[] = {PART(F32(values, 2, 3)), PART(F32(values, 2, 4))};
    iop_pack_args pack = {.struct_size = sizeof pack, .parts = parts, .part_count = 2};
    iop_tensor handle = {0};
    EXPECT_REFUSED(iop_pack(env->ctx, &pack, NULL, &handle), IOP_ERR_INVALID, "parts[1]", "[2, 4]");
    parts[1].weight = VIEW(values, IOP_F16, 2, 3);
    EXPECT_REFUSED(iop_pack(env->ctx, &pack, NULL, &handle), IOP_ERR_INVALID, "parts[1]", "f16");
    parts[1].weight = F32(values, 3, 3);
    pack.stack = 2;
    EXPECT_REFUSED(iop_pack(env->ctx, &pack, NULL, &handle), IOP_ERR_INVALID, "rows");
    pack.stack = 0;
    pack.memory = values;
    pack.memory_size = sizeof values;
    EXPECT_REFUSED(iop_pack(env->ctx, &pack, NULL, &handle), IOP_ERR_INVALID, "memory_size is 48");
    pack.format = IOP_FORMAT_INT8;
    pack.scale_block[0] = pack.scale_block[1] = 2;
    pack.part_count = 1;
    parts[0].weight.dtype = IOP_I8;
    parts[0].scale = F32(values, 1, 1);
    EXPECT_REFUSED(iop_pack(env->ctx, &pack, NULL, &handle), IOP_ERR_INVALID, "parts[0].scale", "[1, 2]");
    assert_false(iop_present(&handle));
}

static void expect_table_row(iop_context *ctx, iop_gather_rows_args a, int32_t row, iop_tensor expected) {
    float out[16] = {0};
    a.struct_size = sizeof a;
    a.ids = INDICES(row);
    a.out = F32(out, 1, expected.shape[0]);
    EXPECT_OK(iop_gather_rows(ctx, &a, NULL));
    for (int64_t i = 0; i < expected.shape[0]; i++)
        EXPECT_NEAR(out[i], iop_float_at(&expected, i), 0);
}

#define BYTES(...) ROWS(1, LIST(uint8_t, IOP_U8, __VA_ARGS__))

static void formats_have_their_values(const test_env *env) {
    iop_gather_rows_args a = {.table = BYTES(0x03, 0xf8),
                              .table_scale = ROWS(1, FLOATS(1, 2)),
                              .format = IOP_FORMAT_INT4,
                              .scale_block = {1, 2}};
    expect_table_row(env->ctx, a, 0, FLOATS(-5, -8, 0, 14));
    a.table_zero = BYTES(0, 15);
    const iop_weight_part part = {sizeof part, a.table, a.table_scale, a.table_zero, {0, 0}};
    const iop_pack_args pack = {
        .struct_size = sizeof pack, .parts = &part, .part_count = 1, .scale_block = {1, 2}, .format = IOP_FORMAT_INT4};
    a = (iop_gather_rows_args){0};
    EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &a.table));
    expect_table_row(env->ctx, a, 0, FLOATS(3, 0, -14, 0));
    iop_weight_release(env->ctx, &a.table);

    a = (iop_gather_rows_args){.table = BYTES(0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe),
                               .table_scale = BYTES(128),
                               .format = IOP_FORMAT_MXFP4,
                               .scale_block = {1, 32}};
    expect_table_row(env->ctx, a, 0, FLOATS(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12));

    a = (iop_gather_rows_args){.table = ROWS(2, LIST(int8_t, IOP_I8, 1, 1, 1, -128, 1, 127)),
                               .table_scale = ROWS(2, FLOATS(1, 2, 3, 4)),
                               .format = IOP_FORMAT_INT8,
                               .scale_block = {4, 4},
                               .scale_origin = {3, 2}};
    expect_table_row(env->ctx, a, 0, FLOATS(1, 1, 2));
    expect_table_row(env->ctx, a, 1, FLOATS(-384, 3, 508));
}

/* The weights are all 127, and the lanes past `depth` hold NaN. */
static float int8_product(iop_context *ctx, float value, int64_t depth) {
    float x[64], out = NAN;
    int8_t weight[64];
    fill_floats(x, 64, NAN);
    fill_floats(x, depth, value);
    memset(weight, 127, sizeof weight);
    const iop_linear_args a = {.struct_size = sizeof a,
                               .x = F32(x, 1, depth),
                               .weight = VIEW(weight, IOP_I8, 1, depth),
                               .weight_scale = ROWS(1, FLOATS(1)),
                               .out = F32(&out, 1, 1),
                               .scale_block = {1, 64},
                               .format = IOP_FORMAT_INT8,
                               .activations = IOP_ACTIVATIONS_INT8};
    EXPECT_OK(iop_linear(ctx, &a, NULL));
    return out;
}

static void int8_products_do_not_saturate(const test_env *env) {
    EXPECT_NEAR(int8_product(env->ctx, 255, 64), 2072640, 0);
    EXPECT_NEAR(int8_product(env->ctx, 0, 64), 0, 0);
    EXPECT_NEAR(int8_product(env->ctx, 127, 13), 13 * 127 * 127, 0);
    EXPECT_NEAR(int8_product(env->ctx, 6e-38f, 64), 64 * 127 * 6e-38, 0.04 * 64 * 127 * 6e-38);
}

static void rows_can_lie_far_apart(const test_env *env) {
    const int64_t rows = 5, stride = INT64_C(1) << 30, depth = 40;
    const size_t size = (size_t)(rows * stride) * sizeof(float);
    float *weight = reserve_pages(size), x[5 * 40], out[5 * 5] = {0};
    fill_floats(x, rows * depth, 1);
    for (int64_t n = 0; n < rows; n++) {
        open_pages(weight + n * stride, (size_t)depth * sizeof *weight);
        fill_floats(weight + n * stride, depth, (float)n);
    }
    iop_linear_args a = {.struct_size = sizeof a,
                         .x = F32(x, rows, depth),
                         .weight = F32(weight, rows, depth),
                         .out = F32(out, rows, rows)};
    a.weight.strides[0] = stride;
    for (int swapped = 0; swapped < 2; swapped++) {
        EXPECT_OK(iop_linear(env->ctx, &a, NULL));
        for (int64_t i = 0; i < rows * rows; i++)
            assert_int_equal(out[i], depth * (swapped ? i / rows : i % rows));
        a.x = a.weight;
        a.weight = F32(x, rows, depth);
    }
    munmap(weight, size);
}

/* Row n of the weight is values[n, n + K), so its billion entries take no memory, and each sum is a difference of two
 * running sums. */
static void vocabulary_sized_product_is_right(const test_env *env) {
    const int64_t rows = 248320, depth = 5120;
    float *values = zeroed((size_t)(rows + depth), sizeof *values), *x = zeroed((size_t)depth, sizeof *x);
    float *out = zeroed((size_t)rows, sizeof *out), sum = 0;
    rng r = {1};
    for (int64_t i = 0; i < rows + depth; i++)
        values[i] = (float)random_int(&r, -8, 8);
    fill_floats(x, depth, 1);
    iop_linear_args a = {
        .struct_size = sizeof a, .x = F32(x, 1, depth), .weight = F32(values, rows, depth), .out = F32(out, 1, rows)};
    a.weight.strides[0] = 1;
    EXPECT_OK(iop_linear(env->ctx, &a, NULL));
    for (int64_t i = 0; i < rows + depth; i++) {
        if (i >= depth) EXPECT_NEAR(out[i - depth], sum, 0);
        sum += values[i] - (i >= depth ? values[i - depth] : 0);
    }
    free(values);
    free(x);
    free(out);
}

int main(int argc, char **argv) {
    static const char *const ops[] = {"linear", "gather_rows", "moe_route", "moe_experts", "mla_preprocess", NULL};
    ADD_TEST(unpack_restores_every_bit, ON_HOSTS);
    ADD_TEST_FOR_EACH(handles_equal_stored_weights, ON_REFERENCE, ops);
    ADD_TEST(packing_adds_at_most_a_twentieth, ON_HOSTS);
    ADD_TEST(parts_can_come_late_and_be_replaced, ON_HOSTS);
    ADD_TEST(wrong_parts_are_named, ON_REFERENCE | ON_DEFAULT);
    ADD_TEST(formats_have_their_values, ON_HOSTS);
    ADD_TEST(int8_products_do_not_saturate, ON_HOSTS);
    ADD_TEST(rows_can_lie_far_apart, ON_HOSTS);
    ADD_TEST(vocabulary_sized_product_is_right, ON_DEFAULT);
    return suite_run(argc, argv);
}
