/* Runs a backend's operator in the caller's workspace, or in one that the context lends. */
#ifndef IOP_WORKSPACE_H
#define IOP_WORKSPACE_H

#include "inferop/backend.h"

/* What callers are told to provide for `bytes`, so that any address will do. */
static inline size_t iop_with_alignment_slack(size_t bytes) {
    return bytes ? bytes + IOP_WORKSPACE_ALIGNMENT : 0;
}

static inline void *iop_align_memory(void *memory) {
    return (char *)memory + (-(uintptr_t)memory & (IOP_WORKSPACE_ALIGNMENT - 1));
}

/* `call` holds the caller's workspace, if any, and `info` the backend's answer to the query. */
iop_status iop_check_workspace(const iop_call *call, const iop_op_info *info);
iop_status iop_run_in_workspace(iop_context *ctx, const iop_backend_op *op, const iop_call *call, iop_op_info *info);

#endif
