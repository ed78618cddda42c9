/* The operators, each for queries and runs alike. */
#pragma once

#include "job.cuh"

void rope(job &j, const iop_rope_args &a);
void kv_write(job &j, const iop_kv_write_args &a);
void norm_rope_cache(job &j, const iop_norm_rope_cache_args &a);
void cache_gather(job &j, const iop_cache_gather_args &a);
void cache_copy(job &j, const iop_cache_copy_args &a);
void attention(job &j, const iop_attention_args &a);
void merge_attention(job &j, const iop_merge_attention_args &a);
void mla_preprocess(job &j, const iop_mla_preprocess_args &a);
void mla_attention(job &j, const iop_mla_attention_args &a);
void moe_route(job &j, const iop_moe_route_args &a);
void moe_experts(job &j, const iop_moe_experts_args &a);
void linear(job &j, const iop_linear_args &a);
void gather_rows(job &j, const iop_gather_rows_args &a);
void rms_norm(job &j, const iop_rms_norm_args &a);
void gated_activation(job &j, const iop_gated_activation_args &a);
void scale_add(job &j, const iop_scale_add_args &a);
