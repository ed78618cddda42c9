/* Addressing and single elements of tensors that have already been validated. */
#ifndef IOP_COMMON_TENSOR_ACCESS_H
#define IOP_COMMON_TENSOR_ACCESS_H

#include <stdbool.h>

#include "common/floats.h"
#include "inferop/backend.h"

#define IOP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* States what validation has already made sure of, for the compiler and the analyser. */
#define IOP_ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())

static inline int64_t iop_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t iop_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t iop_ceil_div(int64_t a, int64_t b) {
    IOP_ASSUME(b > 0);
    return a / b + (a % b > 0);
}

static inline int64_t iop_round_up(int64_t a, int64_t multiple) {
    return iop_ceil_div(a, multiple) * multiple;
}

static inline bool iop_present(const iop_tensor *tensor) {
    return tensor->dtype != IOP_DTYPE_NONE;
}

static inline int64_t iop_element_bytes(int32_t dtype) {
    switch (dtype) {
    case IOP_F32:
    case IOP_I32: return 4;
    case IOP_F16:
    case IOP_BF16: return 2;
    case IOP_I64: return 8;
    default: return 1;
    }
}

/* The address `offset` elements from the tensor's origin. */
static inline void *iop_at(const iop_tensor *tensor, int64_t offset) {
    return (char *)tensor->data + offset * iop_element_bytes(tensor->dtype);
}

static inline int64_t iop_index_at(const iop_tensor *tensor, int64_t offset) {
    if (tensor->dtype == IOP_I64) return ((const int64_t *)tensor->data)[offset];
    return ((const int32_t *)tensor->data)[offset];
}

/* Any type but an index. */
static inline float iop_float_at(const iop_tensor *tensor, int64_t offset) {
    switch (tensor->dtype) {
    case IOP_F32: return ((const float *)tensor->data)[offset];
    case IOP_F16: return iop_f16_to_f32(((const uint16_t *)tensor->data)[offset]);
    case IOP_BF16: return iop_bf16_to_f32(((const uint16_t *)tensor->data)[offset]);
    case IOP_FP8_E4M3: return iop_fp8_to_f32(((const uint8_t *)tensor->data)[offset]);
    case IOP_I8: return (float)((const int8_t *)tensor->data)[offset];
    default: return (float)((const uint8_t *)tensor->data)[offset];
    }
}

/* Any type that a cache can have. */
static inline void iop_set_float(const iop_tensor *tensor, int64_t offset, float value) {
    switch (tensor->dtype) {
    case IOP_F32: ((float *)tensor->data)[offset] = value; break;
    case IOP_F16: ((uint16_t *)tensor->data)[offset] = iop_f32_to_f16(value); break;
    case IOP_BF16: ((uint16_t *)tensor->data)[offset] = iop_f32_to_bf16(value); break;
    case IOP_FP8_E4M3: ((uint8_t *)tensor->data)[offset] = iop_f32_to_fp8(value); break;
    default: ((int8_t *)tensor->data)[offset] = iop_f32_to_i8(value); break;
    }
}

/* A tensor of any rank as rows: runs of its last dimension. */
static inline int64_t iop_row_length(const iop_tensor *tensor) {
    return tensor->shape[tensor->rank - 1];
}

static inline int64_t iop_row_count(const iop_tensor *tensor) {
    int64_t rows = 1;
    for (int32_t axis = 0; axis < tensor->rank - 1; axis++)
        rows *= tensor->shape[axis];
    return rows;
}

static inline int64_t iop_row_offset(const iop_tensor *tensor, int64_t row) {
    int64_t offset = 0;
    for (int32_t axis = tensor->rank - 2; axis > 0; axis--) {
        offset += row % tensor->shape[axis] * tensor->strides[axis];
        row /= tensor->shape[axis];
    }
    return offset + row * tensor->strides[0];
}

/* Where a slot begins in a paged cache, or in its per-row scales. */
static inline int64_t iop_slot_offset(const iop_tensor *cache, int64_t slot) {
    return slot / cache->shape[1] * cache->strides[0] + slot % cache->shape[1] * cache->strides[1];
}

static inline bool iop_has_row_scales(const iop_tensor *scale) {
    return scale->rank == 3;
}

/* Where a slot's head finds its scale, in either form that backends see. */
static inline int64_t iop_scale_offset(const iop_tensor *scale, int64_t slot, int64_t head) {
    return iop_has_row_scales(scale) ? iop_slot_offset(scale, slot) + head : head * scale->strides[0];
}

static inline const iop_weight *iop_weight_of(const iop_tensor *handle) {
    return (const iop_weight *)handle->data;
}

/* The piece that holds a row of one of the weight's matrices. */
static inline const iop_weight_piece *iop_piece_of_row(const iop_weight *weight, int64_t matrix, int64_t row) {
    const iop_weight_piece *piece = weight->pieces + matrix * weight->piece_step;
    while (row >= piece->first_row + piece->weight.shape[1])
        piece++;
    return piece;
}

/* Where that row begins in the piece's stored weight. */
static inline int64_t iop_piece_row_offset(const iop_weight_piece *piece, int64_t matrix, int64_t row) {
    return (matrix - piece->first_matrix) * piece->weight.strides[0] +
           (row - piece->first_row) * piece->weight.strides[1];
}

#endif
