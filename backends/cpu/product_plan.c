#include "cpu/product_plan.h"

#define TASKS_PER_THREAD 8
#define WORTHWHILE_TASK_BYTES (16 * IOP_LEAST_TASK_BYTES) /* enough for memory to reach its speed */

double iop_product_work(const iop_weight *weight, int64_t matrices, int64_t rows) {
    return (double)(matrices * weight->rows * weight->columns) * fmax(2, (double)rows / IOP_PRODUCTS_PER_BYTE);
}

int64_t iop_column_blocks(const iop_call *call, double work, int64_t others, int64_t columns, int64_t widest) {
    const int64_t threads = iop_useful_threads(call, work), units = iop_ceil_div(columns, IOP_COLUMN_UNIT);
    const int64_t rounds = (int64_t)fmin(TASKS_PER_THREAD, ceil(work / (double)(WORTHWHILE_TASK_BYTES * threads)));
    const int64_t wanted = threads == 1 ? 1 : iop_ceil_div(threads * rounds, others);
    const int64_t needed = iop_ceil_div(units, widest / IOP_COLUMN_UNIT);
    return iop_min(units, iop_round_up(iop_max(wanted, needed), iop_min(threads, wanted)));
}

iop_span iop_column_block(int64_t columns, int64_t blocks, int64_t index) {
    const int64_t units = iop_ceil_div(columns, IOP_COLUMN_UNIT), each = units / blocks, longer = units % blocks;
    const int64_t first = (index * each + iop_min(index, longer)) * IOP_COLUMN_UNIT;
    return (iop_span){first, iop_min((each + (index < longer)) * IOP_COLUMN_UNIT, columns - first)};
}

iop_product_plan iop_plan_product(const iop_call *call, const iop_weight *weight, int64_t rows) {
    iop_product_plan p = {
        .weight = weight, .method = iop_gemm_method_for(iop_cpu_of(call), weight, rows), .rows = rows};
    p.block_rows = iop_gemm_block_rows(p.method, rows, weight->columns);
    p.row_blocks = iop_ceil_div(rows, p.block_rows);
    p.work = iop_product_work(weight, weight->matrices, rows);
    p.column_blocks =
        iop_column_blocks(call, p.work, p.row_blocks * weight->matrices, weight->rows, IOP_GEMM_MAX_COLUMNS);
    p.tasks = weight->matrices * p.column_blocks * p.row_blocks;
    return p;
}

/* Tasks that run at about the same time share their weights. */
iop_gemm_block iop_product_block(const iop_product_plan *plan, int64_t task, iop_span *rows) {
    const int64_t first_row = task % plan->row_blocks * plan->block_rows, rest = task / plan->row_blocks;
    const iop_span columns = iop_column_block(plan->weight->rows, plan->column_blocks, rest % plan->column_blocks);
    *rows = (iop_span){first_row, iop_min(plan->block_rows, plan->rows - first_row)};
    return (iop_gemm_block){.method = plan->method,
                            .rows = rows->count,
                            .weight = plan->weight,
                            .matrix = rest / plan->column_blocks,
                            .first_column = columns.first,
                            .columns = columns.count};
}

void iop_set_block_rows(iop_gemm_block *block, const iop_rows *x, int64_t first, const void **list) {
    for (int64_t row = 0; row < block->rows; row++)
        list[row] = iop_row_of(x, first + row);
    block->x = list;
    block->x_dtype = x->dtype;
}

void iop_copy_sums(const iop_gemm_block *block, const float *sums, float *rows, int64_t stride) {
    for (int64_t row = 0; row < block->rows; row++)
        memcpy(rows + row * stride + block->first_column, sums + row * IOP_GEMM_SUM_STRIDE,
               (size_t)block->columns * sizeof *sums);
}

void iop_add_bias(const iop_kernels *k, const iop_tensor *bias, int64_t offset, const iop_gemm_block *block,
                  float *sums) {
    if (!iop_present(bias)) return;
    float buffer[IOP_GEMM_MAX_COLUMNS];
    const float *values = iop_floats_of(k, bias, offset + block->first_column, block->columns, buffer);
    for (int64_t row = 0; row < block->rows; row++)
        k->blend(block->columns, 1, values, 1, sums + row * IOP_GEMM_SUM_STRIDE);
}
