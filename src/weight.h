/* Describing stored weights to backends, and the inside of a handle. */
#ifndef IOP_WEIGHT_H
#define IOP_WEIGHT_H

#include "tensor_check.h"

typedef struct iop_handle {
    iop_weight weight; /* first, because backends take a handle's data for it */
    uint64_t magic;
    iop_tensor tensor;   /* what the caller was given */
    const char *backend; /* these two matter only if the backend packed or prepared it */
    const char *isa;
    iop_context *preparer; /* set if its backend prepares the weight */
    void *owned_memory;
    int32_t part_rank;
    bool borrowed;
    int64_t part_count;
    int64_t missing_parts;
    bool *supplied; /* for each part; lies behind the pieces */
    iop_weight_piece pieces[];
} iop_handle;

#define IOP_HANDLE_MAGIC UINT64_C(0x696f702d77656967)

/* What messages call a part's tensors. */
typedef struct iop_part_names {
    const char *weight;
    const char *scale;
    const char *zero;
} iop_part_names;

static inline int64_t iop_values_per_element(int32_t format) {
    return format == IOP_FORMAT_INT4 || format == IOP_FORMAT_MXFP4 ? 2 : 1;
}

/* A weight is described in three steps: its format, each piece, and how the pieces join. `scale_block` may be NULL. */
iop_status iop_start_weight(int32_t format, const int64_t *scale_block, iop_weight *weight);
iop_status iop_describe_piece(const iop_part_names *names, const iop_weight_part *part, const iop_weight *weight,
                              iop_weight_piece *piece);
void iop_finish_weight(iop_weight *weight, iop_weight_piece *pieces, int64_t count, int64_t stack);

/* That the tensor is a live handle that `ctx` can use; with `complete`, that all its parts were supplied. */
iop_status iop_check_handle(const iop_context *ctx, const char *name, const iop_tensor *tensor, bool complete);

#endif
