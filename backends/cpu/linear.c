/* Each task computes one block of the output whole, so there is one phase, and the threads change no sum. */
#include "cpu/gemm.h"
#include "cpu/packing.h"

#define TASKS_PER_THREAD 8
#define LEAST_COLUMNS INT64_C(32)

typedef struct plan {
    const iop_call *call;
    iop_gemm_method method;
    int64_t block_rows;
    int64_t row_blocks;
    int64_t column_units; /* of LEAST_COLUMNS */
    int64_t column_blocks;
} plan;

static iop_gemm_scratch take_scratch(const iop_linear_args *a, iop_arena *arena) {
    return iop_take_gemm_scratch(arena, a->x.shape[0], a->x.shape[2]);
}

static void store_block(const iop_kernels *k, const iop_linear_args *a, const iop_gemm_block *block, int64_t first_row,
                        float *sums) {
    float buffer[IOP_GEMM_MAX_COLUMNS];
    const float *bias = NULL;
    if (iop_present(&a->bias))
        bias = iop_floats_of(k, &a->bias, block->matrix * a->bias.strides[0] + block->first_column, block->columns,
                             buffer);
    for (int64_t row = first_row; row < first_row + block->rows; row++, sums += IOP_GEMM_SUM_STRIDE) {
        if (bias) k->blend(block->columns, 1, bias, 1, sums);
        const int64_t offset = row * a->out.strides[0] + block->matrix * a->out.strides[1] + block->first_column;
        k->narrow(a->out.dtype, block->columns, sums, iop_at(&a->out, offset));
    }
}

/* Tasks that run at about the same time share their weights. */
static void compute_block(void *job, int64_t task, int32_t worker) {
    const plan *p = job;
    const iop_linear_args *a = p->call->args;
    const int64_t first_row = task % p->row_blocks * p->block_rows;
    const int64_t column_block = task / p->row_blocks % p->column_blocks;
    const int64_t matrix = task / p->row_blocks / p->column_blocks;
    const int64_t each = p->column_units / p->column_blocks, longer = p->column_units % p->column_blocks;
    const int64_t first_column = (column_block * each + iop_min(column_block, longer)) * LEAST_COLUMNS;
    const int64_t rows = iop_min(p->block_rows, a->x.shape[0] - first_row);
    const void *x[IOP_GEMM_MAX_ROWS];
    for (int64_t row = 0; row < rows; row++)
        x[row] = iop_at(&a->x, (first_row + row) * a->x.strides[0] + matrix * a->x.strides[1]);
    const iop_gemm_block block = {
        .method = p->method,
        .x = x,
        .x_dtype = a->x.dtype,
        .activations = a->activations,
        .rows = rows,
        .weight = iop_weight_of(&a->weight),
        .matrix = matrix,
        .first_column = first_column,
        .columns = iop_min((each + (column_block < longer)) * LEAST_COLUMNS, a->out.shape[2] - first_column),
    };
    iop_arena arena = iop_scratch_of(p->call, 0, worker);
    const iop_gemm_scratch scratch = take_scratch(a, &arena);
    iop_gemm(iop_cpu_of(p->call), &block, &scratch);
    store_block(iop_kernels_of(p->call), a, &block, first_row, scratch.sums);
}

iop_status iop_cpu_linear_query(const iop_call *call, iop_op_info *info) {
    static const char *const names[] = {"linear_packed", "linear_repacked", "linear_stored"};
    const iop_linear_args *a = call->args;
    const iop_weight *weight = iop_weight_of(&a->weight);
    const iop_status status = iop_require_dense(call, weight);
    if (status != IOP_OK) return status;
    iop_arena arena = {0};
    take_scratch(a, &arena);
    return iop_answer(call, info, names[iop_gemm_method_for(iop_cpu_of(call), weight, a->x.shape[0])], 0, arena.used);
}

iop_status iop_cpu_linear(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_linear_args *a = call->args;
    const iop_weight *weight = iop_weight_of(&a->weight);
    const int64_t rows = a->x.shape[0];
    plan p = {.call = call, .method = iop_gemm_method_for(iop_cpu_of(call), weight, rows)};
    p.block_rows = iop_gemm_block_rows(p.method, rows, weight->columns);
    p.row_blocks = iop_ceil_div(rows, p.block_rows);
    p.column_units = iop_ceil_div(weight->rows, LEAST_COLUMNS);

    const double values = (double)(weight->matrices * weight->rows * weight->columns);
    const double work = values * fmax(2, (double)rows / IOP_PRODUCTS_PER_BYTE);
    const int64_t threads = iop_useful_threads(call, work);
    const int64_t rounds = (int64_t)fmin(TASKS_PER_THREAD, ceil(work / (double)(16 * IOP_LEAST_TASK_BYTES * threads)));
    const int64_t wanted = threads == 1 ? 1 : iop_ceil_div(threads * rounds, p.row_blocks * weight->matrices);
    const int64_t needed = iop_ceil_div(p.column_units, IOP_GEMM_MAX_COLUMNS / LEAST_COLUMNS);
    p.column_blocks = iop_min(p.column_units, iop_round_up(iop_max(wanted, needed), iop_min(threads, wanted)));

    iop_run_phases(call, threads, &p, &(iop_phase){compute_block, weight->matrices * p.column_blocks * p.row_blocks},
                   1);
    return IOP_OK;
}
