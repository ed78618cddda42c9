/* Where recording and profiling attach to a call. */
#ifndef IOP_TRACE_H
#define IOP_TRACE_H

#include <stdbool.h>

#include "inferop/backend.h"

/* A valid call with work to do, about to run directly or as a step of a host graph. */
typedef struct iop_traced_call {
    iop_context *ctx;
    const iop_operator *op;
    const void *args;        /* as the caller gave them, of any struct_size */
    void *stream;            /* never NULL */
    const iop_op_info *info; /* names the kernel once `run` has returned */
    iop_status (*run)(void *job);
    void *job;
} iop_traced_call;

/* Reads the environment's settings. Creating a context calls it. */
static inline iop_status iop_trace_start(void) {
    return IOP_OK;
}

static inline bool iop_is_tracing(void) {
    return false;
}

/* Calls `run` once, and returns its status. */
static inline iop_status iop_trace(const iop_traced_call *traced) {
    return traced->run(traced->job);
}

#endif
