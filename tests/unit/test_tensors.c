/* Tensor constructors, views and DLPack. */
#include "support/literals.h"

#ifdef HAVE_DLPACK
#include <dlpack/dlpack.h>
#endif

static float values[120];

static void expect_view(iop_tensor tensor, int64_t offset, shape sizes, shape strides) {
    assert_ptr_equal(tensor.data, values + offset);
    assert_int_equal(tensor.rank, sizes.rank);
    assert_memory_equal(tensor.shape, sizes.sizes, sizeof tensor.shape);
    assert_memory_equal(tensor.strides, strides.sizes, sizeof tensor.strides);
}

static void views_address_the_right_elements(const test_env *env) {
    (void)env;
    expect_view(iop_tensor_1d(values, IOP_F32, 7), 0, SHAPE(7), SHAPE(1));
    expect_view(iop_tensor_3d(values, IOP_F32, 4, 5, 6), 0, SHAPE(4, 5, 6), SHAPE(30, 6, 1));
    const iop_tensor cache = iop_tensor_4d(values, IOP_F32, 2, 3, 4, 5);
    expect_view(iop_tensor_transpose(cache, 1, 2), 0, SHAPE(2, 4, 3, 5), SHAPE(60, 5, 20, 1));
    expect_view(iop_tensor_slice(cache, 1, 1, 2), 20, SHAPE(2, 2, 4, 5), SHAPE(60, 20, 5, 1));
    expect_view(iop_tensor_select(cache, 1, 2), 40, SHAPE(2, 4, 5), SHAPE(60, 5, 1));
    const iop_tensor k_columns = iop_tensor_slice(iop_tensor_2d(values, IOP_F32, 5, 24), 1, 8, 12);
    expect_view(iop_tensor_split(k_columns, 1, 3), 8, SHAPE(5, 3, 4), SHAPE(24, 4, 1));
    assert_null(iop_tensor_slice(F32(NULL, 5, 24), 0, 2, 1).data);
}

/* With warnings as errors, this does not compile if a constructor seems to read its memory. */
static void outputs_need_no_initial_values(const test_env *env) {
    float out[2];
    const iop_scale_add_args a = {.struct_size = sizeof a, .out = iop_tensor_1d(out, IOP_F32, 2), .a = FLOATS(1, 2)};
    EXPECT_OK(iop_scale_add(env->ctx, &a, NULL));
    assert_memory_equal(out, a.a.data, sizeof out);
}

static void wrong_views_stay_wrong(const test_env *env) {
    (void)env;
    const iop_tensor matrix = F32(values, 5, 24), wrong = iop_tensor_slice(matrix, 0, 3, 3);
    const iop_tensor views[] = {wrong,
                                iop_tensor_slice(matrix, 2, 0, 1),
                                iop_tensor_slice(matrix, 0, -1, 1),
                                iop_tensor_slice(matrix, 0, 1, INT64_MAX),
                                iop_tensor_select(matrix, 0, 5),
                                iop_tensor_select(F32(values, 5), 0, 1),
                                iop_tensor_split(matrix, 1, 5),
                                iop_tensor_split(matrix, 1, 0),
                                iop_tensor_split(F32(values, 1, 1, 1, 1, 1, 2), 5, 2),
                                iop_tensor_transpose(matrix, 0, -1),
                                iop_tensor_transpose(wrong, 0, 1),
                                iop_tensor_nd(values, IOP_F32, 7, matrix.shape, NULL),
                                iop_tensor_nd(values, IOP_F32, 2, NULL, NULL)};
    for (size_t i = 0; i < IOP_COUNT(views); i++)
        EXPECT(views[i].rank == -1, "view %zu has rank %d", i, views[i].rank);
}

static void dtypes_have_names_and_sizes(const test_env *env) {
    static const char *const names[] = {"none", "f32", "f16", "bf16", "fp8", "i8", "u8", "i32", "i64", "unknown"};
    static const size_t sizes[] = {0, 4, 2, 2, 1, 1, 1, 4, 8, 0};
    (void)env;
    for (int32_t dtype = 0; dtype < (int32_t)IOP_COUNT(names); dtype++) {
        assert_string_equal(iop_dtype_name(dtype), names[dtype]);
        assert_int_equal(iop_dtype_size(dtype), sizes[dtype]);
    }
}

static void dlpack_tensors_are_viewed(const test_env *env) {
    (void)env;
#ifdef HAVE_DLPACK
    int64_t sizes[] = {3, 4}, strides[] = {10, 1};
    DLTensor source = {.data = values, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = sizes};
    iop_tensor tensor;
    EXPECT_OK(iop_tensor_from_dlpack(&source, &tensor));
    expect_view(tensor, 0, SHAPE(3, 4), SHAPE(4, 1));
    source.strides = strides;
    source.byte_offset = 8;
    source.device = (DLDevice){kDLCUDA, 3};
    EXPECT_OK(iop_tensor_from_dlpack(&source, &tensor));
    expect_view(tensor, 2, SHAPE(3, 4), SHAPE(10, 1));
    assert_true(tensor.device_kind == IOP_DEVICE_CUDA && tensor.device_index == 3);

    static const struct {
        DLDataType theirs;
        int32_t ours;
    } types[] = {{{kDLFloat, 32, 1}, IOP_F32}, {{kDLFloat, 16, 1}, IOP_F16}, {{kDLBfloat, 16, 1}, IOP_BF16},
                 {{kDLInt, 8, 1}, IOP_I8},     {{kDLUInt, 8, 1}, IOP_U8},    {{kDLInt, 32, 1}, IOP_I32},
                 {{kDLInt, 64, 1}, IOP_I64},   {{kDLFloat, 64, 1}, 0},       {{kDLFloat, 32, 4}, 0}};
    for (size_t i = 0; i < IOP_COUNT(types); i++) {
        source.dtype = types[i].theirs;
        const iop_status status = iop_tensor_from_dlpack(&source, &tensor);
        if (types[i].ours)
            assert_true(status == IOP_OK && tensor.dtype == types[i].ours);
        else
            EXPECT_REFUSED(status, IOP_ERR_UNSUPPORTED, "dtype");
    }
    source.dtype = types[0].theirs;
    source.device.device_type = kDLVulkan;
    EXPECT_REFUSED(iop_tensor_from_dlpack(&source, &tensor), IOP_ERR_UNSUPPORTED, "device_type");
    source.ndim = 7;
    EXPECT_REFUSED(iop_tensor_from_dlpack(&source, &tensor), IOP_ERR_INVALID, "ndim is 7");
    EXPECT_REFUSED(iop_tensor_from_dlpack(NULL, &tensor), IOP_ERR_INVALID, "NULL");
#else
    skip();
#endif
}

int main(int argc, char **argv) {
    ADD_TEST(views_address_the_right_elements, ON_REFERENCE);
    ADD_TEST(outputs_need_no_initial_values, ON_REFERENCE);
    ADD_TEST(wrong_views_stay_wrong, ON_REFERENCE);
    ADD_TEST(dtypes_have_names_and_sizes, ON_REFERENCE);
    ADD_TEST(dlpack_tensors_are_viewed, ON_REFERENCE);
    return suite_run(argc, argv);
}
