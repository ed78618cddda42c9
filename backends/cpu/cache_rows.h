/* Storing rows in a paged cache, for every operator that writes one. */
#ifndef IOP_CPU_CACHE_ROWS_H
#define IOP_CPU_CACHE_ROWS_H

#include "cpu/driver.h"

/* The heads of one slot. */
iop_rows iop_cache_slot(const iop_tensor *cache, int64_t slot);

/* Converts or quantises all heads of a slot from `rows`. `buffer` holds the floats of one head, unless the rows are
 * f32. */
void iop_store_slot(const iop_kernels *k, const iop_rows *rows, const iop_tensor *cache, const iop_tensor *scale,
                    int64_t slot, float *buffer);

/* Rows of one float type. The rope kernel does it, with nothing to rotate, since it prefetches and can bypass. */
static inline void iop_copy_float_rows(const iop_kernels *k, iop_rows from, iop_rows to, int64_t count, int64_t size,
                                       bool bypass_cache) {
    k->rope(&(iop_rotation){.heads = count, .size = size, .x = from, .out = to, .bypass_cache = bypass_cache});
}

#endif
