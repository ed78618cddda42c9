#include "ops/cache_rules.h"
#include "ops/rotary_rules.h"
#include "ops/table.h"

#define ARGS iop_norm_rope_cache_args
static const iop_arg arguments[] = {
    TENSOR(qkv, IN, IOP_FLOATS, "[T, (Hq + 2 Hkv) D]"),
    TENSOR(q_norm, IN | OPTIONAL, IOP_FLOATS, "[D]"),
    TENSOR(k_norm, IN | OPTIONAL, IOP_FLOATS, "[D]"),
    INDEX(positions, IN | OPTIONAL, "[T] or [3, T]", cos_sin_table),
    TENSOR(cos_sin_table, IN | OPTIONAL, IOP_FLOATS, "[max_positions, R]"),
    INDEX(slots, IN | OPTIONAL, "[T]", k_cache),
    TENSOR(k_cache, INOUT | OPTIONAL, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D]"),
    TENSOR(v_cache, INOUT | OPTIONAL, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D]"),
    TENSOR(k_scale, WRITTEN_SCALES, IOP_FLOATS, CACHE_SCALE_SHAPES),
    TENSOR(v_scale, WRITTEN_SCALES, IOP_FLOATS, CACHE_SCALE_SHAPES),
    TENSOR(q, OUT, IOP_FLOATS, "[T, Hq, D]"),
    INT(q_heads),
    INTS(mrope_section, 3),
    FLOAT(eps),
    ENUM(style, iop_style_names),
    FLAG(mrope_interleaved),
    FLAG(tied_kv),
    FLAG(normalize_v),
};

static iop_status validate_with_caches(const iop_validation *v, const ARGS *a, int64_t *head_size) {
    EXPECT(a->k_cache, ANY, SOME, SOME, SOME);
    *head_size = a->k_cache.shape[3];
    IOP_TRY(iop_expect_kv_caches(v, &a->k_cache, &a->v_cache, &a->k_scale, &a->v_scale, SOME, SOME, *head_size));
    EXPECT(a->slots, a->qkv.shape[0]);
    const int64_t columns = a->qkv.shape[1], heads = a->q_heads + a->k_cache.shape[2] * (a->tied_kv ? 1 : 2);
    IOP_REQUIRE(columns % *head_size == 0 && columns / *head_size == heads,
                "qkv.shape[1] is %" PRId64 ", expected %" PRId64 " heads of size %" PRId64
                ", by q_heads, tied_kv and k_cache",
                columns, heads, *head_size);
    return IOP_OK;
}

/* Slots and k_norm are allowed and unused, so that a layer that shares a cache can pass what the others do. */
static iop_status validate_without_caches(const iop_validation *v, const ARGS *a, int64_t *head_size) {
    IOP_TRY(iop_expect_absent(v, &a->k_scale, "without caches"));
    IOP_TRY(iop_expect_absent(v, &a->v_scale, "without caches"));
    EXPECT_IF_PRESENT(a->slots, a->qkv.shape[0]);
    IOP_REQUIRE(a->qkv.shape[1] % a->q_heads == 0,
                "qkv.shape[1] is %" PRId64 ", expected a multiple of q_heads %" PRId64, a->qkv.shape[1], a->q_heads);
    *head_size = a->qkv.shape[1] / a->q_heads;
    return IOP_OK;
}

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->norm_rope_cache;
    EXPECT(a->qkv, ANY, SOME);
    const int64_t tokens = a->qkv.shape[0];
    IOP_REQUIRE(a->q_heads >= 1 && a->q_heads <= a->qkv.shape[1],
                "q_heads is %" PRId64 ", expected 1 to qkv's %" PRId64 " columns", a->q_heads, a->qkv.shape[1]);
    int64_t head_size;
    const bool cached = iop_present(&a->k_cache) || iop_present(&a->v_cache);
    IOP_TRY(cached ? validate_with_caches(v, a, &head_size) : validate_without_caches(v, a, &head_size));
    EXPECT_IF_PRESENT(a->q_norm, head_size);
    EXPECT_IF_PRESENT(a->k_norm, head_size);
    if (iop_present(&a->q_norm) || iop_present(&a->k_norm) || a->normalize_v) IOP_TRY(iop_expect_eps(a->eps));
    if (iop_present(&a->positions) || iop_present(&a->cos_sin_table))
        IOP_TRY(iop_expect_rotary(v, &a->positions, &a->cos_sin_table, a->mrope_section, tokens, head_size));
    OUTPUT(a->q, a->qkv.dtype, tokens, a->q_heads, head_size);
    v->empty = tokens == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->norm_rope_cache;
    iop_normalize_rotary(&a->positions, a->mrope_section);
    iop_normalize_cache(&a->k_cache, &a->k_scale, IOP_CACHE_ROWS);
    iop_normalize_cache(&a->v_cache, &a->v_scale, IOP_CACHE_ROWS);
    if (!iop_present(&a->k_cache)) a->slots = (iop_tensor){0};
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->norm_rope_cache;
    IOP_TRY(iop_check_positions(&a->positions, &a->cos_sin_table));
    IOP_TRY(iop_check_kv_scales(&a->k_scale, &a->v_scale));
    return iop_check_slots("slots", &a->slots, &a->k_cache);
}

DEFINE_OPERATOR(norm_rope_cache, .validate = validate, .normalize = normalize, .check_indices = check_indices);
