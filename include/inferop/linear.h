/* Operators that read a weight matrix. weight.h describes the formats and handles. With a handle, leave the scale
 * tensors absent, and `format` and `scale_block` zero or the handle's own. */
#ifndef INFEROP_LINEAR_H
#define INFEROP_LINEAR_H

#include "weight.h"

typedef struct iop_linear_args {
    size_t struct_size;
    iop_tensor x;            /* in  [M, K], or [M, H, K] for a product per head; f32, f16 or bf16 */
    iop_tensor weight;       /* in  [N, K] or [H, N, K], or a handle; its type need not be x's */
    iop_tensor weight_scale; /* in  for a quantised format */
    iop_tensor weight_zero;  /* in? for int4 */
    iop_tensor bias;         /* in? [N], or per head also [H, N]; any float type */
    iop_tensor out;          /* out [M, N] or [M, H, N] */
    int64_t scale_block[2];
    int64_t scale_origin[2];
    int32_t format;      /* iop_format */
    int32_t activations; /* iop_activations */
    int32_t out_dtype;   /* default: x's type */
    int32_t reserved;
} iop_linear_args;

/* out = x * transpose(weight) + bias, summed in f32 and rounded once. */
IOP_API iop_status iop_linear(iop_context *ctx, const iop_linear_args *args, const iop_exec *exec);
IOP_API iop_status iop_linear_query(iop_context *ctx, const iop_linear_args *args, const iop_exec *exec,
                                    iop_op_info *info);

typedef struct iop_gather_rows_args {
    size_t struct_size;
    iop_tensor table;         /* in  [N, K]: activations, or any weight of iop_linear */
    iop_tensor table_scale;   /* in  for a quantised format */
    iop_tensor table_zero;    /* in? for int4 */
    iop_tensor ids;           /* in  [T]; i32 or i64, in [-1, N) */
    iop_tensor out;           /* out [T, K]; any float type */
    iop_optional_float scale; /* default 1 */
    int64_t scale_block[2];
    int64_t scale_origin[2];
    int32_t format;    /* iop_format */
    int32_t out_dtype; /* default: the type that `out` has */
} iop_gather_rows_args;

/* out[t] = scale * table[ids[t]]. An id of -1 gives zeros. */
IOP_API iop_status iop_gather_rows(iop_context *ctx, const iop_gather_rows_args *args, const iop_exec *exec);
IOP_API iop_status iop_gather_rows_query(iop_context *ctx, const iop_gather_rows_args *args, const iop_exec *exec,
                                         iop_op_info *info);

#endif
