/* A backend that computes nothing, so that `inferop bench --backend nothing` times the library's checks alone. */
#include "inferop/backend.h"

enum { MOST_OPERATORS = 64 };

static iop_status do_nothing(const iop_call *call, iop_op_info *info) {
    (void)call, (void)info;
    return IOP_OK;
}

const iop_backend *iop_backend_entry(const iop_host *host) {
    static iop_backend_op ops[MOST_OPERATORS];
    static iop_backend backend = {.struct_size = sizeof backend, .abi = IOP_BACKEND_ABI, .name = "nothing", .ops = ops};
    for (const iop_operator *op;
         backend.op_count < MOST_OPERATORS && (op = iop_operator_at((int32_t)backend.op_count));)
        ops[backend.op_count++] = (iop_backend_op){op->name, do_nothing, do_nothing};
    (void)host;
    return &backend;
}
