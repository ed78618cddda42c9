/* The rules that every tensor obeys, whatever its operator. */
#ifndef IOP_TENSOR_CHECK_H
#define IOP_TENSOR_CHECK_H

#include "common/tensor_access.h"

/* Keeps every product of a size with a thread count, a tile and an element's bytes within 64 bits. */
#define IOP_MAX_ELEMENTS (INT64_C(1) << 44)

#define IOP_TYPE(dtype) (1U << (dtype))
#define IOP_FLOATS (IOP_TYPE(IOP_F32) | IOP_TYPE(IOP_F16) | IOP_TYPE(IOP_BF16))
#define IOP_CACHE_TYPES (IOP_FLOATS | IOP_TYPE(IOP_FP8_E4M3) | IOP_TYPE(IOP_I8))
#define IOP_WEIGHT_TYPES (IOP_CACHE_TYPES | IOP_TYPE(IOP_U8))
#define IOP_WEIGHT_SCALE_TYPES (IOP_FLOATS | IOP_TYPE(IOP_U8))
#define IOP_INDICES (IOP_TYPE(IOP_I32) | IOP_TYPE(IOP_I64))

/* The addresses [first, end) that a tensor spans; both 0 if it has no elements or no data. */
typedef struct iop_extent {
    uintptr_t first;
    uintptr_t end;
} iop_extent;

typedef struct iop_shape_text {
    char text[IOP_MAX_RANK * 22 + 4];
} iop_shape_text;

/* As "[2, 3]"; a negative size is shown as "*". */
iop_shape_text iop_format_shape(int32_t rank, const int64_t *shape);

/* For a tensor that claims to be absent. */
iop_status iop_check_absent(const char *name, const iop_tensor *tensor);

/* The type, rank, layout, sizes and strides of a strided tensor; with `needs_data`, its pointer too. */
iop_status iop_check_tensor(const char *name, const iop_tensor *tensor, uint32_t dtypes, bool needs_data,
                            iop_extent *extent);

iop_status iop_check_device(const char *name, const iop_tensor *tensor, int64_t device_kind, int32_t device_index);

/* That no two indices of an output name the same element. */
iop_status iop_check_writable(const char *name, const iop_tensor *tensor);

bool iop_same_shape(const iop_tensor *a, const iop_tensor *b);
bool iop_same_view(const iop_tensor *a, const iop_tensor *b);

/* Whether two tensors have a byte in common. Those woven through each other, as q and k in one projection, do not. */
bool iop_share_memory(const iop_tensor *a, iop_extent a_extent, const iop_tensor *b, iop_extent b_extent);

#endif
