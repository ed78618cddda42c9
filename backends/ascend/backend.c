#include "ascend/ascend.h"

ACC_OPERATOR(rope, cos_sin_table, acc_rope, "aclnnRotaryPositionEmbedding")
ACC_OPERATOR(kv_write, v_scale, acc_kv_write, "aclnnScatterPaKvCache")
ACC_OPERATOR(norm_rope_cache, q, ascend_norm_rope_cache, "aclnnRotaryPositionEmbedding+aclnnScatterPaKvCache")
ACC_OPERATOR(attention, lse, ascend_attention, "aclnnFusedInferAttentionScoreV3")
ACC_OPERATOR(merge_attention, lse, ascend_merge_attention, "aclnnAttentionUpdate")
ACC_OPERATOR(mla_preprocess, k_rope, ascend_mla_preprocess, "aclnnMlaProlog")
ACC_OPERATOR(mla_attention, lse, ascend_mla_attention, "aclnnFusedInferAttentionScoreV3")
ACC_OPERATOR(moe_route, expert_weights, ascend_moe_route, "aclnnMoeGatingTopK")
ACC_OPERATOR(linear, out, acc_linear, "aclnnMatmul")
ACC_OPERATOR(gather_rows, out, ascend_gather_rows, "aclnnIndexSelect")
ACC_OPERATOR(rms_norm, out, ascend_rms_norm, "aclnnRmsNorm")
ACC_OPERATOR(gated_activation, out, ascend_gated_activation, "aclnnSwiGlu")
ACC_OPERATOR(scale_add, out, ascend_scale_add, "aclnnMuls+aclnnAdd")

static const iop_backend_op ops[] = {ACC_ENTRY(rope),          ACC_ENTRY(kv_write),        ACC_ENTRY(norm_rope_cache),
                                     ACC_ENTRY(attention),     ACC_ENTRY(merge_attention), ACC_ENTRY(mla_preprocess),
                                     ACC_ENTRY(mla_attention), ACC_ENTRY(moe_route),       ACC_ENTRY(linear),
                                     ACC_ENTRY(gather_rows),   ACC_ENTRY(rms_norm),        ACC_ENTRY(gated_activation),
                                     ACC_ENTRY(scale_add)};

static iop_status create(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    return acc_create(host, options, &ascend_vendor, instance);
}

static const iop_backend ascend_backend = {.struct_size = sizeof ascend_backend,
                                           .abi = IOP_BACKEND_ABI,
                                           .name = acc_backend_name,
                                           .create = create,
                                           .destroy = acc_destroy,
                                           .ops = ops,
                                           .op_count = IOP_COUNT(ops),
                                           .device = &ascend_device_calls,
                                           .packer = &ascend_packer,
                                           .device_kind = IOP_DEVICE_ASCEND,
                                           .graphs = &ascend_graphs};

const iop_backend *acc_backend(void) {
    return &ascend_backend;
}
