/* Prepares x for multiply_split and sum_split, where that is the faster way to meet an int8 weight. */
#ifndef IOP_CPU_QUANTISED_SPLIT_H
#define IOP_CPU_QUANTISED_SPLIT_H

#include "cpu/gemm.h"

/* Writes the product's `a` to that memory, from this row and step of the block's x. If it returns false, the memory
 * holds nothing of use. How x is prepared changes no bit of a result. */
bool iop_split_x(const iop_cpu *cpu, const iop_gemm_block *block, int64_t first_row, int64_t first_step,
                 const iop_code_product *product, void *a);

#endif
