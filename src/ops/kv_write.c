#include "ops/cache_rules.h"
#include "ops/table.h"

#define ARGS iop_kv_write_args
static const iop_arg arguments[] = {
    TENSOR(k, IN, IOP_FLOATS, "[T, Hkv, D]"),
    TENSOR(v, IN, IOP_FLOATS, "[T, Hkv, Dv]"),
    INDEX(slots, IN, "[T]", k_cache),
    TENSOR(k_cache, INOUT, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D]"),
    TENSOR(v_cache, INOUT, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, Dv]"),
    TENSOR(k_scale, WRITTEN_SCALES, IOP_FLOATS, CACHE_SCALE_SHAPES),
    TENSOR(v_scale, WRITTEN_SCALES, IOP_FLOATS, CACHE_SCALE_SHAPES),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    const ARGS *a = &args->kv_write;
    EXPECT(a->k, ANY, SOME, SOME);
    const int64_t tokens = a->k.shape[0], heads = a->k.shape[1];
    EXPECT(a->v, tokens, heads, SOME);
    IOP_TRY(iop_expect_dtype(v, &a->v, a->k.dtype));
    EXPECT(a->slots, tokens);
    v->empty = tokens == 0;
    return iop_expect_kv_caches(v, &a->k_cache, &a->v_cache, &a->k_scale, &a->v_scale, heads, a->k.shape[2],
                                a->v.shape[2]);
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->kv_write;
    iop_normalize_cache(&a->k_cache, &a->k_scale, IOP_CACHE_ROWS);
    iop_normalize_cache(&a->v_cache, &a->v_scale, IOP_CACHE_ROWS);
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->kv_write;
    IOP_TRY(iop_check_kv_scales(&a->k_scale, &a->v_scale));
    return iop_check_slots("slots", &a->slots, &a->k_cache);
}

DEFINE_OPERATOR(kv_write, .validate = validate, .normalize = normalize, .check_indices = check_indices);
