/* The order in which a product with many rows reads its block of the weight. */
#ifndef IOP_CPU_STRIPS_H
#define IOP_CPU_STRIPS_H

#include "cpu/gemm.h"

/* The weights that all rows meet before the next ones. */
#define IOP_STRIP_BYTES INT64_C(65536)

/* A few panels' worth of the block's columns, over part of the depth. */
typedef struct iop_strip {
    int64_t column;
    int64_t columns; /* padded to whole panels */
    int64_t first;
    int64_t depth;
} iop_strip;

/* The strip at this place, or the first of the next depth if there is none. Past the last it has no depth. */
iop_strip iop_strip_at(const iop_gemm_block *block, int64_t column, int64_t first, int64_t most_columns,
                       int64_t most_depth);

/* Where the strip's weights lie: each stored row, the last repeated as padding, or each plane of each panel. `runs` has
 * room for its columns. */
iop_upcoming iop_strip_memory(const iop_kernels *k, const iop_gemm_block *block, const iop_strip *s, const void **runs);

#endif
