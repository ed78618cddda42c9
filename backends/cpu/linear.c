#include "cpu/product_plan.h"

typedef struct linear_job {
    const iop_call *call;
    iop_product_plan plan;
} linear_job;

static iop_gemm_scratch take_scratch(const iop_linear_args *a, iop_arena *arena) {
    return iop_take_gemm_scratch(arena, a->x.shape[0], a->x.shape[2]);
}

static void compute_block(void *job, int64_t task, int32_t worker) {
    const linear_job *j = job;
    const iop_linear_args *a = j->call->args;
    const iop_kernels *k = iop_kernels_of(j->call);
    iop_span rows;
    iop_gemm_block block = iop_product_block(&j->plan, task, &rows);
    const iop_rows x = {iop_at(&a->x, block.matrix * a->x.strides[1]), a->x.strides[0], a->x.dtype};
    const void *list[IOP_GEMM_MAX_ROWS];
    iop_set_block_rows(&block, &x, rows.first, list);
    block.activations = a->activations;

    iop_arena arena = iop_scratch_of(j->call, 0, worker);
    const iop_gemm_scratch scratch = take_scratch(a, &arena);
    iop_gemm(iop_cpu_of(j->call), &block, &scratch);
    iop_add_bias(k, &a->bias, block.matrix * a->bias.strides[0], &block, scratch.sums);
    for (int64_t row = 0; row < rows.count; row++) {
        const int64_t offset =
            (rows.first + row) * a->out.strides[0] + block.matrix * a->out.strides[1] + block.first_column;
        k->narrow(a->out.dtype, block.columns, scratch.sums + row * IOP_GEMM_SUM_STRIDE, iop_at(&a->out, offset));
    }
}

iop_status iop_cpu_linear_query(const iop_call *call, iop_op_info *info) {
    static const char *const names[] = {"linear_packed", "linear_repacked", "linear_stored"};
    const iop_linear_args *a = call->args;
    const iop_weight *weight = iop_weight_of(&a->weight);
    iop_arena arena = {0};
    take_scratch(a, &arena);
    return iop_answer(call, info, names[iop_gemm_method_for(iop_cpu_of(call), weight, a->x.shape[0])], 0, arena.used);
}

iop_status iop_cpu_linear(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_linear_args *a = call->args;
    linear_job job = {call, iop_plan_product(call, iop_weight_of(&a->weight), a->x.shape[0])};
    iop_run_phases(call, iop_useful_threads(call, job.plan.work), &job, &(iop_phase){compute_block, job.plan.tasks}, 1);
    return IOP_OK;
}
