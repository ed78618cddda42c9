/* Getting weights into and out of the formats of weight.h. These are for load time: every tensor lies on the host,
 * whatever the context's device, and only the threads of `ctx` and `exec` are used. The thread count never changes
 * a result. */
#ifndef INFEROP_QUANTIZE_H
#define INFEROP_QUANTIZE_H

#include "weight.h"

typedef struct iop_quantize_args {
    size_t struct_size;
    iop_tensor values;           /* in  [N, K] or [H, N, K]; f32, f16 or bf16; K is even for a 4-bit format */
    const iop_weight_part *part; /* out: its tensors are written; scale_origin is zero */
    int64_t scale_block[2];
    int32_t format; /* iop_format; dense only changes the type */
    int32_t reserved;
} iop_quantize_args;

/* Chooses each block's scale, rounds it to the type of part->scale, and gives each value its nearest code. With m the
 * block's value of largest magnitude, the scale is
 *   int8:  |m| / 127         fp8: |m| / 448         mxfp4: the power of two that gives the least squared error
 *   int4:  m / -8, which may be negative; with part->zero, (max - min) / 15 of a range widened to hold 0.
 * A value that is not finite, or too large for the type that would hold it or its scale, is refused. */
IOP_API iop_status iop_quantize(iop_context *ctx, const iop_quantize_args *args, const iop_exec *exec);

/* Describes dense tensors for args->part, which is not read: the weight, and scales of f32 (u8 for mxfp4), without
 * data. For zero points, copy `scale` to `zero` and make its type u8. Set part->struct_size first. */
IOP_API iop_status iop_quantize_describe(const iop_quantize_args *args, iop_weight_part *part);

typedef struct iop_dequantize_args {
    size_t struct_size;
    const iop_weight_part *part; /* in; a slice of a larger weight sets scale_origin; for a handle, see iop_unpack */
    iop_tensor out;              /* out [N, K] or [H, N, K]; f32, f16 or bf16 */
    int64_t scale_block[2];
    int32_t format;     /* iop_format */
    int32_t transposed; /* out is [K, N] or [H, K, N] */
} iop_dequantize_args;

/* Writes the values that iop_linear would multiply by, computed in f32. NaN and infinities pass through. */
IOP_API iop_status iop_dequantize(iop_context *ctx, const iop_dequantize_args *args, const iop_exec *exec);

/* Published layouts of 4-bit weights, eight codes to an i32. G is the number of groups, and a division rounds up.
 *                          codes      scales  zeros      */
typedef enum iop_int4_layout {
    IOP_INT4_GPTQ = 0,              /* [K/8, N]   [G, N]  [G, N/8], each one less than its zero point */
    IOP_INT4_GPTQ_V2 = 1,           /* [K/8, N]   [G, N]  [G, N/8] */
    IOP_INT4_AWQ = 2,               /* [K, N/8]   [G, N]  [G, N/8], both in the order of AWQ's GEMM */
    IOP_INT4_COMPRESSED_TENSORS = 3 /* [N, K/8]   [N, G]  [N/8, G] */
} iop_int4_layout;

typedef struct iop_import_int4_args {
    size_t struct_size;
    iop_tensor codes;            /* in  i32: qweight, or weight_packed */
    iop_tensor scales;           /* in  any float type */
    iop_tensor zeros;            /* in? i32; given exactly if part->zero is; default 8 */
    iop_tensor column_groups;    /* in? [K] i32 or i64: g_idx, each column's group */
    iop_tensor column_order;     /* out? [K] i32; required if column_groups is not ascending */
    const iop_weight_part *part; /* out: weight [N, K/2], scale [N, G] of the type of `scales` or f32, and zero */
    int64_t group_size;          /* as in the checkpoint's config, where -1 means K */
    int32_t layout;              /* iop_int4_layout */
    int32_t reserved;
} iop_import_int4_args;

/* Rearranges a published weight, without loss, into format int4 with a scale_block of [1, group size]. Columns are
 * sorted by group, so column j of the result is to be multiplied by x[column_order[j]]. */
IOP_API iop_status iop_import_int4(iop_context *ctx, const iop_import_int4_args *args, const iop_exec *exec);

#endif
