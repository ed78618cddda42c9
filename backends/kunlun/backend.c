#include "kunlun/kunlun.h"

ACC_OPERATOR(rope, cos_sin_table, acc_rope, "rotary_embedding_everytwo")
ACC_OPERATOR(kv_write, v_scale, acc_kv_write, "reshape_and_cache")
ACC_OPERATOR(attention, lse, kunlun_attention, "flash_attention_context_vllm|paged_attention_xft")
ACC_OPERATOR(linear, out, acc_linear, "fc_fusion")

static iop_status create(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    static const acc_vendor vendor = {.state_size = sizeof(kunlun_device),
                                      .start = kunlun_start,
                                      .runtime = &kunlun_runtime,
                                      .kernels = &kunlun_kernels};
    return acc_create(host, options, &vendor, instance);
}

const iop_backend *acc_backend(void) {
    static const iop_backend_op ops[] = {ACC_ENTRY(rope), ACC_ENTRY(kv_write), ACC_ENTRY(attention), ACC_ENTRY(linear)};
    static const iop_backend backend = {.struct_size = sizeof backend,
                                        .abi = IOP_BACKEND_ABI,
                                        .name = acc_backend_name,
                                        .create = create,
                                        .destroy = acc_destroy,
                                        .ops = ops,
                                        .op_count = IOP_COUNT(ops),
                                        .device = &kunlun_device_calls,
                                        .device_kind = IOP_DEVICE_KUNLUN};
    return &backend;
}
