/* The inside of a graph, and how calls join one. */
#ifndef IOP_GRAPH_H
#define IOP_GRAPH_H

#include "call.h"

typedef struct iop_copy {
    void *destination;
    const void *source;
    size_t bytes;
    int32_t kind;
} iop_copy;

typedef struct iop_captured_call {
    iop_invocation invocation;
    iop_any_args given_args;
} iop_captured_call;

typedef struct iop_step {
    struct iop_step *next;
    void *device_graph;           /* if the device replays this step and those up to `resume` by itself */
    struct iop_step *resume;      /* with a device_graph */
    iop_copy copy;                /* a step is a copy if this has bytes... */
    iop_captured_call captured[]; /* ...and otherwise has one of these */
} iop_step;

struct iop_graph {
    iop_context *ctx;
    iop_step *first;
    iop_step **end;
    void *workspace;
    void *stream;         /* that it was captured on */
    iop_graph *next_open; /* while it is being captured */
};

/* Cheap enough for every call. */
static inline bool iop_any_capture_open(const iop_context *ctx) {
    return atomic_load_explicit(&ctx->open_graphs, memory_order_relaxed) != NULL;
}

/* In all of these, `stream` is not NULL. */
bool iop_is_capturing(iop_context *ctx, const void *stream);
iop_status iop_expect_no_capture(iop_context *ctx, const void *stream);
iop_status iop_capture_call(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec);
iop_status iop_capture_copy(iop_context *ctx, const iop_copy *copy, const void *stream);

/* Ends the stream's capture and returns its graph, or NULL if it has none. */
iop_graph *iop_close_capture(iop_context *ctx, const void *stream);

#endif
