/* The plug-in's table and its one exported function. */
#include "operators.cuh"

namespace {

template <class Args>
iop_status query(void (*op)(job &, const Args &), const char *name, const iop_call *call, iop_op_info *info) {
    job j(call, info, name, true);
    j.name_kernel(name);
    op(j, *(const Args *)call->args);
    info->workspace_size = j.workspace_size();
    info->capturable = 1;
    return j.status;
}

template <class Args>
iop_status execute(void (*op)(job &, const Args &), const char *name, const iop_call *call, iop_op_info *info) {
    job j(call, info, name, false);
    const current_gpu current(j.device.index);
    op(j, *(const Args *)call->args);
    return j.status;
}

#define OPERATOR(op)                                                                                                   \
    {                                                                                                                  \
#op, [](const iop_call *call,                                                                                  \
                iop_op_info                                                                                            \
                    *info) { return query(op, #op, call, info); },                                                     \
                                                                [](const iop_call *call,                               \
                                                                   iop_op_info                                         \
                                                                       *info) { return execute(op, #op, call, info); } \
    }

const iop_backend_op operators[] = {
    OPERATOR(rope),          OPERATOR(kv_write),  OPERATOR(norm_rope_cache),  OPERATOR(cache_gather),
    OPERATOR(cache_copy),    OPERATOR(attention), OPERATOR(merge_attention),  OPERATOR(mla_preprocess),
    OPERATOR(mla_attention), OPERATOR(moe_route), OPERATOR(moe_experts),      OPERATOR(linear),
    OPERATOR(gather_rows),   OPERATOR(rms_norm),  OPERATOR(gated_activation), OPERATOR(scale_add),
};

const iop_backend backend = {
    sizeof(iop_backend),
    IOP_BACKEND_ABI,
    "cuda",
    create_gpu,
    destroy_gpu,
    operators,
    sizeof operators / sizeof operators[0],
    &device_functions,
    nullptr,
    IOP_DEVICE_CUDA,
};

} // namespace

const iop_backend *iop_backend_entry(const iop_host *host) {
    if (host->abi == IOP_BACKEND_ABI) return &backend;
    host->fail(IOP_ERR_UNSUPPORTED, "cuda: the plug-in was built for backend ABI %d, but the library has %lld",
               IOP_BACKEND_ABI, (long long)host->abi);
    return nullptr;
}
