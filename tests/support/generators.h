/* What random_call is made of. Each generator fills in the arguments of a fresh call. */
#ifndef TEST_GENERATORS_H
#define TEST_GENERATORS_H

#include "random_calls.h"

typedef void generator_fn(test_call *call, unsigned traits);

generator_fn generate_rms_norm, generate_gated_activation, generate_scale_add;
generator_fn generate_rope, generate_kv_write, generate_norm_rope_cache, generate_cache_gather, generate_cache_copy;
generator_fn generate_attention, generate_mla_attention, generate_merge_attention;
generator_fn generate_linear, generate_gather_rows, generate_moe_route, generate_moe_experts, generate_mla_preprocess;

/* How many rows of `width` values a call gets. */
int64_t random_row_count(rng *r, unsigned traits, int64_t width);

int64_t random_head_size(rng *r);

/* Sets *out_dtype, or leaves it to its default, and returns the output's type. */
int32_t random_out_dtype(test_call *call, int32_t *out_dtype);

/* Sets `positions`, `cos_sin_table`, `style` and, where the operator has them, the mrope arguments. */
void set_random_rotation(test_call *call, int64_t tokens, int64_t rotary_size);

/* A blank MLA cache of this width; NZ needs a multiple of 32. */
iop_tensor blank_latent_cache(test_call *call, int32_t dtype, int64_t blocks, int64_t block_size, int64_t width,
                              int32_t layout);

/* Any cache as [blocks, block_size, heads or pieces, D]. */
iop_tensor cache_by_heads(iop_tensor cache, int32_t layout);

#endif
