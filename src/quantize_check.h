/* The checks that the functions of quantize.h share. */
#ifndef IOP_QUANTIZE_CHECK_H
#define IOP_QUANTIZE_CHECK_H

#include "context.h"
#include "error.h"
#include "weight.h"

typedef struct iop_host_tensor {
    const char *name;
    const iop_tensor *tensor;
    uint32_t dtypes;
    bool optional;
    bool written;
} iop_host_tensor;

/* The entries for a part's three tensors. */
#define IOP_PART_TENSORS(part, written)                                                                                \
    {"part.weight", &(part)->weight, IOP_WEIGHT_TYPES, false, written},                                                \
        {"part.scale", &(part)->scale, IOP_WEIGHT_SCALE_TYPES, true, written}, {                                       \
        "part.zero", &(part)->zero, IOP_TYPE(IOP_U8), true, written                                                    \
    }

/* That each is a valid tensor on the host, and that none that is written overlaps another. */
iop_status iop_check_host_tensors(const iop_host_tensor *tensors, size_t count);

iop_status iop_check_shape(const char *name, const iop_tensor *tensor, int32_t rank, const int64_t *shape);

/* Describes a weight of one part, whose tensors have been checked. `weight` then points at `piece`. */
iop_status iop_describe_part(const iop_weight_part *part, int32_t format, const int64_t *scale_block,
                             iop_weight *weight, iop_weight_piece *piece);

/* A part that will be written begins where its first scale block does. */
iop_status iop_check_no_origin(const iop_weight_part *part);

#endif
