/* Keys and values are filled in only where some query sees them. The rest stays poisoned. */
#include <stdlib.h>

#include "batch.h"

/* With CALL_WITH_NAN, one of the slots keeps its poison although it is seen. */
static void fill_slots(rng *r, unsigned traits, const iop_tensor *cache, const iop_tensor *scale, const paging *p) {
    const bool spoil = (traits & CALL_WITH_NAN) && p->slot_count > 0 && one_in(r, 2);
    const int64_t spoilt = spoil ? iop_max(0, p->slot_count - random_size(r, p->slot_count)) : -1;
    for (int64_t n = 0; n < p->slot_count; n++)
        for (int64_t head = 0; n != spoilt && head < cache->shape[2]; head++)
            fill_cache_row(r, cache, scale, p->slots[n], head);
}

static void set_paged_keys(test_call *call, unsigned traits, const batch *b, int64_t heads, int64_t value_size) {
    iop_attention_args *a = &call->args.attention;
    rng *r = &call->rng;
    const paging p = set_random_paging(call, b, a);
    const int32_t key_type = one_in(r, 3) ? call->dtype : random_cache_type(r);
    a->k_cache = blank_tensor(call, key_type, SHAPE(p.blocks, p.block_size, heads, a->q.shape[2]));
    const int32_t value_type = one_in(r, 6) ? random_cache_type(r) : key_type;
    a->v_cache = blank_tensor(call, value_type, SHAPE(p.blocks, p.block_size, heads, value_size));
    a->k_scale = random_cache_scale(call, &a->k_cache);
    a->v_scale = random_cache_scale(call, &a->v_cache);
    fill_slots(r, traits, &a->k_cache, &a->k_scale, &p);
    fill_slots(r, traits, &a->v_cache, &a->v_scale, &p);
    free(p.slots);
}

static void set_contiguous_keys(test_call *call, unsigned traits, const batch *b, int64_t heads, int64_t value_size) {
    iop_attention_args *a = &call->args.attention;
    int64_t starts[MAX_SEQUENCES + 1] = {0};
    for (int64_t s = 0; s < b->sequences; s++)
        starts[s + 1] = starts[s] + b->kv_lens[s];
    const int64_t rows = iop_max(1, starts[b->sequences] + random_int(&call->rng, 0, 1));
    const int32_t dtype = one_in(&call->rng, 2) ? call->dtype : random_float_type(&call->rng);
    a->kv_starts = index_list(call, starts, b->sequences + 1);
    a->k = blank_tensor(call, dtype, SHAPE(rows, heads, a->q.shape[2]));
    a->v = blank_tensor(call, dtype, SHAPE(rows, heads, value_size));

    paging p = {.slots = zeroed((size_t)rows, sizeof(int64_t))};
    for (int64_t s = 0; s < b->sequences; s++) {
        bool *seen = keys_in_view(a, b, s);
        for (int64_t j = 0; j < b->kv_lens[s]; j++)
            if (seen[j]) p.slots[p.slot_count++] = starts[s] + j;
        free(seen);
    }
    const iop_tensor k_block = iop_tensor_split(a->k, 0, 1), v_block = iop_tensor_split(a->v, 0, 1), no_scale = {0};
    fill_slots(&call->rng, traits, &k_block, &no_scale, &p);
    fill_slots(&call->rng, traits, &v_block, &no_scale, &p);
    free(p.slots);
}

/* Padding rows keep their poison. */
static iop_tensor random_queries(test_call *call, int32_t dtype, const batch *b, int64_t heads, int64_t size,
                                 double deviation) {
    const iop_tensor q = blank_tensor(call, dtype, SHAPE(b->tokens, heads, size));
    for (int64_t row = 0; row < b->q_starts[b->sequences] * heads; row++)
        fill_bell(&call->rng, &q, iop_row_offset(&q, row), size, deviation);
    return q;
}

void generate_attention(test_call *call, unsigned traits) {
    iop_attention_args *a = &call->args.attention;
    rng *r = &call->rng;
    const int64_t key_size = random_head_size(r), value_size = one_in(r, 4) ? random_head_size(r) : key_size;
    const int64_t kv_heads = RANDOM_CHOICE(r, 1, 1, 2, 3);
    const int64_t heads = kv_heads * (one_in(r, 8) ? random_int(r, 9, 200) : random_int(r, 1, 8));
    batch b;
    while (!draw_batch(r, traits, heads * (key_size + value_size + 24), kv_heads * (key_size + value_size), &b)) {
    }
    const bool paged = !one_in(r, 4);
    a->q = random_queries(call, call->dtype, &b, heads, key_size, (double)RANDOM_CHOICE(r, 1, 1, 4));
    set_random_visibility(call, traits, &b, paged, false, a);
    (paged ? set_paged_keys : set_contiguous_keys)(call, traits, &b, kv_heads, value_size);
    if (one_in(r, 3)) a->scale = random_uniform(r, 0.3, 1.5) / sqrt((double)key_size);
    if (one_in(r, 5)) a->softcap = (double)RANDOM_CHOICE(r, 2, 50);
    if (one_in(r, 5)) a->alibi_slopes = uniform_tensor(call, random_float_type(r), SHAPE(heads), 0, 0.25);
    if (one_in(r, 4)) a->sinks = bell_tensor(call, random_float_type(r), SHAPE(heads), 3);
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), SHAPE(b.tokens, heads, value_size));
    if (!one_in(r, 3)) a->lse = blank_tensor(call, IOP_F32, SHAPE(b.tokens, heads));
}

static void set_latent_keys(test_call *call, unsigned traits, const batch *b) {
    iop_mla_attention_args *a = &call->args.mla_attention;
    rng *r = &call->rng;
    iop_attention_args common = {0};
    set_random_visibility(call, traits, b, true, true, &common);
    const paging p = set_random_paging(call, b, &common);
    const iop_operator *attention = iop_operator_find("attention");
    static const char *const tensors[] = {"q_starts",   "block_table",   "kv_lens",     "draft_mask",
                                          "draft_lens", "host_q_starts", "host_kv_lens"};
    for (size_t i = 0; i < IOP_COUNT(tensors); i++)
        memcpy(call_field(call, tensors[i]), (char *)&common + iop_operator_arg_find(attention, tensors[i])->offset,
               sizeof(iop_tensor));
    a->shard_count = common.shard_count;
    a->shard_index = common.shard_index;
    a->shard_stride = common.shard_stride;
    a->max_kv_len = common.max_kv_len;
    a->causal = common.causal;

    const int32_t dtype = one_in(r, 2) ? call->dtype : random_cache_type(r), layout = a->cache_layout;
    a->latent_cache = blank_latent_cache(call, dtype, p.blocks, p.block_size, a->q_latent.shape[2], layout);
    a->rope_cache = blank_latent_cache(call, call->dtype, p.blocks, p.block_size, a->q_rope.shape[2], layout);
    const double scale = 1 / code_deviation(dtype);
    if (is_8_bit(dtype)) a->latent_scale = uniform_tensor(call, IOP_F32, SHAPE(1), 0.8 * scale, scale);
    const iop_tensor latent = cache_by_heads(a->latent_cache, layout), rope = cache_by_heads(a->rope_cache, layout);
    fill_slots(r, traits, &latent, &a->latent_scale, &p);
    fill_slots(r, traits, &rope, &(iop_tensor){0}, &p);
    free(p.slots);
}

void generate_mla_attention(test_call *call, unsigned traits) {
    iop_mla_attention_args *a = &call->args.mla_attention;
    rng *r = &call->rng;
    a->cache_layout = one_in(r, 3) ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    const int64_t multiple = a->cache_layout == IOP_CACHE_NZ ? 32 : 1, heads = random_size(r, 40);
    const int64_t latent = iop_round_up(random_head_size(r), multiple);
    const int64_t rotary = iop_round_up(2 * random_size(r, 32), multiple);
    batch b;
    while (!draw_batch(r, traits, heads * (2 * latent + rotary + 24), latent + rotary, &b)) {
    }
    const int32_t q_type = one_in(r, 4) ? IOP_I8 : call->dtype;
    a->q_latent = random_queries(call, q_type, &b, heads, latent, code_deviation(q_type));
    if (q_type == IOP_I8) a->q_latent_scale = uniform_tensor(call, random_float_type(r), SHAPE(heads), 30, 60);
    a->q_rope = random_queries(call, call->dtype, &b, heads, rotary, 1);
    set_latent_keys(call, traits, &b);
    a->scale = random_uniform(r, 0.5, 2) / sqrt((double)(latent + rotary));
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), shape_of(&a->q_latent));
    if (!one_in(r, 3)) a->lse = blank_tensor(call, IOP_F32, SHAPE(b.tokens, heads));
}

void generate_merge_attention(test_call *call, unsigned traits) {
    iop_merge_attention_args *a = &call->args.merge_attention;
    rng *r = &call->rng;
    const int64_t parts = random_size(r, 20), heads = random_int(r, 1, 5), size = random_head_size(r);
    const int64_t tokens = random_row_count(r, traits, parts * heads * size), empty_odds = RANDOM_CHOICE(r, 2, 10);
    const double offset = (double)RANDOM_CHOICE(r, 0, 0, 300, -300);
    a->outs = blank_tensor(call, call->dtype, SHAPE(parts, tokens, heads, size));
    a->lses = blank_tensor(call, IOP_F32, SHAPE(parts, tokens, heads));
    for (int64_t row = 0; row < parts * tokens * heads; row++) {
        const bool empty = one_in(r, empty_odds);
        const float lse = empty ? -INFINITY : (float)offset + 4 * random_bell(r);
        iop_set_float(&a->lses, iop_row_offset(&a->lses, row / heads) + row % heads, lse);
        if (!empty) fill_bell(r, &a->outs, iop_row_offset(&a->outs, row), size, 1);
    }
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), SHAPE(tokens, heads, size));
    if (!one_in(r, 3)) a->lse = blank_tensor(call, IOP_F32, SHAPE(tokens, heads));
}
