/* Finishes and replays graphs. Runs of steps that the device can capture become its own graphs; the library issues the
 * other steps itself at each launch, already checked and queried. */
#include "graph.h"

#include <stdlib.h>

#include "workspace.h"

static iop_invocation *call_of(iop_step *step) {
    return step->copy.bytes ? NULL : &step->captured->invocation;
}

static iop_status provide_workspace(iop_graph *graph) {
    size_t most = 0;
    for (iop_step *step = graph->first; step; step = step->next) {
        const iop_invocation *made = call_of(step);
        if (made && !made->call.workspace && made->info.workspace_size > most) most = made->info.workspace_size;
    }
    if (most == 0) return IOP_OK;
    most = iop_with_alignment_slack(most);
    IOP_TRY(graph->ctx->device->alloc(graph->ctx->instance.state, most, &graph->workspace));
    for (iop_step *step = graph->first; step; step = step->next) {
        iop_invocation *made = call_of(step);
        if (!made || made->call.workspace) continue;
        made->call.workspace = graph->workspace;
        made->call.workspace_size = most;
    }
    return IOP_OK;
}

/* A device cannot capture a copy from or to pageable memory. */
static bool device_can_capture(iop_step *step) {
    return call_of(step) ? call_of(step)->info.capturable : step->copy.kind == IOP_COPY_ON_DEVICE;
}

static iop_status issue_copy(const iop_context *ctx, const iop_copy *copy, void *stream) {
    iop_enter("device_copy");
    return ctx->device->copy(ctx->instance.state, copy->destination, copy->source, copy->bytes, copy->kind, stream);
}

static iop_status issue_into_capture(const iop_graph *graph, iop_step *step) {
    iop_invocation *made = call_of(step);
    if (!made) return issue_copy(graph->ctx, &step->copy, graph->stream);
    iop_enter(made->validation.op->public.name);
    return iop_run_in_workspace(graph->ctx, made->backend_op, &made->call, &made->info);
}

static iop_status capture_on_device(const iop_graph *graph, iop_step *first) {
    const iop_backend_graphs *graphs = graph->ctx->backend.graphs;
    void *state = graph->ctx->instance.state;
    IOP_TRY(graphs->begin(state, graph->stream));
    iop_status status = IOP_OK;
    iop_step *step = first;
    for (; status == IOP_OK && step && device_can_capture(step); step = step->next)
        status = issue_into_capture(graph, step);
    first->resume = step;
    const iop_kept_error cause = iop_keep_error();
    iop_enter("graph_end");
    const iop_status ended = graphs->end(state, graph->stream, &first->device_graph);
    if (ended != IOP_OK) first->device_graph = NULL;
    return status == IOP_OK ? ended : iop_fail(status, "%s", cause.text);
}

static iop_status finish(iop_graph *graph) {
    IOP_TRY(provide_workspace(graph));
    for (iop_step *step = graph->first; step && graph->ctx->backend.graphs;) {
        const bool captured = device_can_capture(step);
        if (captured) IOP_TRY(capture_on_device(graph, step));
        step = captured ? step->resume : step->next;
    }
    return IOP_OK;
}

iop_status iop_graph_end(iop_context *ctx, void *stream, iop_graph **graph) {
    iop_enter("graph_end");
    IOP_REQUIRE(ctx, "ctx is NULL");
    iop_graph *made = iop_close_capture(ctx, iop_stream_or_own(ctx, stream));
    const iop_status status = !graph  ? iop_fail(IOP_ERR_INVALID, "graph is NULL")
                              : !made ? iop_fail(IOP_ERR_INVALID, "the stream is not being captured")
                                      : finish(made);
    if (graph) *graph = status == IOP_OK ? made : NULL;
    if (status != IOP_OK) iop_graph_destroy(ctx, made);
    return status;
}

static iop_status issue(const iop_context *ctx, iop_step *step, void *stream) {
    if (step->device_graph) {
        iop_enter("replay");
        return ctx->backend.graphs->launch(ctx->instance.state, step->device_graph, stream);
    }
    iop_invocation *made = call_of(step);
    if (!made) return issue_copy(ctx, &step->copy, stream);
    iop_enter(made->validation.op->public.name);
    made->call.stream = stream;
    return iop_run_call(made);
}

static int64_t number_of(const iop_graph *graph, const iop_step *step) {
    int64_t number = 0;
    for (const iop_step *earlier = graph->first; earlier != step; earlier = earlier->next)
        number++;
    return number;
}

iop_status iop_graph_launch(iop_context *ctx, iop_graph *graph, void *stream) {
    iop_enter("graph_launch");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_REQUIRE(graph, "graph is NULL");
    IOP_REQUIRE(graph->ctx == ctx, "the graph was captured by another context");
    stream = iop_stream_or_own(ctx, stream);
    IOP_TRY(iop_expect_no_capture(ctx, stream));
    for (iop_step *step = graph->first; step; step = step->device_graph ? step->resume : step->next) {
        const iop_status status = issue(ctx, step, stream);
        if (status == IOP_OK) continue;
        iop_enter("graph_launch");
        return iop_fail(status, "step %" PRId64 ", %s", number_of(graph, step), iop_last_error());
    }
    return IOP_OK;
}

void iop_graph_destroy(iop_context *ctx, iop_graph *graph) {
    if (!ctx || !graph) return;
    ctx = graph->ctx;
    for (iop_step *step = graph->first, *next; step; step = next) {
        next = step->next;
        if (step->device_graph) ctx->backend.graphs->destroy(ctx->instance.state, step->device_graph);
        free(step);
    }
    iop_device_free(ctx, graph->workspace);
    free(graph);
}
