/* Each folder's table.c replaces the kernels that it does better than the levels beneath it. That file is built with
 * the baseline flags, since it runs before anything wide may; `features` tells it which extensions to use. */
#ifndef IOP_KERNELS_TABLES_H
#define IOP_KERNELS_TABLES_H

#include "isa.h"
#include "kernels.h"
#include "quantised.h"

typedef void iop_use_fn(iop_kernels *kernels, uint32_t features);
typedef void iop_use_quantised_fn(iop_quantised_kernels *kernels, uint32_t features);

iop_use_fn iop_use_generic, iop_use_avx2, iop_use_avxvnni, iop_use_avx512, iop_use_amx, iop_use_neon;
iop_use_quantised_fn iop_use_generic_quantised, iop_use_avx2_quantised, iop_use_avxvnni_quantised,
    iop_use_avx512_quantised, iop_use_neon_quantised;

/* For a level whose wide kernels need no more instructions than the split ones of the level beneath. */
static inline void iop_forgo_splitting(iop_quantised_kernels *k) {
    k->split_span = NULL;
    k->multiply_split = k->sum_split = NULL;
}

#endif
