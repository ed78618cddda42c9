#include "ops/cache_rules.h"
#include "ops/table.h"

#define ARGS iop_cache_copy_args
static const iop_arg arguments[] = {
    TENSOR(cache, INOUT, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D], [blocks, block_size, width] or NZ"),
    TENSOR(cache_scale, WRITTEN_SCALES, IOP_FLOATS, CACHE_SCALE_SHAPES),
    INDEX(src_slots, IN, "[T]", cache),
    INDEX(dst_slots, IN, "[T]", cache),
    ENUM(cache_layout, iop_cache_layout_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    const ARGS *a = &args->cache_copy;
    IOP_TRY(iop_expect_any_cache(v, &a->cache, &a->cache_scale, a->cache_layout));
    EXPECT(a->src_slots, ANY);
    const int64_t tokens = a->src_slots.shape[0];
    EXPECT(a->dst_slots, tokens);
    const bool has_heads = a->cache_layout == IOP_CACHE_ROWS && a->cache.rank == 4;
    const int64_t width = iop_cache_width(&a->cache, a->cache_layout) * (has_heads ? a->cache.shape[3] : 1);
    IOP_REQUIRE(tokens <= IOP_MAX_ELEMENTS / width, "src_slots has %" PRId64 " slots, more than 2^44 values in all",
                tokens);
    v->empty = tokens == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->cache_copy;
    iop_normalize_cache(&a->cache, &a->cache_scale, a->cache_layout);
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->cache_copy;
    IOP_TRY(iop_check_slots("src_slots", &a->src_slots, &a->cache));
    return iop_check_slots("dst_slots", &a->dst_slots, &a->cache);
}

DEFINE_OPERATOR(cache_copy, .validate = validate, .normalize = normalize, .check_indices = check_indices);
