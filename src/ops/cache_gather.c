#include "ops/cache_rules.h"
#include "ops/table.h"

#define ARGS iop_cache_gather_args
static const iop_arg arguments[] = {
    TENSOR(cache, IN, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D], [blocks, block_size, width] or NZ"),
    TENSOR(cache_scale, IN | OPTIONAL, IOP_FLOATS, CACHE_SCALE_SHAPES),
    INDEX(slots, IN, "[T]", cache),
    TENSOR(out, OUT, IOP_FLOATS, "[T, Hkv, D] or [T, width]"),
    ENUM(cache_layout, iop_cache_layout_names),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->cache_gather;
    IOP_TRY(iop_expect_any_cache(v, &a->cache, &a->cache_scale, a->cache_layout));
    EXPECT(a->slots, ANY);
    const int64_t tokens = a->slots.shape[0];
    if (!a->out_dtype) a->out_dtype = iop_gathered_dtype(&a->out, &a->cache);
    if (a->cache_layout == IOP_CACHE_ROWS && a->cache.rank == 4)
        OUTPUT(a->out, a->out_dtype, tokens, a->cache.shape[2], a->cache.shape[3]);
    else
        OUTPUT(a->out, a->out_dtype, tokens, iop_cache_width(&a->cache, a->cache_layout));
    v->empty = tokens == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->cache_gather;
    iop_normalize_cache(&a->cache, &a->cache_scale, a->cache_layout);
    if (a->out.rank == 2) a->out = iop_tensor_split(a->out, 1, a->cache.shape[2]);
}

static iop_status check_indices(const iop_any_args *args) {
    IOP_TRY(iop_check_given_scale("cache_scale", &args->cache_gather.cache_scale));
    return iop_check_slots("slots", &args->cache_gather.slots, &args->cache_gather.cache);
}

DEFINE_OPERATOR(cache_gather, .validate = validate, .normalize = normalize, .check_indices = check_indices);
