/* Where recording (IOP_RECORD) and profiling (IOP_PROFILE) attach to a call. */
#ifndef IOP_TRACE_H
#define IOP_TRACE_H

#include <stdatomic.h>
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

/* Reads the environment's settings, until that has succeeded once in the process. Creating a context calls it. */
iop_status iop_trace_start(void);

/* A variable's value; NULL if it is unset or empty, or if the program runs with raised privileges. */
const char *iop_trace_setting(const char *name);

extern atomic_bool iop_tracing;

static inline bool iop_is_tracing(void) {
    return atomic_load_explicit(&iop_tracing, memory_order_relaxed);
}

/* Calls `run` and returns its status, or else that of a device that failed while it was waited for. */
iop_status iop_trace(const iop_traced_call *traced);

#endif
