/* The reference backend's operators, and the steps that several of them share. */
#ifndef IOP_REFERENCE_OPERATORS_H
#define IOP_REFERENCE_OPERATORS_H

#include "values.h"

typedef iop_status iop_ref_fn(const iop_call *call, iop_op_info *info);

iop_ref_fn iop_ref_rope, iop_ref_rope_query;
iop_ref_fn iop_ref_kv_write, iop_ref_kv_write_query;
iop_ref_fn iop_ref_norm_rope_cache, iop_ref_norm_rope_cache_query;
iop_ref_fn iop_ref_cache_gather, iop_ref_cache_gather_query;
iop_ref_fn iop_ref_cache_copy, iop_ref_cache_copy_query;
iop_ref_fn iop_ref_attention, iop_ref_attention_query;
iop_ref_fn iop_ref_merge_attention, iop_ref_merge_attention_query;
iop_ref_fn iop_ref_mla_preprocess, iop_ref_mla_preprocess_query;
iop_ref_fn iop_ref_mla_attention, iop_ref_mla_attention_query;
iop_ref_fn iop_ref_moe_route, iop_ref_moe_route_query;
iop_ref_fn iop_ref_moe_experts, iop_ref_moe_experts_query;
iop_ref_fn iop_ref_linear, iop_ref_linear_query;
iop_ref_fn iop_ref_gather_rows, iop_ref_gather_rows_query;
iop_ref_fn iop_ref_rms_norm, iop_ref_rms_norm_query;
iop_ref_fn iop_ref_gated_activation, iop_ref_gated_activation_query;
iop_ref_fn iop_ref_scale_add, iop_ref_scale_add_query;

/* Answers a query for an operator that needs `doubles` of workspace. */
iop_status iop_ref_describe(iop_op_info *info, const char *op, int64_t doubles);

/* Divides a row by its root mean square. If `weight` is present, multiplies by weight + weight_offset. */
void iop_ref_normalize(double *row, int64_t length, double eps, const iop_tensor *weight, double weight_offset);

double iop_ref_activate(int32_t activation, double gate, double up, double alpha, double limit);

/* Reads only `positions`, `cos_sin_table` and the options of `rope`. Returns false if the token is not rotated. */
bool iop_ref_rotate(const iop_rope_args *rope, int64_t token, double *head);

void iop_ref_rotate_pair(double *head, int64_t pairs, int32_t style, int64_t pair, double cosine, double sine);

/* One head of a slot, with the cache's scale (which may be absent) applied. A write fills in a per-row scale. */
void iop_ref_read_cache(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head, double *row);
void iop_ref_write_cache(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head,
                         const double *row);

/* All heads of a slot, one after another: how MLA's caches are used. `scale` is [1] or absent. */
void iop_ref_read_slot(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, double *row);
void iop_ref_write_slot(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, const double *row);

double iop_ref_weight_scale(const iop_weight *weight, int64_t matrix, int64_t row, int64_t column);

/* A row of a matrix, before and after its scales are applied. */
void iop_ref_weight_codes(const iop_weight *weight, int64_t matrix, int64_t row, double *codes);
void iop_ref_weight_row(const iop_weight *weight, int64_t matrix, int64_t row, double *values);

/* out[rows] = matrix * x. `scratch` holds one row. */
void iop_ref_multiply(const iop_weight *weight, int64_t matrix, const double *x, double *out, double *scratch);

#endif
