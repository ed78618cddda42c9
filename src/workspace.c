#include "workspace.h"

#include "context.h"
#include "error.h"

static iop_status run_in(void *memory, const iop_backend_op *op, const iop_call *call, iop_op_info *info) {
    iop_call placed = *call;
    placed.workspace = memory ? iop_align_memory(memory) : NULL;
    placed.workspace_size = info->workspace_size;
    return op->run(&placed, info);
}

/* Hold the context's workspace_lock. */
static iop_status run_in_own(iop_context *ctx, const iop_backend_op *op, const iop_call *call, iop_op_info *info) {
    const size_t needed = iop_with_alignment_slack(info->workspace_size);
    if (ctx->workspace_size < needed) {
        iop_device_free(ctx, ctx->workspace);
        ctx->workspace = NULL;
        ctx->workspace_size = 0;
        void *grown;
        IOP_TRY(ctx->device->alloc(ctx->instance.state, needed, &grown));
        ctx->workspace = grown;
        ctx->workspace_size = needed;
    }
    return run_in(ctx->workspace, op, call, info);
}

static iop_status run_in_temporary(iop_context *ctx, const iop_backend_op *op, const iop_call *call,
                                   iop_op_info *info) {
    void *memory;
    IOP_TRY(ctx->device->alloc(ctx->instance.state, iop_with_alignment_slack(info->workspace_size), &memory));
    const iop_status status = run_in(memory, op, call, info);
    iop_device_free(ctx, memory);
    return status;
}

iop_status iop_check_workspace(const iop_call *call, const iop_op_info *info) {
    const size_t needed = iop_with_alignment_slack(info->workspace_size);
    IOP_REQUIRE(call->workspace_size >= needed, "exec.workspace_size is %zu, expected at least %zu",
                call->workspace_size, needed);
    return IOP_OK;
}

iop_status iop_run_in_workspace(iop_context *ctx, const iop_backend_op *op, const iop_call *call, iop_op_info *info) {
    const size_t needed = iop_with_alignment_slack(info->workspace_size);
    if (needed == 0) return run_in(NULL, op, call, info);
    if (call->workspace) {
        IOP_TRY(iop_check_workspace(call, info));
        return run_in(call->workspace, op, call, info);
    }
    if (ctx->backend.device) {
        /* The stream's order is all that keeps queued calls from using the memory at the same time. */
        IOP_REQUIRE(call->stream == ctx->stream,
                    "exec.workspace is NULL, expected %zu bytes: the context's own serves only its own stream", needed);
        pthread_mutex_lock(&ctx->workspace_lock);
    } else if (pthread_mutex_trylock(&ctx->workspace_lock) != 0) {
        return run_in_temporary(ctx, op, call, info);
    }
    const iop_status status = run_in_own(ctx, op, call, info);
    pthread_mutex_unlock(&ctx->workspace_lock);
    return status;
}
