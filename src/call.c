/* The one path that every operator call takes: copy, check, normalise, query, run. */
#include "arguments.h"
#include "context.h"
#include "workspace.h"

static _Thread_local char last_kernel[IOP_KERNEL_NAME_SIZE];

const char *iop_last_kernel(void) {
    return last_kernel;
}

/* Large, and not zeroed as a whole, because a one-token call would spend a tenth of its time on that. */
typedef struct invocation {
    iop_any_args args;
    iop_validation validation;
    iop_thread_pool pool;
    iop_call call;
    iop_op_info info;
} invocation;

static iop_status validate(iop_context *ctx, const iop_operator *op, const void *args, iop_mode mode,
                           invocation *made) {
    iop_enter(op ? op->name : "operator");
    IOP_REQUIRE(op, "op is NULL");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_TRY(iop_struct_read("args", args, &made->args, op->args_size));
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

/* Everything up to the backend's answer to the query. */
static iop_status prepare(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                          iop_mode mode, invocation *made) {
    IOP_TRY(validate(ctx, op, args, mode, made));
    IOP_TRY(iop_begin_call(ctx, exec, &made->pool, &made->call));
    made->call.args = &made->args;
    made->info = (iop_op_info){.struct_size = sizeof made->info, .capturable = made->validation.empty};
    if (made->validation.empty) return IOP_OK;

    const iop_backend_op *backend_op = ctx->backend_ops[iop_definition_of(op)->id];
    if (!backend_op) return iop_fail(IOP_ERR_UNSUPPORTED, "backend %s does not have this operator", ctx->backend.name);
    normalize(&made->validation);
    iop_call query = made->call;
    query.workspace = NULL;
    query.workspace_size = 0;
    return backend_op->query(&query, &made->info);
}

iop_status iop_operator_run(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec) {
    invocation made;
    IOP_TRY(prepare(ctx, op, args, exec, IOP_RUNNING, &made));
    if (!made.validation.empty) {
        const iop_definition *definition = iop_definition_of(op);
        if (!ctx->backend.device && definition->check_indices) IOP_TRY(definition->check_indices(&made.args));
        IOP_TRY(iop_run_in_workspace(ctx, ctx->backend_ops[definition->id], &made.call, &made.info));
    }
    memcpy(last_kernel, made.info.kernel, sizeof last_kernel - 1);
    return IOP_OK;
}

iop_status iop_operator_query(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                              iop_op_info *info) {
    invocation made;
    IOP_TRY(prepare(ctx, op, args, exec, IOP_QUERYING, &made));
    IOP_TRY(iop_struct_check_output("info", info));
    made.info.workspace_size = iop_with_alignment_slack(made.info.workspace_size);
    iop_struct_write(info, &made.info, sizeof made.info);
    return IOP_OK;
}

iop_status iop_operator_describe_outputs(iop_context *ctx, const iop_operator *op, void *args) {
    invocation made;
    IOP_TRY(validate(ctx, op, args, IOP_DESCRIBING, &made));
    const size_t their_size = *(const size_t *)args;
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(op, i)); i++) {
        const iop_tensor *described = iop_tensor_argument(&made.args, arg);
        if (described && !(arg->flags & IOP_ARG_READ) && arg->offset + sizeof *described <= their_size)
            *iop_tensor_argument(args, arg) = *described;
    }
    return IOP_OK;
}
