/* Tensors: borrowed views of the caller's memory, passed by value.
 *
 * The last dimension is contiguous; the others take any stride, negative or (for inputs) zero too. A pointer need only
 * be aligned to its element. An output overlaps no other argument, unless its operator says that it may. */
#ifndef INFEROP_TENSOR_H
#define INFEROP_TENSOR_H

#include "base.h"

#define IOP_MAX_RANK 6

/* Keeps gcc from warning that an output's memory is used before it is initialised. */
#if defined(__GNUC__) && __GNUC__ >= 11
#define IOP_DATA_UNREAD __attribute__((access(none, 1)))
#else
#define IOP_DATA_UNREAD
#endif

typedef enum iop_dtype {
    IOP_DTYPE_NONE = 0,
    IOP_F32 = 1,
    IOP_F16 = 2,
    IOP_BF16 = 3,
    IOP_FP8_E4M3 = 4, /* e4m3fn: no infinities, largest value 448 */
    IOP_I8 = 5,
    IOP_U8 = 6,
    IOP_I32 = 7,
    IOP_I64 = 8
} iop_dtype;

typedef enum iop_layout {
    IOP_LAYOUT_STRIDED = 0,
    IOP_LAYOUT_PACKED = 1 /* a handle from iop_pack: `shape` is the logical one and `data` is opaque */
} iop_layout;

typedef enum iop_device_kind {
    IOP_DEVICE_HOST = 0,
    IOP_DEVICE_CUDA = 1,
    IOP_DEVICE_ASCEND = 2,
    IOP_DEVICE_KUNLUN = 3,
    IOP_DEVICE_OTHER = 4 /* for backends written outside this project */
} iop_device_kind;

/* A zeroed tensor is an absent one. This is the one struct that never grows. */
typedef struct iop_tensor {
    void *data; /* the element at index 0; may be NULL in a query or if there are no elements */
    int64_t shape[IOP_MAX_RANK];
    int64_t strides[IOP_MAX_RANK]; /* in elements */
    int32_t dtype;                 /* iop_dtype */
    int32_t rank;
    int32_t layout;      /* iop_layout */
    int32_t device_kind; /* iop_device_kind */
    int32_t device_index;
    int32_t reserved[5];
} iop_tensor;

/* Bytes in one element; 0 for an unknown type. */
IOP_API size_t iop_dtype_size(int32_t dtype);

/* "f32", "f16", "bf16", "fp8", "i8", "u8", "i32" or "i64"; "none" for 0 and "unknown" otherwise. */
IOP_API const char *iop_dtype_name(int32_t dtype);

/* Host tensors. Without `strides` they are dense and row-major. These and the views below cannot fail: given a wrong
 * rank, axis or range they return a tensor of rank -1, which every operator refuses by name. */
IOP_API IOP_DATA_UNREAD iop_tensor iop_tensor_nd(const void *data, int32_t dtype, int32_t rank, const int64_t *shape,
                                                 const int64_t *strides);
IOP_API IOP_DATA_UNREAD iop_tensor iop_tensor_1d(const void *data, int32_t dtype, int64_t n0);
IOP_API IOP_DATA_UNREAD iop_tensor iop_tensor_2d(const void *data, int32_t dtype, int64_t n0, int64_t n1);
IOP_API IOP_DATA_UNREAD iop_tensor iop_tensor_3d(const void *data, int32_t dtype, int64_t n0, int64_t n1, int64_t n2);
IOP_API IOP_DATA_UNREAD iop_tensor iop_tensor_4d(const void *data, int32_t dtype, int64_t n0, int64_t n1, int64_t n2,
                                                 int64_t n3);

/* `count` indices of `axis`, from `start`. */
IOP_API iop_tensor iop_tensor_slice(iop_tensor tensor, int32_t axis, int64_t start, int64_t count);

/* One index of `axis`, without that axis. The rank must be at least 2. */
IOP_API iop_tensor iop_tensor_select(iop_tensor tensor, int32_t axis, int64_t index);

/* Splits `axis` in two, the first of size `outer`: columns of a fused projection become heads. */
IOP_API iop_tensor iop_tensor_split(iop_tensor tensor, int32_t axis, int64_t outer);

/* Swaps two axes: a head-major cache [blocks, Hkv, block_size, D] becomes what the operators take. */
IOP_API iop_tensor iop_tensor_transpose(iop_tensor tensor, int32_t axis_a, int32_t axis_b);

/* Views a DLPack `DLTensor` without copying it. */
IOP_API iop_status iop_tensor_from_dlpack(const void *dl_tensor, iop_tensor *tensor);

#endif
