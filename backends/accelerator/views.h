/* Views of device tensors. Unlike the public ones, they may have any last stride, and their data may be a mere number:
 * a query has none. */
#ifndef IOP_ACCELERATOR_VIEWS_H
#define IOP_ACCELERATOR_VIEWS_H

#include "common/tensor_access.h"

/* One byte of 0 or 1. Vendors tell it from u8. */
enum { ACC_BOOL = 100 };

typedef struct acc_shape {
    int32_t rank;
    int64_t sizes[IOP_MAX_RANK];
} acc_shape;

#define ACC_SHAPE(...) ((acc_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})

acc_shape acc_shape_of(iop_tensor tensor);
int64_t acc_count(iop_tensor tensor);
size_t acc_bytes(iop_tensor tensor);

/* The elements from the first to the last, gaps included. No stride may be negative. */
int64_t acc_extent(iop_tensor tensor);

bool acc_is_dense(iop_tensor tensor);
void *acc_offset(const void *data, int64_t bytes);

/* A dense tensor. */
iop_tensor acc_view(const void *data, int32_t dtype, acc_shape shape);

/* Of a dense tensor. */
iop_tensor acc_reshape(iop_tensor tensor, acc_shape shape);

iop_tensor acc_slice(iop_tensor tensor, int32_t axis, int64_t start, int64_t count);
iop_tensor acc_swap(iop_tensor tensor, int32_t axis_a, int32_t axis_b);

/* Splits `axis` in two, the first of size `outer`. */
iop_tensor acc_split(iop_tensor tensor, int32_t axis, int64_t outer);

/* Inserts an axis along which nothing changes. */
iop_tensor acc_repeat(iop_tensor tensor, int32_t axis, int64_t count);

/* Index `index` of the first axis, without that axis. */
iop_tensor acc_item(iop_tensor tensor, int64_t index);

/* Stretches axes of size 1, and adds leading ones, to reach the shape of `like`. */
iop_tensor acc_broadcast(iop_tensor tensor, iop_tensor like);

#endif
