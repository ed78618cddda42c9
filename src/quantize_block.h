/* Choosing one block's scale and codes. */
#ifndef IOP_QUANTIZE_BLOCK_H
#define IOP_QUANTIZE_BLOCK_H

#include "common/tensor_access.h"

/* The magnitudes of mxfp4's codes. Bit 3 is the sign. */
static const float iop_e2m1_magnitudes[8] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};

/* The largest magnitude that the weight's types can hold. */
float iop_quantize_limit(const iop_weight *weight);

/* Writes one row of scale blocks of a weight of one piece, from values [H, N, K] within that limit. */
void iop_quantize_blocks(const iop_tensor *values, const iop_weight *weight, int64_t matrix, int64_t row_block);

#endif
