/* Cuts one product of the experts into tasks: blocks of one expert's pairs and columns. */
#ifndef IOP_CPU_MOE_TASKS_H
#define IOP_CPU_MOE_TASKS_H

#include "cpu/product_plan.h"

/* Some sorted pairs of one expert. */
typedef struct iop_expert_rows {
    int64_t expert;
    iop_span pairs;
    iop_gemm_method method;
} iop_expert_rows;

/* Consecutive blocks of rows, whose columns are all cut alike. */
typedef struct iop_expert_tier {
    int64_t row_blocks;
    int64_t column_blocks;
    int64_t unit;
} iop_expert_tier;

typedef struct iop_expert_tasks {
    const iop_expert_rows *blocks;
    int64_t columns;
    iop_expert_tier wide;
    iop_expert_tier narrow; /* comes last, and evens out the threads */
    int64_t count;
} iop_expert_tasks;

/* May put the blocks in another order. */
iop_expert_tasks iop_cut_experts(const iop_call *call, iop_expert_rows *blocks, int64_t block_count, double work,
                                 int64_t columns, iop_widths widths);

const iop_expert_rows *iop_expert_task(const iop_expert_tasks *tasks, int64_t task, iop_span *columns);

#endif
