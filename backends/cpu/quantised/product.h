/* iop_gemm for quantised weights. */
#ifndef IOP_CPU_QUANTISED_PRODUCT_H
#define IOP_CPU_QUANTISED_PRODUCT_H

#include "cpu/gemm.h"

/* The scratch's panels must hold tile_panels panels of f32 this deep, or as deep as the weight's whole steps. */
#define IOP_DECODED_DEPTH INT64_C(512)

void iop_multiply_quantised(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch);

/* For an x of IOP_I8. */
void iop_multiply_integers(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch);

#endif
