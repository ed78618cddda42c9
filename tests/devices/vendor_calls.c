#include "vendor_calls.h"

#include "support/generators.h"

enum { MAX_BATCH = 5, LATENT = 512, ROTARY = 64, PLAIN = 128, QUERY_RANK = 1536 };

typedef struct request {
    test_call *call;
    const stub *stub;
    uint64_t form;
    bool small;
} request;

/* CANN takes no negative strides, and caches must be dense, so only rows get gaps. */
static iop_tensor gapped(const request *q, int32_t dtype, shape s, bool filled) {
    const int64_t gap = random_int(&q->call->rng, 0, 1) * 3, size = s.sizes[s.rank - 1];
    s.sizes[s.rank - 1] += gap;
    const iop_tensor rows = iop_tensor_slice(blank_tensor(q->call, dtype, s), s.rank - 1, 0, size);
    for (int64_t row = 0; filled && row < iop_row_count(&rows); row++)
        fill_bell(&q->call->rng, &rows, iop_row_offset(&rows, row), size, 1);
    return rows;
}

static iop_tensor blank_cache(const request *q, int64_t blocks, int64_t block_size, int64_t heads, int64_t size) {
    if (q->stub->ascend) return blank_tensor(q->call, q->call->dtype, SHAPE(blocks, block_size, heads, size));
    return iop_tensor_transpose(blank_tensor(q->call, q->call->dtype, SHAPE(blocks, heads, block_size, size)), 1, 2);
}

static iop_tensor latent_cache(const request *q, int64_t blocks, int64_t block_size, int64_t width, int32_t layout) {
    return blank_tensor(q->call, q->call->dtype,
                        layout == IOP_CACHE_NZ ? SHAPE(blocks, width / 16, block_size, 16)
                                               : SHAPE(blocks, block_size, width));
}

/* In every third form, all are padding. */
static iop_tensor slots_for(const request *q, int64_t tokens, int64_t capacity) {
    if (q->form % 3 == 2) return integer_tensor(q->call, random_index_type(&q->call->rng), SHAPE(tokens), -3, -1);
    return distinct_slots(q->call, tokens, capacity);
}

static void make_kv_write(const request *q) {
    iop_kv_write_args *a = &q->call->args.kv_write;
    rng *r = &q->call->rng;
    const int64_t tokens = random_int(r, 1, 6), heads = random_int(r, 1, 3);
    a->k = gapped(q, q->call->dtype, SHAPE(tokens, heads, random_int(r, 1, 130)), true);
    a->v = gapped(q, q->call->dtype, SHAPE(tokens, heads, random_int(r, 1, 130)), true);
    a->k_cache = blank_cache(q, 2, 4, heads, a->k.shape[2]);
    a->v_cache = blank_cache(q, 2, 4, heads, a->v.shape[2]);
    a->slots = slots_for(q, tokens, 8);
}

typedef struct lengths {
    int64_t sequences, tokens;
    int64_t q_starts[MAX_BATCH + 1], kv_lens[MAX_BATCH];
} lengths;

/* With padding rows, sequences without queries or keys, and some with more queries than keys. */
static lengths draw_lengths(const request *q, bool decode) {
    rng *r = &q->call->rng;
    if (q->small) return (lengths){2, 4, {0, 1, decode ? 2 : 3}, {3, 2}};
    lengths n = {.sequences = random_int(r, 1, MAX_BATCH)};
    for (int64_t i = 0; i < n.sequences; i++) {
        const int64_t queries = one_in(r, 5) ? 0 : decode ? 1 : random_int(r, 1, 6);
        n.q_starts[i + 1] = n.q_starts[i] + queries;
        n.kv_lens[i] = RANDOM_CHOICE(r, 0, queries / 2, queries, 17, 128, 129, 140, 260);
    }
    n.tokens = iop_max(1, n.q_starts[n.sequences] + random_int(r, 0, 2));
    return n;
}

static void set_lengths(const request *q, const lengths *n) {
    *(iop_tensor *)call_field(q->call, "q_starts") = index_list(q->call, n->q_starts, n->sequences + 1);
    if (!q->small && one_in(&q->call->rng, 3)) return;
    *(iop_tensor *)call_field(q->call, "host_q_starts") = index_list(q->call, n->q_starts, n->sequences + 1);
    *(iop_tensor *)call_field(q->call, "host_kv_lens") = index_list(q->call, n->kv_lens, n->sequences);
}

/* CANN wants a block in the cache for each one that a query reads. */
static int64_t blocks_for(const lengths *n, int64_t block_size) {
    int64_t blocks = 1;
    for (int64_t i = 0; i < n->sequences; i++)
        blocks += iop_max(1, n->q_starts[i + 1] - n->q_starts[i]) * iop_ceil_div(n->kv_lens[i], block_size);
    return blocks;
}

/* Deals out blocks from the last down. What no sequence holds stays poisoned, in the table too. */
static void fill_pages(const request *q, const lengths *n, iop_tensor keys, iop_tensor values) {
    const int64_t block_size = keys.shape[1];
    const iop_tensor table = blank_tensor(q->call, random_index_type(&q->call->rng),
                                          SHAPE(n->sequences, q->small ? 1 : iop_ceil_div(260, block_size) + 1));
    for (int64_t i = 0, block = keys.shape[0]; i < n->sequences; i++) {
        for (int64_t key = 0; key < n->kv_lens[i]; key++) {
            if (key % block_size == 0) set_integer(&table, i * table.strides[0] + key / block_size, --block);
            for (int64_t head = 0; head < keys.shape[2]; head++)
                fill_cache_row(&q->call->rng, &keys, &(iop_tensor){0}, block * block_size + key % block_size, head);
            for (int64_t head = 0; head < values.shape[2]; head++)
                fill_cache_row(&q->call->rng, &values, &(iop_tensor){0}, block * block_size + key % block_size, head);
        }
    }
    *(iop_tensor *)call_field(q->call, "block_table") = table;
    *(iop_tensor *)call_field(q->call, "kv_lens") = index_list(q->call, n->kv_lens, n->sequences);
}

static void set_shards(rng *r, int64_t *count, int64_t *index, int64_t *stride) {
    *count = random_int(r, 2, 3);
    *index = random_int(r, 0, *count - 1);
    *stride = RANDOM_CHOICE(r, 1, 4);
}

static void set_contiguous_keys(const request *q, const lengths *n, int64_t heads, int64_t value_size) {
    iop_attention_args *a = &q->call->args.attention;
    int64_t starts[MAX_BATCH + 1] = {random_int(&q->call->rng, 0, 2)};
    for (int64_t i = 0; i < n->sequences; i++)
        starts[i + 1] = starts[i] + n->kv_lens[i];
    const int64_t rows = iop_max(1, starts[n->sequences] + random_int(&q->call->rng, 0, 1));
    a->kv_starts = index_list(q->call, starts, n->sequences + 1);
    a->k = gapped(q, q->call->dtype, SHAPE(rows, heads, a->q.shape[2]), true);
    a->v = gapped(q, q->call->dtype, SHAPE(rows, heads, value_size), true);
}

static void make_attention(const request *q) {
    enum { PAGED, CONTIGUOUS, DECODE, SMALL_BLOCKS, SHARDED, FORMS };
    iop_attention_args *a = &q->call->args.attention;
    rng *r = &q->call->rng;
    const bool ascend = q->stub->ascend;
    const uint64_t form = q->form % (ascend ? FORMS : SHARDED);
    if (form == CONTIGUOUS && !ascend) q->call->dtype = IOP_BF16;
    const lengths n = draw_lengths(q, form == DECODE);
    const int64_t size = ascend && !q->small ? RANDOM_CHOICE(r, 16, 128, 192, form == CONTIGUOUS ? 256 : 512) : 128;
    const int64_t value_size = form == CONTIGUOUS && size == 192 ? 128 : size;
    const int64_t key_heads = q->small ? 1 : random_int(r, 1, 2), heads = key_heads * random_int(r, 1, 3);
    a->q = gapped(q, q->call->dtype, SHAPE(n.tokens, heads, size), true);
    set_lengths(q, &n);
    if (form == CONTIGUOUS) {
        set_contiguous_keys(q, &n, key_heads, value_size);
    } else {
        const int64_t block_size = form == SMALL_BLOCKS ? RANDOM_CHOICE(r, 16, 48) : 128;
        a->k_cache = blank_cache(q, blocks_for(&n, block_size), block_size, key_heads, size);
        a->v_cache = blank_cache(q, blocks_for(&n, block_size), block_size, key_heads, size);
        fill_pages(q, &n, a->k_cache, a->v_cache);
    }
    if (form == SHARDED) set_shards(r, &a->shard_count, &a->shard_index, &a->shard_stride);
    a->causal = q->small || !one_in(r, 4);
    a->scale = one_in(r, 2) ? 0 : 0.05;
    a->out_dtype = one_in(r, 4) ? IOP_F32 : q->call->dtype;
    a->out = gapped(q, a->out_dtype, SHAPE(n.tokens, heads, value_size), false);
    if (ascend && !one_in(r, 3)) a->lse = gapped(q, IOP_F32, SHAPE(n.tokens, heads), false);
}

static void make_mla_attention(const request *q) {
    iop_mla_attention_args *a = &q->call->args.mla_attention;
    rng *r = &q->call->rng;
    const lengths n = draw_lengths(q, one_in(r, 2));
    const int64_t heads = q->small ? 1 : RANDOM_CHOICE(r, 1, 2, 4), block_size = q->form % 3 == 0 ? 16 : 128;
    a->cache_layout = q->form % 3 == 2 ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    a->q_latent = gapped(q, q->call->dtype, SHAPE(n.tokens, heads, LATENT), true);
    a->q_rope = gapped(q, q->call->dtype, SHAPE(n.tokens, heads, ROTARY), true);
    a->latent_cache = latent_cache(q, blocks_for(&n, block_size), block_size, LATENT, a->cache_layout);
    a->rope_cache = latent_cache(q, blocks_for(&n, block_size), block_size, ROTARY, a->cache_layout);
    set_lengths(q, &n);
    fill_pages(q, &n, cache_by_heads(a->latent_cache, a->cache_layout), cache_by_heads(a->rope_cache, a->cache_layout));
    if (q->form % 2) set_shards(r, &a->shard_count, &a->shard_index, &a->shard_stride);
    a->causal = !one_in(r, 4);
    a->scale = 0.05;
    a->out = gapped(q, q->call->dtype, shape_of(&a->q_latent), false);
    a->lse = gapped(q, IOP_F32, SHAPE(n.tokens, heads), false);
}

static void make_mla_preprocess(const request *q) {
    static const weight_form forms[] = {WEIGHTS_PACKED, WEIGHTS_STORED, WEIGHTS_BORROWED};
    test_call *call = q->call;
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    const bool other = q->form % 2; /* than DeepSeek's */
    const int64_t tokens = q->small ? 1 : 2, heads = q->small ? 1 : 2, hidden = other ? 7680 : 7168;
    call->dtype = IOP_BF16;
    call->weights = forms[q->form % 3];
    a->x = gapped(q, IOP_BF16, SHAPE(tokens, hidden), true);
    a->w_down = bell_tensor(call, IOP_BF16, SHAPE(QUERY_RANK + LATENT + ROTARY, hidden), 0.012);
    a->w_up = bell_tensor(call, IOP_BF16, SHAPE(heads * (PLAIN + ROTARY), QUERY_RANK), 0.025);
    *(other ? &a->w_uk_t : &a->w_uk) =
        bell_tensor(call, IOP_BF16, other ? SHAPE(heads, LATENT, PLAIN) : SHAPE(heads, PLAIN, LATENT), 0.09);
    a->q_norm = uniform_tensor(call, IOP_BF16, SHAPE(QUERY_RANK), 0.5, 1.5);
    a->kv_norm = uniform_tensor(call, IOP_F32, SHAPE(LATENT), 0.5, 1.5);
    if (other) {
        a->cos = uniform_tensor(call, IOP_F32, SHAPE(tokens, ROTARY), -1, 1);
        a->sin = uniform_tensor(call, IOP_F32, SHAPE(tokens, ROTARY), -1, 1);
        a->latent = gapped(q, IOP_BF16, SHAPE(tokens, LATENT), false);
        a->k_rope = gapped(q, IOP_BF16, SHAPE(tokens, ROTARY), false);
    } else {
        a->positions = index_list(call, (int64_t[]){5, -1}, tokens);
        a->cos_sin_table = uniform_tensor(call, IOP_F32, SHAPE(8, ROTARY), -1, 1);
    }
    a->style = other ? IOP_ROPE_HALF : IOP_ROPE_INTERLEAVED;
    a->kv_first = other;
    a->cache_layout = other ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    a->latent_cache = latent_cache(q, 2, 16, LATENT, a->cache_layout);
    a->rope_cache = latent_cache(q, 2, 16, ROTARY, a->cache_layout);
    a->slots = index_list(call, (int64_t[]){19, other ? 2 : -1}, tokens);
    a->q_latent = gapped(q, IOP_BF16, SHAPE(tokens, heads, LATENT), false);
    a->q_rope = gapped(q, IOP_BF16, SHAPE(tokens, heads, ROTARY), false);
    a->eps = 1e-6;
}

static bool fits(const test_call *call, bool small) {
    size_t bytes = 0;
    for (int i = 0; i < call->buffer_count; i++)
        bytes += call->buffers[i].size;
    return !small || bytes < 4096;
}

/* For operators with so few limits that the library's own random calls often meet them. */
static void draw_supported(test_call *call, const stub *s, uint64_t seed, bool small) {
    enum { TRIES = 4000 };
    for (uint64_t attempt = 0; attempt < TRIES; attempt++) {
        random_call(call, s->op, seed * TRIES + attempt, 0);
        test_call marked = *call;
        FOR_EACH_ARG(index, call->op) {
            iop_tensor *tensor = call_tensor_at(&marked, index);
            if (tensor) *tensor = iop_tensor_on_device(s->ctx, *tensor);
        }
        iop_op_info info = {.struct_size = sizeof info};
        if (fits(call, small) && iop_operator_query(s->ctx, call->op, &marked.args, NULL, &info) == IOP_OK &&
            *info.kernel)
            return;
        call_free(call);
    }
    EXPECT(false, "%s supports none of %d random calls of %s", s->backend, TRIES, s->op);
}

void vendor_call(test_call *call, const stub *s, uint64_t seed, bool small) {
    static const struct {
        const char *op;
        void (*make)(const request *q);
    } makers[] = {{"kv_write", make_kv_write},
                  {"attention", make_attention},
                  {"mla_attention", make_mla_attention},
                  {"mla_preprocess", make_mla_preprocess}};
    for (size_t i = 0; i < IOP_COUNT(makers); i++) {
        if (strcmp(makers[i].op, s->op) != 0) continue;
        call_init(call, s->op, seed);
        call->dense = true;
        call->dtype = (int32_t)RANDOM_CHOICE(&call->rng, IOP_F16, IOP_BF16);
        makers[i].make(&(request){call, s, seed - 1, small});
        call->tolerance = dtype_tolerance(call->dtype);
        return;
    }
    draw_supported(call, s, seed, small);
}
