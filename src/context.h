/* The inside of a context, for the core's files. */
#ifndef IOP_CONTEXT_H
#define IOP_CONTEXT_H

#include <pthread.h>
#include <stdatomic.h>

#include "ops/operators.h"

/* A kind of rope that the program registered. The context frees each node, name included, with one free(). */
typedef struct iop_rope_kind {
    struct iop_rope_kind *next;
    iop_rope_kind_fn *function;
    void *user;
    char name[];
} iop_rope_kind;

struct iop_context {
    iop_backend backend;
    iop_backend_instance instance;
    const iop_backend_device *device;                      /* the host's own if the backend has none */
    const iop_backend_op *backend_ops[IOP_OPERATOR_COUNT]; /* NULL where the backend lacks the operator */
    iop_context *cpu;                                      /* if the backend extends cpu */
    iop_thread_pool pool;                                  /* without a parallel_for if OpenMP is used */
    void *stream;
    int32_t device_index;
    int32_t batch_invariant;
    int32_t allow_bf16;
    int32_t default_threads;
    atomic_int threads;
    _Atomic(iop_rope_kind *) rope_kinds; /* newest first; nodes never change once they are linked */

    pthread_mutex_t workspace_lock; /* held while a call borrows the workspace below */
    void *workspace;
    size_t workspace_size;

    pthread_mutex_t capture_lock; /* guards the list below and its graphs' steps */
    _Atomic(iop_graph *) open_graphs;
};

static inline void *iop_stream_or_own(const iop_context *ctx, void *stream) {
    return stream ? stream : ctx->stream;
}

/* Fills in what a backend is told of a call, apart from its arguments. The workspace is the caller's, as given. */
iop_status iop_begin_call(iop_context *ctx, const iop_exec *exec, iop_thread_pool *pool_storage, iop_call *call);

#endif
