/* A call that has been checked and queried, which can then run at once or as a step of a graph. */
#ifndef IOP_CALL_H
#define IOP_CALL_H

#include "arguments.h"
#include "context.h"

/* It points into itself, so it cannot be moved. Large, and not zeroed as a whole, because a one-token call would spend
 * a tenth of its time on that. */
typedef struct iop_invocation {
    iop_any_args args;
    iop_validation validation;
    iop_thread_pool pool;
    iop_call call;
    iop_op_info info;
    const void *given_args;
    const iop_backend_op *backend_op; /* unset if the call has nothing to do */
} iop_invocation;

/* Copies and checks the arguments. */
iop_status iop_check_call(iop_context *ctx, const iop_operator *op, const void *args, iop_mode mode,
                          iop_invocation *made);

/* Normalises checked arguments and asks who runs them. `made->call` has been begun. */
iop_status iop_query_backend(iop_invocation *made);

/* Both of the above. */
iop_status iop_prepare_call(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                            iop_mode mode, iop_invocation *made);

/* Checks the indices of a call with work to do, where they can be read, and runs it. */
iop_status iop_check_and_run(iop_invocation *made, bool traced);

/* The same for a program's own call, which is traced and names the thread's last kernel. */
iop_status iop_run_call(iop_invocation *made);

#endif
