/* The one path that every operator call takes: copy, check, normalise, query, run. */
#include "call.h"

#include "graph.h"
#include "trace/trace.h"
#include "workspace.h"

static _Thread_local char last_kernel[IOP_KERNEL_NAME_SIZE];

const char *iop_last_kernel(void) {
    return last_kernel;
}

iop_status iop_check_call(iop_context *ctx, const iop_operator *op, const void *args, iop_mode mode,
                          iop_invocation *made) {
    iop_enter(op ? op->name : "operator");
    IOP_REQUIRE(op, "op is NULL");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_TRY(iop_struct_read("args", args, &made->args, op->args_size));
    made->given_args = args;
    iop_validation *v = &made->validation;
    v->ctx = ctx;
    v->op = iop_definition_of(op);
    v->args = &made->args;
    v->mode = mode;
    v->empty = false;
    v->plain_weight_count = 0;
    return iop_check_arguments(v);
}

static void normalize(iop_validation *v) {
    for (int32_t i = 0; i < v->plain_weight_count; i++) {
        iop_plain_weight *plain = &v->plain_weights[i];
        plain->field->layout = IOP_LAYOUT_PACKED;
        plain->field->data = &plain->weight;
        plain->field->shape[plain->field->rank - 1] = plain->weight.columns;
    }
    if (v->op->normalize) v->op->normalize(v->args);
}

static iop_status ask(const iop_context *ctx, iop_invocation *made) {
    made->backend_op = ctx->backend_ops[made->validation.op->id];
    made->call.state = ctx->instance.state;
    if (!made->backend_op)
        return iop_fail(IOP_ERR_UNSUPPORTED, "backend %s does not have this operator", ctx->backend.name);
    iop_call query = made->call;
    query.workspace = NULL;
    query.workspace_size = 0;
    return made->backend_op->query(&query, &made->info);
}

iop_status iop_query_backend(iop_invocation *made) {
    const iop_context *ctx = made->call.context;
    made->call.args = &made->args;
    made->info = (iop_op_info){.struct_size = sizeof made->info};
    if (!made->validation.empty) {
        normalize(&made->validation);
        const bool lacking = ctx->cpu && !ctx->backend_ops[made->validation.op->id];
        if (!lacking) IOP_TRY(ask(ctx, made));
        if (lacking || (ctx->cpu && made->info.deferred)) {
            made->info = (iop_op_info){.struct_size = sizeof made->info, .deferred = 1};
            IOP_TRY(ask(ctx->cpu, made));
        }
    }
    if (made->validation.empty || !ctx->backend.device) made->info.capturable = 1;
    return IOP_OK;
}

iop_status iop_prepare_call(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                            iop_mode mode, iop_invocation *made) {
    IOP_TRY(iop_check_call(ctx, op, args, mode, made));
    IOP_TRY(iop_begin_call(ctx, exec, &made->pool, &made->call));
    return iop_query_backend(made);
}

static iop_status check_indices(const iop_invocation *made) {
    const iop_definition *op = made->validation.op;
    return !made->call.context->backend.device && op->check_indices ? op->check_indices(&made->args) : IOP_OK;
}

static iop_status run(void *invocation) {
    iop_invocation *made = invocation;
    return iop_run_in_workspace(made->call.context, made->backend_op, &made->call, &made->info);
}

static iop_status run_traced(iop_invocation *made) {
    return iop_trace(&(iop_traced_call){.ctx = made->call.context,
                                        .op = &made->validation.op->public,
                                        .args = made->given_args,
                                        .stream = made->call.stream,
                                        .info = &made->info,
                                        .run = run,
                                        .job = made});
}

iop_status iop_check_and_run(iop_invocation *made, bool traced) {
    IOP_TRY(check_indices(made));
    return traced ? run_traced(made) : run(made);
}

iop_status iop_run_call(iop_invocation *made) {
    if (!made->validation.empty) IOP_TRY(iop_check_and_run(made, iop_is_tracing()));
    memcpy(last_kernel, made->info.kernel, sizeof last_kernel - 1);
    return IOP_OK;
}

/* Not if `exec` is invalid, which preparing the call then reports. */
static bool joins_a_graph(iop_context *ctx, const iop_exec *exec) {
    iop_thread_pool pool;
    iop_call call;
    return iop_any_capture_open(ctx) && iop_begin_call(ctx, exec, &pool, &call) == IOP_OK &&
           iop_is_capturing(ctx, call.stream);
}

iop_status iop_operator_run(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec) {
    if (ctx && op && joins_a_graph(ctx, exec)) return iop_capture_call(ctx, op, args, exec);
    iop_invocation made;
    IOP_TRY(iop_prepare_call(ctx, op, args, exec, IOP_RUNNING, &made));
    return iop_run_call(&made);
}

iop_status iop_operator_query(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                              iop_op_info *info) {
    iop_invocation made;
    IOP_TRY(iop_prepare_call(ctx, op, args, exec, IOP_QUERYING, &made));
    IOP_TRY(iop_struct_check_output("info", info));
    made.info.workspace_size = iop_with_alignment_slack(made.info.workspace_size);
    iop_struct_write(info, &made.info, sizeof made.info);
    return IOP_OK;
}

iop_status iop_operator_describe_outputs(iop_context *ctx, const iop_operator *op, void *args) {
    iop_invocation made;
    IOP_TRY(iop_check_call(ctx, op, args, IOP_DESCRIBING, &made));
    const size_t their_size = *(const size_t *)args;
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(op, i)); i++) {
        const iop_tensor *described = iop_tensor_argument(&made.args, arg);
        if (described && !(arg->flags & IOP_ARG_READ) && arg->offset + sizeof *described <= their_size)
            *iop_tensor_argument(args, arg) = *described;
    }
    return IOP_OK;
}
