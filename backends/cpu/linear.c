#include "cpu/product_plan.h"

#define BATCH_BYTES (INT64_C(32) << 20) /* of converted rows, unless they are too long for... */
#define LEAST_BATCH_ROWS INT64_C(512)   /* ...this many */
#define ROWS_CONVERTED_TOGETHER INT64_C(8)

typedef struct linear_job {
    const iop_call *call;
    const iop_linear_args *a;
    const iop_weight *weight;
    iop_gemm_method method;
    int64_t batch_rows; /* at most */
    int64_t shared_bytes;

    iop_span batch;
    iop_operand operand; /* each head's rows follow those of the one before */
    iop_product_plan plan;
} linear_job;

static inline void start_job(const iop_call *call, linear_job *j) {
    const iop_cpu *cpu = iop_cpu_of(call);
    const iop_linear_args *a = call->args;
    const int64_t rows = a->x.shape[0];
    const int64_t row_bytes = iop_has_engines(cpu) ? a->x.shape[1] * iop_operand_row_bytes(cpu, a->x.shape[2]) : 0;
    j->call = call;
    j->a = a;
    j->weight = iop_weight_of(&a->weight);
    j->method = iop_gemm_method_for(cpu, j->weight, (iop_gemm_input){a->x.dtype, a->activations}, rows);
    j->shared_bytes = row_bytes ? iop_batch_size(rows, row_bytes, BATCH_BYTES, LEAST_BATCH_ROWS) : 0;
    j->batch_rows = row_bytes && iop_takes_engine(j->method) ? j->shared_bytes / row_bytes : rows;
}

static iop_gemm_scratch take_scratch(const linear_job *j, iop_arena *arena) {
    return iop_take_gemm_scratch(iop_cpu_of(j->call), arena, j->a->x.shape[0], j->a->x.shape[2]);
}

/* The batch's rows of one head. */
static iop_rows rows_of(const linear_job *j, const iop_tensor *tensor, int64_t head) {
    return (iop_rows){iop_at(tensor, j->batch.first * tensor->strides[0] + head * tensor->strides[1]),
                      tensor->strides[0], tensor->dtype};
}

static void convert_rows(void *job, int64_t task, int32_t worker) {
    (void)worker;
    const linear_job *j = job;
    const int64_t first = task * ROWS_CONVERTED_TOGETHER;
    for (int64_t i = first; i < iop_min(j->operand.rows, first + ROWS_CONVERTED_TOGETHER); i++) {
        const iop_rows x = rows_of(j, &j->a->x, i / j->batch.count);
        iop_convert_row(&j->operand, i, x.dtype, iop_row_of(&x, i % j->batch.count));
    }
}

static void compute_block(void *job, int64_t task, int32_t worker) {
    const linear_job *j = job;
    const iop_linear_args *a = j->a;
    const iop_kernels *k = iop_kernels_of(j->call);
    iop_span rows;
    iop_gemm_block block = iop_product_block(&j->plan, task, &rows);
    const iop_rows x = rows_of(j, &a->x, block.matrix), out = rows_of(j, &a->out, block.matrix);
    const void *list[IOP_GEMM_MAX_ROWS];
    iop_set_block_rows(&block, &x, &j->operand, rows.first, list);
    block.first_row += block.matrix * j->batch.count;
    block.activations = a->activations;

    iop_arena arena = iop_scratch_of(j->call, j->shared_bytes, worker);
    const iop_gemm_scratch scratch = take_scratch(j, &arena);
    iop_gemm(iop_cpu_of(j->call), &block, &scratch);
    iop_add_bias(k, &a->bias, block.matrix * a->bias.strides[0], &block, scratch.sums);
    for (int64_t row = 0; row < rows.count; row++)
        k->narrow(out.dtype, block.columns, scratch.sums + row * IOP_GEMM_SUM_STRIDE,
                  (char *)iop_row_of(&out, rows.first + row) + block.first_column * iop_element_bytes(out.dtype));
}

iop_status iop_cpu_linear_query(const iop_call *call, iop_op_info *info) {
    linear_job job;
    start_job(call, &job);
    iop_arena arena = {0};
    take_scratch(&job, &arena);
    const char *name = job.weight->packed              ? "linear_packed"
                       : job.method == IOP_GEMM_STORED ? "linear_stored"
                                                       : "linear_repacked";
    return iop_answer_for(call, info, name, iop_engine_of(iop_cpu_of(call), job.method), job.shared_bytes, arena.used);
}

iop_status iop_cpu_linear(const iop_call *call, iop_op_info *info) {
    (void)info;
    linear_job j;
    start_job(call, &j);
    const int64_t rows = j.a->x.shape[0];
    const int64_t each = rows <= j.batch_rows ? rows : iop_ceil_div(rows, iop_ceil_div(rows, j.batch_rows));
    for (j.batch.first = 0; j.batch.first < rows; j.batch.first += each) {
        j.batch.count = iop_min(each, rows - j.batch.first);
        j.plan = iop_plan_product(call, j.weight, j.method, j.batch.count);
        j.operand = iop_operand_for(iop_cpu_of(call), j.method, call->workspace, j.weight->matrices * j.batch.count,
                                    j.weight->columns);
        const iop_phase phases[] = {
            {convert_rows, j.operand.engine ? iop_ceil_div(j.operand.rows, ROWS_CONVERTED_TOGETHER) : 0},
            {compute_block, j.plan.tasks}};
        iop_run_phases(call, iop_useful_threads(call, j.plan.work), &j, phases, IOP_COUNT(phases));
    }
    return IOP_OK;
}
