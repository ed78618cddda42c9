/* Cuts a product with a weight into tasks. Each computes one block of the result whole, so the threads change no sum.
 */
#ifndef IOP_CPU_PRODUCT_PLAN_H
#define IOP_CPU_PRODUCT_PLAN_H

#include "cpu/gemm.h"

/* Blocks of columns begin at multiples of this, unless the threads are so many that they must share out panels. */
#define IOP_COLUMN_UNIT INT64_C(32)

typedef struct iop_span {
    int64_t first;
    int64_t count;
} iop_span;

/* The size of all rows, but no more than `most`, unless the least rows need it. It never falls as an argument grows. */
int64_t iop_batch_size(int64_t rows, int64_t row_size, int64_t most, int64_t least_rows);

/* In the bytes of runner.h, for `rows` rows and this many of the weight's matrices. */
double iop_product_work(const iop_weight *weight, int64_t matrices, int64_t rows);

/* Limits on the width of blocks. */
typedef struct iop_widths {
    int64_t narrowest; /* unless threads would go idle */
    int64_t widest;
} iop_widths;

/* `engine` may be NULL. */
iop_widths iop_block_widths(const iop_word_engine *engine, int64_t block_rows);

/* Into how many blocks to cut the columns, given that the rows and matrices make `others` tasks. */
int64_t iop_column_blocks(const iop_call *call, double work, int64_t others, int64_t columns, iop_widths widths);

/* `unit` is IOP_COLUMN_UNIT or IOP_PANEL_COLUMNS. */
iop_span iop_column_block(int64_t columns, int64_t unit, int64_t blocks, int64_t index);

/* Columns as equal blocks, and then a tail of narrow ones for whichever threads are free. */
typedef struct iop_panel_cut {
    iop_span columns; /* none if the plan has no such cut */
    int64_t even_blocks;
    int64_t even_width;
    int64_t tail_width;
    int64_t tail_rows; /* of a block in the tail */
} iop_panel_cut;

/* The same rows of x meet every matrix. */
typedef struct iop_product_plan {
    const iop_weight *weight;
    iop_gemm_method method;
    int64_t rows;
    int64_t block_rows;
    int64_t row_blocks;
    int64_t column_blocks;
    int64_t tasks;
    double work;
    iop_panel_cut panels; /* in place of the blocks above, where few rows meet many threads */
} iop_product_plan;

iop_product_plan iop_plan_product(const iop_call *call, const iop_weight *weight, iop_gemm_method method, int64_t rows);

static inline bool iop_is_cut_in_panels(const iop_product_plan *plan) {
    return plan->panels.columns.count > 0;
}

static inline bool iop_can_cut_in_panels(const iop_product_plan *plan) {
    return plan->row_blocks == 1 && plan->weight->matrices == 1;
}

/* The same product, for only these columns, in a phase that begins with the tasks of `before`, which may be NULL. */
iop_product_plan iop_cut_in_panels(const iop_call *call, const iop_product_plan *plan, iop_span columns,
                                   const iop_product_plan *before);

/* A task's block, and in `rows` which rows it is. The caller fills in the block's x. */
iop_gemm_block iop_product_block(const iop_product_plan *plan, int64_t task, iop_span *rows);

/* Points the block at consecutive rows: of `operand` if its method has an engine, else of x, through `list`, which has
 * room for IOP_GEMM_MAX_ROWS. */
void iop_set_block_rows(iop_gemm_block *block, const iop_rows *x, const iop_operand *operand, int64_t first,
                        const void **list);

/* Copies a block's sums to its columns of f32 rows. */
void iop_copy_sums(const iop_gemm_block *block, const float *sums, float *rows, int64_t stride);

/* Adds the columns of a bias [..., N] that begin at `offset` to each row of a block's sums. It may be absent. */
void iop_add_bias(const iop_kernels *k, const iop_tensor *bias, int64_t offset, const iop_gemm_block *block,
                  float *sums);

#endif
