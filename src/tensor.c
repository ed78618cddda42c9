/* Constructors and views. The arithmetic is unsigned, since nothing has checked the sizes for overflow yet. */
#include "ops/validation.h"

_Static_assert(sizeof(iop_tensor) == 144, "iop_tensor can never change its size");

static const char *const dtype_names[] = {"none", "f32", "f16", "bf16", "fp8", "i8", "u8", "i32", "i64"};

size_t iop_dtype_size(int32_t dtype) {
    return dtype >= IOP_F32 && dtype <= IOP_I64 ? (size_t)iop_element_bytes(dtype) : 0;
}

const char *iop_dtype_name(int32_t dtype) {
    return dtype >= IOP_DTYPE_NONE && dtype <= IOP_I64 ? dtype_names[dtype] : "unknown";
}

static int64_t wrapping_product(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static iop_tensor refused(iop_tensor tensor) {
    tensor.rank = -1;
    return tensor;
}

static bool has_axis(const iop_tensor *tensor, int32_t axis) {
    return tensor->layout == IOP_LAYOUT_STRIDED && tensor->rank <= IOP_MAX_RANK && axis >= 0 && axis < tensor->rank;
}

iop_tensor iop_tensor_nd(const void *data, int32_t dtype, int32_t rank, const int64_t *shape, const int64_t *strides) {
    iop_tensor tensor = {.data = (void *)data, .dtype = dtype, .rank = rank};
    if (rank < 1 || rank > IOP_MAX_RANK || !shape) return refused(tensor);
    int64_t dense_stride = 1;
    for (int32_t axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = strides ? strides[axis] : dense_stride;
        dense_stride = wrapping_product(dense_stride, shape[axis]);
    }
    return tensor;
}

iop_tensor iop_tensor_1d(const void *data, int32_t dtype, int64_t n0) {
    return iop_tensor_nd(data, dtype, 1, &n0, NULL);
}

iop_tensor iop_tensor_2d(const void *data, int32_t dtype, int64_t n0, int64_t n1) {
    return iop_tensor_nd(data, dtype, 2, (const int64_t[]){n0, n1}, NULL);
}

iop_tensor iop_tensor_3d(const void *data, int32_t dtype, int64_t n0, int64_t n1, int64_t n2) {
    return iop_tensor_nd(data, dtype, 3, (const int64_t[]){n0, n1, n2}, NULL);
}

iop_tensor iop_tensor_4d(const void *data, int32_t dtype, int64_t n0, int64_t n1, int64_t n2, int64_t n3) {
    return iop_tensor_nd(data, dtype, 4, (const int64_t[]){n0, n1, n2, n3}, NULL);
}

iop_tensor iop_tensor_slice(iop_tensor tensor, int32_t axis, int64_t start, int64_t count) {
    if (!has_axis(&tensor, axis) || start < 0 || count < 0 || start > tensor.shape[axis] ||
        count > tensor.shape[axis] - start)
        return refused(tensor);
    if (tensor.data) tensor.data = iop_at(&tensor, wrapping_product(start, tensor.strides[axis]));
    tensor.shape[axis] = count;
    return tensor;
}

iop_tensor iop_tensor_select(iop_tensor tensor, int32_t axis, int64_t index) {
    tensor = iop_tensor_slice(tensor, axis, index, 1);
    if (tensor.rank < 2) return refused(tensor);
    for (tensor.rank--; axis < tensor.rank; axis++) {
        tensor.shape[axis] = tensor.shape[axis + 1];
        tensor.strides[axis] = tensor.strides[axis + 1];
    }
    tensor.shape[axis] = tensor.strides[axis] = 0;
    return tensor;
}

iop_tensor iop_tensor_split(iop_tensor tensor, int32_t axis, int64_t outer) {
    if (!has_axis(&tensor, axis) || tensor.rank == IOP_MAX_RANK || outer < 1 || tensor.shape[axis] % outer != 0)
        return refused(tensor);
    iop_insert_axis(&tensor, axis, outer);
    tensor.shape[axis + 1] /= outer;
    tensor.strides[axis] = wrapping_product(tensor.strides[axis + 1], tensor.shape[axis + 1]);
    return tensor;
}

iop_tensor iop_tensor_transpose(iop_tensor tensor, int32_t axis_a, int32_t axis_b) {
    if (!has_axis(&tensor, axis_a) || !has_axis(&tensor, axis_b)) return refused(tensor);
    iop_tensor swapped = tensor;
    swapped.shape[axis_a] = tensor.shape[axis_b];
    swapped.shape[axis_b] = tensor.shape[axis_a];
    swapped.strides[axis_a] = tensor.strides[axis_b];
    swapped.strides[axis_b] = tensor.strides[axis_a];
    return swapped;
}
