/* A call's weights: making random ones as checkpoints store them, and turning them into handles. */
#ifndef TEST_WEIGHTS_H
#define TEST_WEIGHTS_H

#include "tensors.h"

/* Sets `format`, `scale_block`, `scale_origin` and the weights' form. Returns what widths must be a multiple of. */
int64_t set_random_format(test_call *call, bool quantized);

/* Sets the weight `name` of this logical shape, with its scales and zeros, so that products keep their inputs' size. */
void set_random_weight(test_call *call, const char *name, shape s);

enum { MAX_PARTS = 64 };

/* A stored weight cut into parts, as iop_pack takes them. `args.parts` points into the struct. */
typedef struct weight_parts {
    iop_weight_part parts[MAX_PARTS];
    iop_pack_args args;
} weight_parts;

/* Cuts along N at random rows, and sometimes into one run of parts for each matrix. */
void cut_weight(test_call *call, const char *name, weight_parts *cut);

/* Replaces the weight `name` with a handle of the call's form. Packed ones get late parts, and sometimes lie in
 * *memory, which the caller frees with iop_device_free after releasing the handle. */
iop_status replace_with_handle(test_call *call, iop_context *ctx, const char *name, void **memory);

#endif
