#include "ops/cache_rules.h"
#include "ops/rotary_rules.h"
#include "ops/table.h"

static const char *const quant_mode_names[] = {"none", "per_token", "per_tensor"};

#define ARGS iop_mla_preprocess_args
static const iop_arg arguments[] = {
    TENSOR(x, IN, IOP_FLOATS, "[T, hidden]"),
    QUANTISED_WEIGHT(w_down, "[Q + C + R, hidden]"),
    TENSOR(w_down_bias, IN | OPTIONAL, IOP_TYPE(IOP_I32), "[Q + C + R]"),
    TENSOR(q_norm, IN | OPTIONAL, IOP_FLOATS, "[Q]"),
    TENSOR(q_norm_bias, IN | OPTIONAL, IOP_FLOATS, "[Q]"),
    QUANTISED_WEIGHT(w_up, "[H (N + R), Q]"),
    TENSOR(w_up_bias, IN | OPTIONAL, IOP_TYPE(IOP_I32), "[H (N + R)]"),
    TENSOR(w_uk, IN | OPTIONAL, IOP_FLOATS, "[H, N, C]"),
    WEIGHT(w_uk_t, IN | OPTIONAL, IOP_FLOATS, "[H, C, N]"),
    TENSOR(kv_norm, IN, IOP_FLOATS, "[C]"),
    INDEX(positions, IN | OPTIONAL, "[T]", cos_sin_table),
    TENSOR(cos_sin_table, IN | OPTIONAL, IOP_FLOATS, "[max_positions, R]"),
    TENSOR(cos, IN | OPTIONAL, IOP_FLOATS, "[T, R]"),
    TENSOR(sin, IN | OPTIONAL, IOP_FLOATS, "[T, R]"),
    TENSOR(x_scale, IN | OPTIONAL, IOP_FLOATS, "[1]"),
    TENSOR(x_offset, IN | OPTIONAL, IOP_TYPE(IOP_I8), "[1]"),
    TENSOR(q_scale, IN | OPTIONAL, IOP_FLOATS, "[1]"),
    TENSOR(q_offset, IN | OPTIONAL, IOP_TYPE(IOP_I8), "[1]"),
    TENSOR(latent_scale, IN | OPTIONAL, IOP_FLOATS, "[1]"),
    TENSOR(q_latent_scale, IN | OPTIONAL, IOP_FLOATS, "[H]"),
    INDEX(slots, IN, "[T]", latent_cache),
    TENSOR(latent_cache, INOUT, IOP_CACHE_TYPES, "[blocks, block_size, C] or NZ"),
    TENSOR(rope_cache, INOUT, IOP_FLOATS, "[blocks, block_size, R] or NZ"),
    TENSOR(q_latent, OUT | OPTIONAL, IOP_FLOATS | IOP_TYPE(IOP_I8), "[T, H, C]"),
    TENSOR(q_rope, OUT | OPTIONAL, IOP_FLOATS, "[T, H, R]"),
    TENSOR(q, OUT | OPTIONAL, IOP_FLOATS, "[T, H, N + R]"),
    TENSOR(q_compressed, OUT | OPTIONAL, IOP_FLOATS, "[T, Q]"),
    TENSOR(latent, OUT | OPTIONAL, IOP_FLOATS, "[T, C]"),
    TENSOR(k_rope, OUT | OPTIONAL, IOP_FLOATS, "[T, R]"),
    INT(q_heads),
    INTS(scale_block, 2),
    FLOAT(eps),
    ENUM(style, iop_style_names),
    FLAG(kv_first),
    ENUM(format, iop_format_names),
    ENUM(activations, iop_activations_names),
    ENUM(quant_mode, quant_mode_names),
    ENUM(cache_layout, iop_cache_layout_names),
};

typedef struct sizes {
    int64_t tokens, latent, rotary, rank, down_rows, up_rows;
} sizes;

static iop_status validate_rotary(const iop_validation *v, const ARGS *a, const sizes *n) {
    IOP_REQUIRE(n->rotary % 2 == 0, "rope_cache is %" PRId64 " wide, expected an even size", n->rotary);
    if (iop_present(&a->cos) || iop_present(&a->sin)) {
        IOP_TRY(iop_expect_absent(v, &a->positions, "with cos and sin"));
        IOP_TRY(iop_expect_absent(v, &a->cos_sin_table, "with cos and sin"));
        EXPECT(a->cos, n->tokens, n->rotary);
        EXPECT(a->sin, n->tokens, n->rotary);
    } else {
        EXPECT(a->positions, n->tokens);
        EXPECT(a->cos_sin_table, SOME, n->rotary);
    }
    return IOP_OK;
}

static iop_status validate_weight(iop_validation *v, const ARGS *a, iop_tensor *tensor, const iop_tensor *scale,
                                  const iop_tensor *zero, int64_t rows, int64_t columns) {
    iop_weight_args stored = {scale, zero, a->format, a->scale_block, NULL};
    const int64_t whole_rows[2] = {1, columns};
    if (a->quant_mode && tensor->layout != IOP_LAYOUT_PACKED) {
        IOP_REQUIRE(a->format == IOP_FORMAT_INT8, "format is %s, expected int8 with a quant_mode",
                    iop_format_names[a->format]);
        if (!a->scale_block[0] && !a->scale_block[1]) stored.scale_block = whole_rows;
    }
    const iop_weight *weight;
    IOP_TRY(iop_expect_weight(v, tensor, &stored, DIMS(rows, columns), &weight));
    bool row_scales = weight->format == IOP_FORMAT_INT8 && weight->scale_block[0] == 1;
    for (int64_t i = 0; row_scales && i < weight->pieces_per_matrix; i++)
        row_scales = weight->pieces[i].scale.shape[2] == 1;
    IOP_REQUIRE(!a->quant_mode || row_scales, "%s must be int8 with one scale a row for a quant_mode",
                iop_name_of(v, tensor));
    return IOP_OK;
}

static iop_status validate_input_scales(const iop_validation *v, const ARGS *a, const sizes *n) {
    if (a->quant_mode != IOP_QUANT_PER_TENSOR) {
        const iop_tensor *const unused[] = {&a->x_scale,  &a->x_offset,    &a->q_scale,
                                            &a->q_offset, &a->w_down_bias, &a->w_up_bias};
        for (size_t i = 0; i < IOP_COUNT(unused); i++)
            IOP_TRY(iop_expect_absent(v, unused[i], "unless quant_mode is per_tensor"));
        return IOP_OK;
    }
    EXPECT(a->x_scale, 1);
    EXPECT(a->q_scale, 1);
    EXPECT_IF_PRESENT(a->x_offset, 1);
    EXPECT_IF_PRESENT(a->q_offset, 1);
    EXPECT_IF_PRESENT(a->w_down_bias, n->down_rows);
    EXPECT_IF_PRESENT(a->w_up_bias, n->up_rows);
    return IOP_OK;
}

static iop_status validate_absorbed_weight(iop_validation *v, ARGS *a, const sizes *n) {
    const int64_t plain = n->up_rows / a->q_heads - n->rotary;
    if (iop_present(&a->w_uk)) {
        EXPECT(a->w_uk, a->q_heads, plain, n->latent);
        return iop_expect_absent(v, &a->w_uk_t, "with w_uk");
    }
    const iop_weight *weight;
    IOP_TRY(iop_expect_weight(v, &a->w_uk_t, &(iop_weight_args){0}, DIMS(a->q_heads, n->latent, plain), &weight));
    IOP_REQUIRE(weight->format == IOP_FORMAT_DENSE, "w_uk_t has format %s, expected dense",
                iop_format_names[weight->format]);
    return IOP_OK;
}

static iop_status validate_query(iop_validation *v, ARGS *a, const sizes *n) {
    const iop_tensor *weight = iop_present(&a->w_uk) ? &a->w_uk : &a->w_uk_t;
    const bool absorbed = iop_present(weight);
    EXPECT_IF_PRESENT(*weight, SOME, SOME, SOME);
    if (!a->q_heads) a->q_heads = absorbed ? weight->shape[0] : a->q.rank == 3 ? a->q.shape[1] : 0;
    const int64_t heads = a->q_heads;
    IOP_REQUIRE(heads >= 1, "q_heads is 0, and neither w_uk nor q tells the number of heads");
    IOP_REQUIRE(n->up_rows % heads == 0 && n->up_rows / heads > n->rotary,
                "w_up has %" PRId64 " rows, expected %" PRId64 " heads of more than the %" PRId64 " rotary values",
                n->up_rows, heads, n->rotary);
    if (!absorbed) {
        IOP_TRY(iop_expect_absent(v, &a->q_latent, "without w_uk"));
        IOP_TRY(iop_expect_absent(v, &a->q_latent_scale, "without w_uk"));
        IOP_TRY(iop_expect_absent(v, &a->q_rope, "without w_uk"));
        OUTPUT(a->q, a->x.dtype, n->tokens, heads, n->up_rows / heads);
        return IOP_OK;
    }
    IOP_TRY(iop_expect_absent(v, &a->q, "with w_uk"));
    IOP_TRY(validate_absorbed_weight(v, a, n));
    EXPECT_IF_PRESENT(a->q_latent_scale, heads);
    OUTPUT(a->q_latent, iop_present(&a->q_latent_scale) ? IOP_I8 : a->x.dtype, n->tokens, heads, n->latent);
    OUTPUT(a->q_rope, a->x.dtype, n->tokens, heads, n->rotary);
    return IOP_OK;
}

static iop_status validate_query_rank(const iop_validation *v, ARGS *a, sizes *n) {
    if (!iop_present(&a->q_norm)) {
        IOP_TRY(iop_expect_absent(v, &a->q_norm_bias, "without q_norm"));
        return iop_expect_absent(v, &a->q_compressed, "without q_norm");
    }
    EXPECT(a->q_norm, SOME);
    n->rank = a->q_norm.shape[0];
    EXPECT_IF_PRESENT(a->q_norm_bias, n->rank);
    OPTIONAL_OUTPUT(a->q_compressed, a->x.dtype, n->tokens, n->rank);
    return IOP_OK;
}

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->mla_preprocess;
    EXPECT(a->x, ANY, SOME);
    EXPECT(a->kv_norm, SOME);
    sizes n = {.tokens = a->x.shape[0], .latent = a->kv_norm.shape[0]};
    IOP_TRY(iop_expect_latent_caches(v, &a->latent_cache, &a->rope_cache, &a->latent_scale, a->cache_layout, n.latent,
                                     SOME));
    n.rotary = iop_cache_width(&a->rope_cache, a->cache_layout);
    EXPECT(a->slots, n.tokens);
    IOP_TRY(validate_rotary(v, a, &n));
    IOP_TRY(validate_query_rank(v, a, &n));

    const int64_t hidden = a->x.shape[1];
    n.down_rows = n.rank + n.latent + n.rotary;
    IOP_TRY(validate_weight(v, a, &a->w_down, &a->w_down_scale, &a->w_down_zero, n.down_rows, hidden));
    IOP_TRY(validate_weight(v, a, &a->w_up, &a->w_up_scale, &a->w_up_zero, SOME, n.rank ? n.rank : hidden));
    n.up_rows = a->w_up.shape[0];
    IOP_TRY(validate_input_scales(v, a, &n));
    IOP_TRY(validate_query(v, a, &n));
    OPTIONAL_OUTPUT(a->latent, a->x.dtype, n.tokens, n.latent);
    OPTIONAL_OUTPUT(a->k_rope, a->x.dtype, n.tokens, n.rotary);
    v->empty = n.tokens == 0;
    return iop_expect_eps(a->eps);
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->mla_preprocess;
    iop_normalize_cache(&a->latent_cache, NULL, a->cache_layout);
    iop_normalize_cache(&a->rope_cache, NULL, a->cache_layout);
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->mla_preprocess;
    IOP_TRY(iop_check_given_scale("x_scale", &a->x_scale));
    IOP_TRY(iop_check_given_scale("q_scale", &a->q_scale));
    IOP_TRY(iop_check_given_scale("latent_scale", &a->latent_scale));
    IOP_TRY(iop_check_given_scale("q_latent_scale", &a->q_latent_scale));
    IOP_TRY(iop_check_positions(&a->positions, &a->cos_sin_table));
    return iop_check_slots("slots", &a->slots, &a->latent_cache);
}

DEFINE_OPERATOR(mla_preprocess, .validate = validate, .normalize = normalize, .check_indices = check_indices);
