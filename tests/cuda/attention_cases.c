#include "attention_cases.h"

#include <stdlib.h>

/* clang-format off */
#define DECODES {{1, 1}, {1, 700}, {1, 129}, {1, 2500}, {1, 64}}
#define MIXED {{1, 300}, {70, 333}, {0, 5}, {3, 1030}, {33, 33}}
#define SHORT {{1, 450}, {9, 140}, {2, 64}}

const attention_case attention_cases[] = {
    {"decode", 8, 2, 128, 128, DECODES, .latent = false},
    {"long_decode", 4, 1, 64, 64, {{1, 30000}}, .latent = false},
    {"prefill", 4, 1, 128, 128, {{400, 400}}, .latent = false},
    {"mixed_7_heads", 7, 1, 128, 128, MIXED, .latent = false},
    {"one_head_each", 2, 2, 64, 64, {{300, 500}, {129, 129}}, .latent = false},
    {"more_heads_than_rows", 150, 1, 40, 24, SHORT, .latent = false},
    {"more_items_than_workers", 192, 48, 8, 8, {{100, 140}, {1, 9}, {70, 70}, {2, 300}, {40, 260}}, .latent = false},
    {"size_80", 6, 2, 80, 80, MIXED, .latent = false},
    {"size_192_128", 2, 1, 192, 128, MIXED, .latent = false},
    {"size_256", 4, 2, 256, 256, MIXED, .latent = false},
    {"size_512", 4, 1, 512, 512, SHORT, .portable_only = true},
    {"fp8_cache", 8, 2, 128, 128, MIXED, .cache_dtype = IOP_FP8_E4M3, .portable_only = true},
    {"i8_cache", 4, 2, 72, 72, DECODES, .cache_dtype = IOP_I8, .portable_only = true},
    {"f32_cache", 4, 1, 64, 64, SHORT, .cache_dtype = IOP_F32, .portable_only = true},
    {"mla_16_heads", 16, 1, 64, 512, DECODES, .latent = true},
    {"mla_128_heads", 128, 1, 64, 512, {{1, 200}, {2, 130}}, .latent = true},
    {"mla_more_items_than_workers", 33, 1, 8, 264, {{150, 10}, {140, 70}}, .latent = true},
    {"mla_small", 5, 1, 16, 48, MIXED, .latent = true, .portable_only = true},
    {"mla_i8_nz", 16, 1, 64, 512, SHORT, .cache_dtype = IOP_I8, .latent = true, .nz = true, .portable_only = true},
};
/* clang-format on */

const size_t attention_case_count = IOP_COUNT(attention_cases);

typedef struct builder {
    test_call *call;
    const attention_case *c;
    batch batch;
    paging pages;
    bool plain;
    bool with_nan;
} builder;

static batch batch_of(const attention_case *c, int64_t padding) {
    batch b = {0};
    for (; b.sequences < MAX_SEQUENCES && c->lengths[b.sequences][1] > 0; b.sequences++) {
        b.q_starts[b.sequences + 1] = b.q_starts[b.sequences] + c->lengths[b.sequences][0];
        b.kv_lens[b.sequences] = c->lengths[b.sequences][1];
    }
    b.tokens = b.q_starts[b.sequences] + padding;
    return b;
}

/* Draws tables until one has blocks of the size wanted, and frees the others. */
static void set_pages(builder *b, iop_attention_args *a) {
    const int buffers_before = b->call->buffer_count;
    for (;;) {
        b->pages = set_random_paging(b->call, &b->batch, a);
        if (b->plain ? b->pages.block_size == 16 : b->pages.block_size % 16 == 0 || one_in(&b->call->rng, 4)) return;
        free(b->pages.slots);
        while (b->call->buffer_count > buffers_before)
            guarded_free(&b->call->buffers[--b->call->buffer_count]);
    }
}

static void set_sequences(builder *b, bool paged, iop_attention_args *a) {
    if (b->plain) {
        a->q_starts = index_list(b->call, b->batch.q_starts, b->batch.sequences + 1);
        a->causal = 1;
    } else {
        set_random_visibility(b->call, 0, &b->batch, paged, b->c->latent, a);
    }
    if (paged) {
        set_pages(b, a);
        return;
    }

    int64_t starts[MAX_SEQUENCES + 1] = {0};
    for (int64_t s = 0; s < b->batch.sequences; s++)
        starts[s + 1] = starts[s] + b->batch.kv_lens[s];
    a->kv_starts = index_list(b->call, starts, b->batch.sequences + 1);
    const int64_t rows = starts[b->batch.sequences];
    b->pages = (paging){1, rows + 1, zeroed((size_t)rows, sizeof(int64_t)), rows};
    for (int64_t row = 0; row < rows; row++)
        b->pages.slots[row] = row;
}

/* Rows that no query sees stay NaN, and so does one that is seen if `spoil`. */
static void fill_cache(builder *b, const iop_tensor *cache, const iop_tensor *scale, bool spoil) {
    const int64_t count = b->pages.slot_count;
    const int64_t spoilt = spoil && count > 0 ? count - random_size(&b->call->rng, count) : -1;
    for (int64_t n = 0; n < count; n++)
        for (int64_t head = 0; n != spoilt && head < cache->shape[2]; head++)
            fill_cache_row(&b->call->rng, cache, scale, b->pages.slots[n], head);
}

static iop_tensor new_cache(builder *b, int64_t size, bool head_major) {
    const int32_t dtype = b->c->cache_dtype ? b->c->cache_dtype : b->call->dtype;
    const int64_t blocks = b->pages.blocks, rows = b->pages.block_size, heads = b->c->key_heads;
    if (!head_major) return blank_tensor(b->call, dtype, SHAPE(blocks, rows, heads, size));
    return iop_tensor_transpose(blank_tensor(b->call, dtype, SHAPE(blocks, heads, rows, size)), 1, 2);
}

static iop_tensor new_output(builder *b, int32_t *out_dtype, iop_tensor *lse) {
    *out_dtype = !b->plain && one_in(&b->call->rng, 4) ? IOP_F32 : b->call->dtype;
    *lse = blank_tensor(b->call, IOP_F32, SHAPE(b->batch.tokens, b->c->heads));
    return blank_tensor(b->call, *out_dtype, SHAPE(b->batch.tokens, b->c->heads, b->c->value_size));
}

static void make_attention(builder *b) {
    test_call *call = b->call;
    iop_attention_args *a = &call->args.attention;
    rng *r = &call->rng;
    const bool paged = b->plain || b->c->cache_dtype || !one_in(r, 3), head_major = one_in(r, 3);
    set_sequences(b, paged, a);
    a->q = bell_tensor(call, call->dtype, SHAPE(b->batch.tokens, b->c->heads, b->c->key_size), 2);
    const iop_tensor keys = new_cache(b, b->c->key_size, head_major),
                     values = new_cache(b, b->c->value_size, head_major);
    a->k_scale = random_cache_scale(call, &keys);
    a->v_scale = random_cache_scale(call, &values);
    fill_cache(b, &keys, &a->k_scale, false);
    fill_cache(b, &values, &a->v_scale, b->with_nan);
    *(paged ? &a->k_cache : &a->k) = paged ? keys : iop_tensor_select(keys, 0, 0);
    *(paged ? &a->v_cache : &a->v) = paged ? values : iop_tensor_select(values, 0, 0);
    a->out = new_output(b, &a->out_dtype, &a->lse);
    if (b->plain) return;
    if (one_in(r, 3)) a->softcap = (double)RANDOM_CHOICE(r, 2, 50);
    if (one_in(r, 3)) a->sinks = bell_tensor(call, random_float_type(r), SHAPE(b->c->heads), 3);
    if (one_in(r, 3) && a->shard_count == 0 && !iop_present(&a->draft_mask))
        a->alibi_slopes = uniform_tensor(call, IOP_F32, SHAPE(b->c->heads), 0, 0.25);
}

static iop_tensor new_latent_cache(builder *b, int32_t dtype, int64_t width, const iop_tensor *scale, bool spoil) {
    const int32_t layout = b->c->nz ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    const iop_tensor cache = blank_latent_cache(b->call, dtype, b->pages.blocks, b->pages.block_size, width, layout);
    const iop_tensor by_heads = cache_by_heads(cache, layout);
    fill_cache(b, &by_heads, scale, spoil);
    return cache;
}

static void make_latent_attention(builder *b) {
    test_call *call = b->call;
    const attention_case *c = b->c;
    iop_attention_args common = {0};
    set_sequences(b, true, &common);
    iop_mla_attention_args *a = &call->args.mla_attention;
    *a = (iop_mla_attention_args){.struct_size = sizeof *a,
                                  .q_starts = common.q_starts,
                                  .block_table = common.block_table,
                                  .kv_lens = common.kv_lens,
                                  .draft_mask = common.draft_mask,
                                  .draft_lens = common.draft_lens,
                                  .shard_count = common.shard_count,
                                  .shard_index = common.shard_index,
                                  .shard_stride = common.shard_stride,
                                  .scale = 2 / sqrt((double)(c->key_size + c->value_size)),
                                  .causal = common.causal,
                                  .cache_layout = c->nz ? IOP_CACHE_NZ : IOP_CACHE_ROWS};
    const int32_t dtype = c->cache_dtype ? c->cache_dtype : call->dtype;
    const double deviation = code_deviation(dtype);
    a->q_latent = bell_tensor(call, dtype, SHAPE(b->batch.tokens, c->heads, c->value_size), deviation);
    a->q_rope = bell_tensor(call, call->dtype, SHAPE(b->batch.tokens, c->heads, c->key_size), 1);
    if (dtype == IOP_I8) {
        a->q_latent_scale = uniform_tensor(call, IOP_F32, SHAPE(c->heads), deviation, 2 * deviation);
        a->latent_scale = uniform_tensor(call, IOP_F32, SHAPE(1), 0.8 / deviation, 1 / deviation);
    }
    a->latent_cache = new_latent_cache(b, dtype, c->value_size, &a->latent_scale, b->with_nan);
    a->rope_cache = new_latent_cache(b, call->dtype, c->key_size, &(iop_tensor){0}, false);
    a->out = new_output(b, &a->out_dtype, &a->lse);
}

const char *make_attention_case(test_call *call, const attention_case *c, uint64_t seed, const char *isa) {
    call_init(call, c->latent ? "mla_attention" : "attention", seed * attention_case_count + (c - attention_cases));
    call->dense = true;
    call->dtype = seed % 2 ? IOP_BF16 : IOP_F16;
    call->tolerance = dtype_tolerance(call->dtype);
    builder b = {call, c, batch_of(c, seed % 3 == 0), .plain = seed <= 2, .with_nan = seed % 4 == 0};
    (c->latent ? make_latent_attention : make_attention)(&b);
    free(b.pages.slots);
    const bool boxes_fit = b.pages.block_size % 8 == 0 || (!c->latent && iop_present(&call->args.attention.k));
    return strcmp(isa, "sm90a") == 0 && !c->portable_only && boxes_fit ? "cuda_attention_wgmma" : "cuda_attention_mma";
}
