#include "common/visibility.h"
#include "ops/cache_rules.h"
#include "ops/sequence_rules.h"
#include "ops/table.h"

#define ARGS iop_mla_attention_args
static const iop_arg arguments[] = {
    TENSOR(q_latent, IN, IOP_FLOATS | IOP_TYPE(IOP_I8), "[T, H, C]"),
    TENSOR(q_latent_scale, IN | OPTIONAL, IOP_FLOATS, "[H]"),
    TENSOR(q_rope, IN, IOP_FLOATS, "[T, H, R]"),
    INDEX(q_starts, IN, "[B + 1]", q_latent),
    TENSOR(latent_cache, IN, IOP_CACHE_TYPES, "[blocks, block_size, C] or NZ"),
    TENSOR(latent_scale, IN | OPTIONAL, IOP_FLOATS, "[1]"),
    TENSOR(rope_cache, IN, IOP_FLOATS, "[blocks, block_size, R] or NZ"),
    INDEX(block_table, IN, "[B, width]", latent_cache),
    INDEX(kv_lens, IN, "[B]", block_table),
    TENSOR(draft_mask, IN | OPTIONAL, IOP_TYPE(IOP_U8), "[T, W]"),
    INDEX(draft_lens, IN | OPTIONAL, "[B]", draft_mask),
    TENSOR(host_q_starts, IN | OPTIONAL | IOP_ARG_ON_HOST, IOP_INDICES, "[B + 1]"),
    TENSOR(host_kv_lens, IN | OPTIONAL | IOP_ARG_ON_HOST, IOP_INDICES, "[B]"),
    TENSOR(out, OUT, IOP_FLOATS, "[T, H, C]"),
    TENSOR(lse, OUT | OPTIONAL, IOP_TYPE(IOP_F32), "[T, H]"),
    INT(shard_count),
    INT(shard_index),
    INT(shard_stride),
    INT(max_kv_len),
    FLOAT(scale),
    FLAG(causal),
    ENUM(cache_layout, iop_cache_layout_names),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->mla_attention;
    EXPECT(a->q_latent, ANY, SOME, SOME);
    const int64_t tokens = a->q_latent.shape[0], heads = a->q_latent.shape[1], latent_size = a->q_latent.shape[2];
    EXPECT(a->q_rope, tokens, heads, SOME);
    IOP_TRY(iop_expect_head_size(v, &a->q_latent));
    IOP_TRY(iop_expect_head_size(v, &a->q_rope));
    if (a->q_latent.dtype == IOP_I8) {
        EXPECT(a->q_latent_scale, heads);
    } else {
        IOP_TRY(iop_expect_dtype(v, &a->q_latent, a->q_rope.dtype));
        IOP_TRY(iop_expect_absent(v, &a->q_latent_scale, "unless q_latent is i8"));
    }
    IOP_TRY(iop_expect_latent_caches(v, &a->latent_cache, &a->rope_cache, &a->latent_scale, a->cache_layout,
                                     latent_size, a->q_rope.shape[2]));
    const iop_batch_tensors batch = {&a->q_starts,   &a->block_table,   &a->kv_lens,     &a->draft_mask,
                                     &a->draft_lens, &a->host_q_starts, &a->host_kv_lens};
    IOP_TRY(iop_expect_batch(v, &batch, tokens));
    IOP_TRY(iop_expect_shards(&a->shard_count, a->shard_index, &a->shard_stride));
    IOP_REQUIRE(a->scale != 0, "scale is 0, expected the model's attention scale");
    if (!a->out_dtype) a->out_dtype = a->q_rope.dtype;
    OUTPUT(a->out, a->out_dtype, tokens, heads, latent_size);
    OPTIONAL_OUTPUT(a->lse, IOP_F32, tokens, heads);
    v->empty = tokens == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->mla_attention;
    iop_normalize_cache(&a->latent_cache, NULL, a->cache_layout);
    iop_normalize_cache(&a->rope_cache, NULL, a->cache_layout);
    a->max_kv_len = iop_paged_length_bound(a->max_kv_len, &a->block_table, a->latent_cache.shape[1], a->shard_count,
                                           a->shard_stride);
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->mla_attention;
    IOP_TRY(iop_check_given_scale("latent_scale", &a->latent_scale));
    IOP_TRY(iop_check_given_scale("q_latent_scale", &a->q_latent_scale));
    const iop_attention_args plain = iop_mla_as_attention(a);
    return iop_check_sequences(&plain);
}

DEFINE_OPERATOR(mla_attention, .validate = validate, .normalize = normalize, .check_indices = check_indices);
