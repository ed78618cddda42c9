#include "ops/cache_rules.h"
#include "ops/sequence_rules.h"
#include "ops/table.h"

#define ARGS iop_attention_args
static const iop_arg arguments[] = {
    TENSOR(q, IN, IOP_FLOATS, "[T, Hq, D]"),
    INDEX(q_starts, IN, "[B + 1]", q),
    TENSOR(k_cache, IN | OPTIONAL, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, D]"),
    TENSOR(v_cache, IN | OPTIONAL, IOP_CACHE_TYPES, "[blocks, block_size, Hkv, Dv]"),
    INDEX(block_table, IN | OPTIONAL, "[B, width]", k_cache),
    INDEX(kv_lens, IN | OPTIONAL, "[B]", block_table),
    TENSOR(k_scale, IN | OPTIONAL, IOP_FLOATS, CACHE_SCALE_SHAPES),
    TENSOR(v_scale, IN | OPTIONAL, IOP_FLOATS, CACHE_SCALE_SHAPES),
    TENSOR(k, IN | OPTIONAL, IOP_FLOATS, "[S, Hkv, D]"),
    TENSOR(v, IN | OPTIONAL, IOP_FLOATS, "[S, Hkv, Dv]"),
    INDEX(kv_starts, IN | OPTIONAL, "[B + 1]", k),
    TENSOR(last_visible, IN | OPTIONAL, IOP_INDICES, "[T]"),
    TENSOR(draft_mask, IN | OPTIONAL, IOP_TYPE(IOP_U8), "[T, W]"),
    INDEX(draft_lens, IN | OPTIONAL, "[B]", draft_mask),
    TENSOR(alibi_slopes, IN | OPTIONAL, IOP_FLOATS, "[Hq]"),
    TENSOR(sinks, IN | OPTIONAL, IOP_FLOATS, "[Hq]"),
    TENSOR(host_q_starts, IN | OPTIONAL | IOP_ARG_ON_HOST, IOP_INDICES, "[B + 1]"),
    TENSOR(host_kv_lens, IN | OPTIONAL | IOP_ARG_ON_HOST, IOP_INDICES, "[B]"),
    TENSOR(out, OUT, IOP_FLOATS, "[T, Hq, Dv]"),
    TENSOR(lse, OUT | OPTIONAL, IOP_TYPE(IOP_F32), "[T, Hq]"),
    OPTIONAL_INT(lookahead),
    INT(sliding_window),
    INT(chunk),
    INT(shard_count),
    INT(shard_index),
    INT(shard_stride),
    INT(max_kv_len),
    FLOAT(scale),
    FLOAT(softcap),
    FLAG(causal),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate_paged(const iop_validation *v, ARGS *a) {
    IOP_TRY(iop_expect_absent(v, &a->v, "with paged keys"));
    IOP_TRY(iop_expect_absent(v, &a->kv_starts, "with paged keys"));
    IOP_TRY(iop_expect_kv_caches(v, &a->k_cache, &a->v_cache, &a->k_scale, &a->v_scale, SOME, a->q.shape[2], SOME));
    a->max_kv_len =
        iop_paged_length_bound(a->max_kv_len, &a->block_table, a->k_cache.shape[1], a->shard_count, a->shard_stride);
    return IOP_OK;
}

static iop_status validate_contiguous(const iop_validation *v, ARGS *a) {
    const iop_tensor *const paged[] = {&a->k_cache, &a->v_cache, &a->block_table,
                                       &a->kv_lens, &a->k_scale, &a->v_scale};
    for (size_t i = 0; i < IOP_COUNT(paged); i++)
        IOP_TRY(iop_expect_absent(v, paged[i], "with contiguous keys in k"));
    IOP_REQUIRE(a->shard_count == 1, "shard_count is %" PRId64 ", but only paged keys can be sharded", a->shard_count);
    EXPECT(a->k, ANY, SOME, a->q.shape[2]);
    EXPECT(a->v, a->k.shape[0], a->k.shape[1], SOME);
    EXPECT(a->kv_starts, a->q_starts.shape[0]);
    a->max_kv_len = a->max_kv_len ? iop_min(a->max_kv_len, a->k.shape[0]) : a->k.shape[0];
    return IOP_OK;
}

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->attention;
    EXPECT(a->q, ANY, SOME, SOME);
    const int64_t tokens = a->q.shape[0], heads = a->q.shape[1];
    const bool paged = !iop_present(&a->k);
    const iop_batch_tensors batch = {
        &a->q_starts,    paged ? &a->block_table : NULL, &a->kv_lens, &a->draft_mask, &a->draft_lens, &a->host_q_starts,
        &a->host_kv_lens};
    IOP_TRY(iop_expect_batch(v, &batch, tokens));
    IOP_TRY(iop_expect_shards(&a->shard_count, a->shard_index, &a->shard_stride));
    IOP_TRY(paged ? validate_paged(v, a) : validate_contiguous(v, a));

    const iop_tensor *values = paged ? &a->v_cache : &a->v;
    const int64_t key_heads = values->shape[values->rank - 2];
    IOP_REQUIRE(heads % key_heads == 0, "q has %" PRId64 " heads, expected a multiple of the %" PRId64 " in %s", heads,
                key_heads, paged ? "k_cache" : "k");
    IOP_TRY(iop_expect_head_size(v, &a->q));
    IOP_TRY(iop_expect_head_size(v, values));
    EXPECT_IF_PRESENT(a->last_visible, tokens);
    if (!a->causal) IOP_TRY(iop_expect_absent(v, &a->last_visible, "unless causal is on"));
    EXPECT_IF_PRESENT(a->alibi_slopes, heads);
    EXPECT_IF_PRESENT(a->sinks, heads);
    IOP_TRY(iop_expect_softcap(a->softcap));
    if (!a->out_dtype) a->out_dtype = a->q.dtype;
    OUTPUT(a->out, a->out_dtype, tokens, heads, iop_row_length(values));
    OPTIONAL_OUTPUT(a->lse, IOP_F32, tokens, heads);
    v->empty = tokens == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->attention;
    iop_normalize_cache(&a->k_cache, &a->k_scale, IOP_CACHE_ROWS);
    iop_normalize_cache(&a->v_cache, &a->v_scale, IOP_CACHE_ROWS);
    if (a->scale == 0) a->scale = 1 / sqrt((double)a->q.shape[2]);
    a->sliding_window = iop_min(a->sliding_window, IOP_MAX_LENGTH);
    a->chunk = iop_min(a->chunk, IOP_MAX_LENGTH);
    a->lookahead.value = iop_min(a->lookahead.value, IOP_MAX_LENGTH);
}

static iop_status check_indices(const iop_any_args *args) {
    IOP_TRY(iop_check_kv_scales(&args->attention.k_scale, &args->attention.v_scale));
    return iop_check_sequences(&args->attention);
}

DEFINE_OPERATOR(attention, .validate = validate, .normalize = normalize, .check_indices = check_indices);
