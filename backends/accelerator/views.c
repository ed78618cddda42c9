#include "accelerator/views.h"

acc_shape acc_shape_of(iop_tensor tensor) {
    acc_shape shape = {.rank = tensor.rank};
    memcpy(shape.sizes, tensor.shape, sizeof shape.sizes);
    return shape;
}

int64_t acc_count(iop_tensor tensor) {
    return tensor.rank ? iop_row_count(&tensor) * iop_row_length(&tensor) : 0;
}

size_t acc_bytes(iop_tensor tensor) {
    return (size_t)(acc_count(tensor) * iop_element_bytes(tensor.dtype));
}

int64_t acc_extent(iop_tensor tensor) {
    int64_t last = 0;
    for (int32_t axis = 0; axis < tensor.rank; axis++)
        last += (tensor.shape[axis] - 1) * tensor.strides[axis];
    return acc_count(tensor) ? last + 1 : 0;
}

bool acc_is_dense(iop_tensor tensor) {
    int64_t stride = 1;
    for (int32_t axis = tensor.rank - 1; axis >= 0; axis--) {
        if (tensor.shape[axis] > 1 && tensor.strides[axis] != stride) return false;
        stride *= tensor.shape[axis];
    }
    return true;
}

void *acc_offset(const void *data, int64_t bytes) {
    return (void *)((uintptr_t)data + (uintptr_t)bytes);
}

iop_tensor acc_view(const void *data, int32_t dtype, acc_shape shape) {
    iop_tensor tensor = {.data = (void *)data, .dtype = dtype, .rank = shape.rank};
    int64_t stride = 1;
    for (int32_t axis = shape.rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape.sizes[axis];
        tensor.strides[axis] = stride;
        stride *= shape.sizes[axis];
    }
    return tensor;
}

iop_tensor acc_reshape(iop_tensor tensor, acc_shape shape) {
    return acc_view(tensor.data, tensor.dtype, shape);
}

iop_tensor acc_slice(iop_tensor tensor, int32_t axis, int64_t start, int64_t count) {
    tensor.data = acc_offset(tensor.data, start * tensor.strides[axis] * iop_element_bytes(tensor.dtype));
    tensor.shape[axis] = count;
    return tensor;
}

iop_tensor acc_swap(iop_tensor tensor, int32_t axis_a, int32_t axis_b) {
    iop_tensor swapped = tensor;
    swapped.shape[axis_a] = tensor.shape[axis_b];
    swapped.strides[axis_a] = tensor.strides[axis_b];
    swapped.shape[axis_b] = tensor.shape[axis_a];
    swapped.strides[axis_b] = tensor.strides[axis_a];
    return swapped;
}

iop_tensor acc_repeat(iop_tensor tensor, int32_t axis, int64_t count) {
    for (int32_t moved = tensor.rank++; moved > axis; moved--) {
        tensor.shape[moved] = tensor.shape[moved - 1];
        tensor.strides[moved] = tensor.strides[moved - 1];
    }
    tensor.shape[axis] = count;
    tensor.strides[axis] = 0;
    return tensor;
}

iop_tensor acc_split(iop_tensor tensor, int32_t axis, int64_t outer) {
    tensor = acc_repeat(tensor, axis, outer);
    tensor.shape[axis + 1] /= outer;
    tensor.strides[axis] = tensor.shape[axis + 1] * tensor.strides[axis + 1];
    return tensor;
}

iop_tensor acc_item(iop_tensor tensor, int64_t index) {
    tensor = acc_slice(tensor, 0, index, 1);
    for (int32_t axis = 1; axis < tensor.rank; axis++)
        tensor = acc_swap(tensor, axis - 1, axis);
    tensor.rank--;
    return tensor;
}

iop_tensor acc_broadcast(iop_tensor tensor, iop_tensor like) {
    while (tensor.rank < like.rank)
        tensor = acc_repeat(tensor, 0, 1);
    for (int32_t axis = 0; axis < like.rank; axis++) {
        if (tensor.shape[axis] != like.shape[axis]) tensor.strides[axis] = 0;
        tensor.shape[axis] = like.shape[axis];
    }
    return tensor;
}
