/* Weights. An operator's weight field takes a tensor as a checkpoint stores it, or a handle made here. A handle joins
 * parts that are stored apart (q, k and v; gate and up; each expert), and carries their format and scales. */
#ifndef INFEROP_WEIGHT_H
#define INFEROP_WEIGHT_H

#include "context.h"

/* How a matrix [N, K] is stored. One scale, and zero, covers `scale_block` = [rows, columns] of it. The last blocks
 * may be partial, and a block may be larger than the matrix. */
typedef enum iop_format {
    IOP_FORMAT_DENSE = 0, /* f32, f16 or bf16 [N, K] */
    IOP_FORMAT_INT8 = 1,  /* i8 [N, K], times a float scale */
    IOP_FORMAT_FP8 = 2,   /* e4m3fn [N, K], times a float scale */
    IOP_FORMAT_INT4 = 3,  /* u8 [N, K/2], low nibble first: (code - zero) * scale; zeros are u8, default 8 */
    IOP_FORMAT_MXFP4 = 4  /* u8 [N, K/2] of e2m1, low nibble first, times 2^(scale - 127); u8 scales, block [1, 32] */
} iop_format;

/* What a product with quantised weights may do to its input. */
typedef enum iop_activations {
    IOP_ACTIVATIONS_FLOAT = 0, /* use it as given */
    IOP_ACTIVATIONS_INT8 = 1   /* round it to 8 bits, per row or finer */
} iop_activations;

typedef struct iop_weight_part {
    size_t struct_size;
    iop_tensor weight;       /* [N, K] or [H, N, K] */
    iop_tensor scale;        /* [row blocks, column blocks], with a leading H if the weight has one */
    iop_tensor zero;         /* int4 only, optional; shaped like `scale` */
    int64_t scale_origin[2]; /* the row and column in its first scale block at which the part begins */
} iop_weight_part;

typedef struct iop_pack_args {
    size_t struct_size;
    const iop_weight_part *parts; /* of one type and width; joined along N, in order */
    int64_t part_count;
    int64_t stack; /* if not 0, each run of part_count / stack parts of rank 2 is one matrix of [stack, N, K] */
    int64_t scale_block[2];
    void *memory; /* on the context's device, at any alignment, outliving the handle; default: allocated here */
    size_t memory_size;
    int32_t format; /* iop_format */
    int32_t borrow; /* refer to the parts, which must outlive the handle, and copy nothing */
} iop_pack_args;

/* The `memory_size` that iop_pack needs. Reads no data. */
IOP_API iop_status iop_pack_query(iop_context *ctx, const iop_pack_args *args, size_t *memory_size);

/* Makes a handle of shape [N, K] or [H, N, K]. Unless borrowed, the parts are copied into the layout that the backend
 * runs fastest at every batch size; they may lie on the host whatever the device, and may be freed on return. A part
 * whose weight has no data is left for iop_pack_part, so that a loader need hold only one part at a time.
 * Another backend or instruction set either runs the handle or refuses it. */
IOP_API iop_status iop_pack(iop_context *ctx, const iop_pack_args *args, const iop_exec *exec, iop_tensor *handle);

/* Supplies or replaces part `index`, with the shapes and types that iop_pack was given. No other call may be using the
 * handle. */
IOP_API iop_status iop_pack_part(iop_context *ctx, const iop_tensor *handle, int64_t index, const iop_weight_part *part,
                                 const iop_exec *exec);

/* Writes part `index` to the tensors of `part`, bit for bit as it was stored. */
IOP_API iop_status iop_unpack(iop_context *ctx, const iop_tensor *handle, int64_t index, const iop_weight_part *part,
                              const iop_exec *exec);

/* Frees a handle that `ctx` made, and zeroes it. Any other tensor is left alone. */
IOP_API void iop_weight_release(iop_context *ctx, iop_tensor *handle);

#endif
