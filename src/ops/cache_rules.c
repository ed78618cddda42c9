#include "ops/cache_rules.h"

#define NZ_PIECE_BYTES 32

static iop_status expect_scale_fits_type(const iop_validation *v, const iop_tensor *cache, const iop_tensor *scale) {
    IOP_REQUIRE(!iop_present(scale) || iop_element_bytes(cache->dtype) == 1,
                "%s is given, but %s has dtype %s and only fp8 and i8 take a scale", iop_name_of(v, scale),
                iop_name_of(v, cache), iop_dtype_name(cache->dtype));
    return IOP_OK;
}

static iop_status expect_head_scale(const iop_validation *v, const iop_tensor *cache, const iop_tensor *scale) {
    IOP_TRY(expect_scale_fits_type(v, cache, scale));
    if (!iop_present(scale) || (scale->rank == 1 && scale->shape[0] == 1)) return IOP_OK;
    if (scale->rank == 1) return iop_expect_shape(v, scale, DIMS(cache->shape[2]));
    return iop_expect_shape(v, scale, 3, cache->shape);
}

iop_status iop_expect_kv_caches(const iop_validation *v, const iop_tensor *k_cache, const iop_tensor *v_cache,
                                const iop_tensor *k_scale, const iop_tensor *v_scale, int64_t heads, int64_t key_size,
                                int64_t value_size) {
    EXPECT(*k_cache, ANY, SOME, heads, key_size);
    EXPECT(*v_cache, k_cache->shape[0], k_cache->shape[1], k_cache->shape[2], value_size);
    IOP_TRY(expect_head_scale(v, k_cache, k_scale));
    return expect_head_scale(v, v_cache, v_scale);
}

static iop_status expect_headless(const iop_validation *v, const iop_tensor *cache, int32_t layout, int64_t blocks,
                                  int64_t block_size, int64_t width) {
    if (layout == IOP_CACHE_ROWS) return iop_expect_shape(v, cache, DIMS(blocks, block_size, width));
    const int64_t piece = NZ_PIECE_BYTES / iop_element_bytes(cache->dtype);
    IOP_REQUIRE(width == SOME || width % piece == 0,
                "%s would be %" PRId64 " wide, but cache_layout nz needs a multiple of %" PRId64, iop_name_of(v, cache),
                width, piece);
    return iop_expect_shape(v, cache, DIMS(blocks, width == SOME ? SOME : width / piece, block_size, piece));
}

iop_status iop_expect_any_cache(const iop_validation *v, const iop_tensor *cache, const iop_tensor *scale,
                                int32_t layout) {
    if (layout == IOP_CACHE_ROWS && cache->rank != 3) {
        EXPECT(*cache, ANY, SOME, SOME, SOME);
        return expect_head_scale(v, cache, scale);
    }
    IOP_TRY(expect_headless(v, cache, layout, ANY, SOME, SOME));
    EXPECT_IF_PRESENT(*scale, 1);
    return expect_scale_fits_type(v, cache, scale);
}

iop_status iop_expect_latent_caches(const iop_validation *v, const iop_tensor *latent_cache,
                                    const iop_tensor *rope_cache, const iop_tensor *latent_scale, int32_t layout,
                                    int64_t latent_size, int64_t rope_size) {
    IOP_TRY(expect_headless(v, latent_cache, layout, ANY, SOME, latent_size));
    const int64_t block_size = latent_cache->shape[layout == IOP_CACHE_NZ ? 2 : 1];
    IOP_TRY(expect_headless(v, rope_cache, layout, latent_cache->shape[0], block_size, rope_size));
    if (iop_element_bytes(latent_cache->dtype) == 1) EXPECT(*latent_scale, 1);
    return expect_scale_fits_type(v, latent_cache, latent_scale);
}

int64_t iop_cache_width(const iop_tensor *cache, int32_t layout) {
    return layout == IOP_CACHE_NZ ? cache->shape[1] * cache->shape[3] : cache->shape[2];
}

void iop_normalize_cache(iop_tensor *cache, iop_tensor *scale, int32_t layout) {
    if (layout == IOP_CACHE_NZ) *cache = iop_tensor_transpose(*cache, 1, 2);
    if (cache->rank == 3) iop_insert_axis(cache, 2, 1);
    if (scale && scale->rank == 1 && scale->shape[0] == 1) {
        scale->shape[0] = cache->shape[2];
        scale->strides[0] = 0;
    }
}

iop_status iop_check_slots(const char *name, const iop_tensor *slots, const iop_tensor *cache) {
    return iop_check_range(name, slots, INT64_MIN, cache->shape[0] * cache->shape[1], "the cache's slots");
}

iop_status iop_check_kv_scales(const iop_tensor *k_scale, const iop_tensor *v_scale) {
    IOP_TRY(iop_check_given_scale("k_scale", k_scale));
    return iop_check_given_scale("v_scale", v_scale);
}
