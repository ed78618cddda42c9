/* How a weight is cut into blocks of columns, and what is kept of each. */
#ifndef IOP_PRODUCTS_BLOCKS_H
#define IOP_PRODUCTS_BLOCKS_H

#include "products/library.h"

/* Large enough that a library's own repacking of the other operand does not show. */
#define IOP_BLOCK_ROWS INT64_C(1024)
#define IOP_BLOCK_COLUMNS INT64_C(2048)

typedef struct iop_prepared {
    int64_t blocks; /* in each matrix */
    int64_t count;
    void *reordered[]; /* [matrices, blocks] */
} iop_prepared;

int64_t iop_column_blocks(const iop_weight *weight, int64_t threads);

/* Where block `index` begins, and so where the one before ends. */
int64_t iop_first_column(const iop_weight *weight, int64_t blocks, int64_t index);

/* The type in which the library takes x for this weight, or IOP_DTYPE_NONE. */
int32_t iop_operand_dtype(const iop_weight *weight);

/* The weight's side of a block, over columns whose rows lie at one stride. */
iop_block iop_weight_block(const iop_weight *weight, int64_t matrix, int64_t first, int64_t end);

#endif
