#include "reference.h"

#include <stdio.h>

#include "operators.h"

iop_status iop_ref_describe(iop_op_info *info, const char *op, int64_t doubles) {
    if (__builtin_mul_overflow(doubles, sizeof(double), &info->workspace_size)) info->workspace_size = SIZE_MAX / 2;
    (void)snprintf(info->kernel, sizeof info->kernel, "%s_reference", op);
    return IOP_OK;
}

static const iop_backend_op operators[] = {
    {"rope", iop_ref_rope_query, iop_ref_rope},
    {"kv_write", iop_ref_kv_write_query, iop_ref_kv_write},
    {"norm_rope_cache", iop_ref_norm_rope_cache_query, iop_ref_norm_rope_cache},
    {"cache_gather", iop_ref_cache_gather_query, iop_ref_cache_gather},
    {"cache_copy", iop_ref_cache_copy_query, iop_ref_cache_copy},
    {"attention", iop_ref_attention_query, iop_ref_attention},
    {"merge_attention", iop_ref_merge_attention_query, iop_ref_merge_attention},
    {"mla_preprocess", iop_ref_mla_preprocess_query, iop_ref_mla_preprocess},
    {"mla_attention", iop_ref_mla_attention_query, iop_ref_mla_attention},
    {"moe_route", iop_ref_moe_route_query, iop_ref_moe_route},
    {"moe_experts", iop_ref_moe_experts_query, iop_ref_moe_experts},
    {"linear", iop_ref_linear_query, iop_ref_linear},
    {"gather_rows", iop_ref_gather_rows_query, iop_ref_gather_rows},
    {"rms_norm", iop_ref_rms_norm_query, iop_ref_rms_norm},
    {"gated_activation", iop_ref_gated_activation_query, iop_ref_gated_activation},
    {"scale_add", iop_ref_scale_add_query, iop_ref_scale_add},
};

const iop_backend *iop_reference_backend(const iop_host *host) {
    static const iop_backend backend = {
        .struct_size = sizeof backend,
        .abi = IOP_BACKEND_ABI,
        .name = "reference",
        .ops = operators,
        .op_count = IOP_COUNT(operators),
        .device_kind = IOP_DEVICE_HOST,
    };
    (void)host;
    return &backend;
}
