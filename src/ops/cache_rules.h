/* The arguments that every operator on a paged cache shares. */
#ifndef IOP_OPS_CACHE_RULES_H
#define IOP_OPS_CACHE_RULES_H

#include "ops/validation.h"

/* A key and a value cache of the same blocks, with their scales. The sizes may be SOME. */
iop_status iop_expect_kv_caches(const iop_validation *v, const iop_tensor *k_cache, const iop_tensor *v_cache,
                                const iop_tensor *k_scale, const iop_tensor *v_scale, int64_t heads, int64_t key_size,
                                int64_t value_size);

/* A cache of cache_gather or cache_copy, in any layout. */
iop_status iop_expect_any_cache(const iop_validation *v, const iop_tensor *cache, const iop_tensor *scale,
                                int32_t layout);

/* MLA's two caches, of these widths, which may be SOME. */
iop_status iop_expect_latent_caches(const iop_validation *v, const iop_tensor *latent_cache,
                                    const iop_tensor *rope_cache, const iop_tensor *latent_scale, int32_t layout,
                                    int64_t latent_size, int64_t rope_size);

/* The values in a row of a cache without heads. */
int64_t iop_cache_width(const iop_tensor *cache, int32_t layout);

/* `scale` may be NULL, and the cache absent. */
void iop_normalize_cache(iop_tensor *cache, iop_tensor *scale, int32_t layout);

iop_status iop_check_slots(const char *name, const iop_tensor *slots, const iop_tensor *cache);
iop_status iop_check_kv_scales(const iop_tensor *k_scale, const iop_tensor *v_scale);

#endif
