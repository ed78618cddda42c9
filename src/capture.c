/* Collects a stream's calls. The device sees none of them before the graph is complete. */
#include <stdlib.h>

#include "graph.h"
#include "workspace.h"

/* Hold the context's capture_lock. */
static iop_graph *open_graph_of(const iop_context *ctx, const void *stream) {
    iop_graph *graph = ctx->open_graphs;
    while (graph && graph->stream != stream)
        graph = graph->next_open;
    return graph;
}

bool iop_is_capturing(iop_context *ctx, const void *stream) {
    if (!iop_any_capture_open(ctx)) return false;
    pthread_mutex_lock(&ctx->capture_lock);
    const bool found = open_graph_of(ctx, stream) != NULL;
    pthread_mutex_unlock(&ctx->capture_lock);
    return found;
}

iop_status iop_expect_no_capture(iop_context *ctx, const void *stream) {
    IOP_REQUIRE(!iop_is_capturing(ctx, stream), "the stream is being captured; call iop_graph_end first");
    return IOP_OK;
}

iop_status iop_graph_begin(iop_context *ctx, void *stream) {
    iop_enter("graph_begin");
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_graph *graph = malloc(sizeof *graph);
    if (!graph) return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a graph");
    pthread_mutex_lock(&ctx->capture_lock);
    *graph = (iop_graph){
        .ctx = ctx, .end = &graph->first, .stream = iop_stream_or_own(ctx, stream), .next_open = ctx->open_graphs};
    const bool taken = open_graph_of(ctx, graph->stream) != NULL;
    if (!taken) ctx->open_graphs = graph;
    pthread_mutex_unlock(&ctx->capture_lock);
    if (taken) free(graph);
    IOP_REQUIRE(!taken, "the stream is already being captured");
    return IOP_OK;
}

iop_graph *iop_close_capture(iop_context *ctx, const void *stream) {
    pthread_mutex_lock(&ctx->capture_lock);
    iop_graph *graph = open_graph_of(ctx, stream);
    for (iop_graph *other = ctx->open_graphs; graph && other; other = other->next_open) {
        if (other->next_open == graph) other->next_open = graph->next_open;
    }
    if (graph && ctx->open_graphs == graph) ctx->open_graphs = graph->next_open;
    pthread_mutex_unlock(&ctx->capture_lock);
    return graph;
}

/* Takes the step over. */
static iop_status append(iop_context *ctx, const void *stream, iop_step *step) {
    pthread_mutex_lock(&ctx->capture_lock);
    iop_graph *graph = open_graph_of(ctx, stream);
    if (graph) {
        *graph->end = step;
        graph->end = &step->next;
    }
    pthread_mutex_unlock(&ctx->capture_lock);
    if (!graph) free(step);
    IOP_REQUIRE(graph, "another thread ended the stream's capture during this call");
    return IOP_OK;
}

static iop_status prepare_step(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                               iop_captured_call *captured) {
    iop_invocation *made = &captured->invocation;
    IOP_TRY(iop_struct_read("args", args, &captured->given_args, op->args_size));
    IOP_TRY(iop_prepare_call(ctx, op, &captured->given_args, exec, IOP_RUNNING, made));
    return made->call.workspace ? iop_check_workspace(&made->call, &made->info) : IOP_OK;
}

iop_status iop_capture_call(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec) {
    iop_enter(op->name);
    iop_step *step = calloc(1, sizeof *step + sizeof *step->captured);
    if (!step) return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a step of the graph");
    iop_invocation *made = &step->captured->invocation;
    iop_status status = prepare_step(ctx, op, args, exec, step->captured);
    if (status == IOP_OK && !made->validation.empty) return append(ctx, made->call.stream, step);
    if (status == IOP_OK) status = iop_run_call(made); /* it has nothing to do, and so needs no step */
    free(step);
    return status;
}

iop_status iop_capture_copy(iop_context *ctx, const iop_copy *copy, const void *stream) {
    iop_step *step = calloc(1, sizeof *step);
    if (!step) return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a step of the graph");
    step->copy = *copy;
    return append(ctx, stream, step);
}
