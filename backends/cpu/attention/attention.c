#include "cpu/attention/attend.h"
#include "cpu/attention/partial.h"

#define MOST_MERGE_ROWS INT64_C(8)

static int64_t merge_rows(const iop_attention_plan *plan) {
    return iop_max(1, iop_min(MOST_MERGE_ROWS, plan->split_unit_count * plan->most_split_rows / plan->threads));
}

static int64_t merge_tasks_per_unit(const iop_attention_plan *plan) {
    return iop_ceil_div(plan->most_split_rows, merge_rows(plan));
}

static void merge_pieces(void *job, int64_t task, int32_t worker) {
    (void)worker;
    const iop_attention_plan *plan = job;
    const iop_unit *unit = plan->split_units[task / merge_tasks_per_unit(plan)];
    const int64_t first_row = task % merge_tasks_per_unit(plan) * merge_rows(plan);
    if (first_row >= iop_unit_rows(unit)) return;
    iop_merge_tree tree = {.plan = plan, .rows = iop_min(merge_rows(plan), iop_unit_rows(unit) - first_row)};
    for (int64_t piece = 0; piece < unit->pieces; piece++) {
        const int64_t position = iop_piece_start(unit, piece);
        float *partial = plan->partials + (unit->first_partial + piece) * plan->partial_floats;
        iop_tree_make_room(&tree, position);
        iop_tree_push(&tree, partial + first_row * plan->out_stride, position);
    }
    iop_store_results(plan, unit, first_row, tree.rows, iop_tree_finish(&tree));
}

static void clear_padding_rows(const iop_attention_args *a) {
    for (int64_t token = iop_index_at(&a->q_starts, a->q_starts.shape[0] - 1); token < a->out.shape[0]; token++) {
        const iop_rows out = iop_heads_of(&a->out, token);
        for (int64_t head = 0; head < a->out.shape[1]; head++) {
            memset(iop_row_of(&out, head), 0, (size_t)(a->out.shape[2] * iop_element_bytes(out.dtype)));
            if (iop_present(&a->lse)) iop_set_float(&a->lse, token * a->lse.strides[0] + head, -INFINITY);
        }
    }
}

static iop_status answer(iop_attention_plan plan, const char *name, iop_op_info *info) {
    return iop_answer_for(plan.call, info, name, plan.engine, plan.shared_bytes, iop_attend_scratch_bytes(&plan));
}

static iop_status run(iop_attention_plan plan) {
    iop_plan_attention(&plan);
    const iop_phase phases[] = {{iop_attend, plan.task_count},
                                {merge_pieces, plan.split_unit_count * merge_tasks_per_unit(&plan)}};
    iop_run_phases(plan.call, plan.threads, &plan, phases, IOP_COUNT(phases));
    clear_padding_rows(plan.a);
    return IOP_OK;
}

iop_status iop_cpu_attention_query(const iop_call *call, iop_op_info *info) {
    return answer(iop_size_attention(call, call->args, NULL), "attention", info);
}

iop_status iop_cpu_attention(const iop_call *call, iop_op_info *info) {
    (void)info;
    return run(iop_size_attention(call, call->args, NULL));
}

static iop_attention_args as_attention(const iop_mla_attention_args *latent) {
    iop_attention_args a = iop_mla_as_attention(latent);
    a.k_scale = a.v_scale = latent->latent_scale;
    return a;
}

iop_status iop_cpu_mla_attention_query(const iop_call *call, iop_op_info *info) {
    const iop_attention_args a = as_attention(call->args);
    return answer(iop_size_attention(call, &a, call->args), "mla_attention", info);
}

iop_status iop_cpu_mla_attention(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_attention_args a = as_attention(call->args);
    return run(iop_size_attention(call, &a, call->args));
}
