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

#endif
