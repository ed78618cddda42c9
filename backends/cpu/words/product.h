/* iop_gemm on the engines of words.h. */
#ifndef IOP_CPU_WORDS_PRODUCT_H
#define IOP_CPU_WORDS_PRODUCT_H

#include "cpu/gemm.h"

void iop_multiply_words(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch);

#endif
