/* MLA's fused operators against the plain operators that they stand for. */
#include "support/literals.h"

enum { TOKENS = 7, HIDDEN = 24, Q_RANK = 12, HEADS = 3, PLAIN = 10, ROTARY = 64, LATENT = 32, SLOTS = 8 };

static void expect_same_rows(iop_tensor got, iop_tensor want) {
    for (int64_t row = 0; row < iop_row_count(&want); row++)
        for (int64_t i = 0; i < iop_row_length(&want); i++)
            EXPECT_NEAR(iop_float_at(&got, iop_row_offset(&got, row) + i),
                        iop_float_at(&want, iop_row_offset(&want, row) + i), 2e-5);
}

static iop_tensor linear(const test_env *env, test_call *memory, iop_tensor x, iop_tensor weight) {
    shape out = shape_of(&x);
    out.sizes[out.rank - 1] = weight.shape[weight.rank - 2];
    const iop_linear_args a = {
        .struct_size = sizeof a, .x = x, .weight = weight, .out = blank_tensor(memory, IOP_F32, out)};
    EXPECT_OK(iop_linear(env->ctx, &a, NULL));
    return a.out;
}

static void normalize(const test_env *env, iop_tensor x, iop_tensor weight) {
    const iop_rms_norm_args a = {.struct_size = sizeof a, .x = x, .weight = weight, .out = x, .eps = 1e-6};
    EXPECT_OK(iop_rms_norm(env->ctx, &a, NULL));
}

static iop_tensor transposed(test_call *memory, iop_tensor w_uk) {
    const iop_tensor copy = blank_tensor(memory, IOP_F32, SHAPE(HEADS, LATENT, PLAIN));
    for (int64_t row = 0; row < HEADS * LATENT; row++) {
        const iop_tensor head = iop_tensor_select(w_uk, 0, row / LATENT);
        for (int64_t n = 0; n < PLAIN; n++)
            iop_set_float(&copy, iop_row_offset(&copy, row) + n,
                          iop_float_at(&head, n * head.strides[0] + row % LATENT));
    }
    return copy;
}

static void expect_separate_steps(const test_env *env, test_call *memory) {
    const iop_mla_preprocess_args *a = &memory->args.mla_preprocess;
    const iop_tensor down = linear(env, memory, a->x, a->w_down);
    const iop_tensor compressed = iop_tensor_slice(down, 1, 0, Q_RANK),
                     latent = iop_tensor_slice(down, 1, Q_RANK, LATENT);
    normalize(env, compressed, a->q_norm);
    normalize(env, latent, a->kv_norm);
    const iop_tensor q = iop_tensor_split(linear(env, memory, compressed, a->w_up), 1, HEADS);
    const iop_rope_args rope = {.struct_size = sizeof rope,
                                .q = iop_tensor_slice(q, 2, PLAIN, ROTARY),
                                .k = iop_tensor_split(iop_tensor_slice(down, 1, Q_RANK + LATENT, ROTARY), 1, 1),
                                .positions = a->positions,
                                .cos_sin_table = a->cos_sin_table,
                                .style = a->style};
    EXPECT_OK(iop_rope(env->ctx, &rope, NULL));
    const iop_kv_write_args write = {.struct_size = sizeof write,
                                     .k = iop_tensor_split(latent, 1, 1),
                                     .v = rope.k,
                                     .slots = a->slots,
                                     .k_cache = integer_tensor(memory, IOP_F32, SHAPE(2, SLOTS / 2, 1, LATENT), 9, 9),
                                     .v_cache = integer_tensor(memory, IOP_F32, SHAPE(2, SLOTS / 2, 1, ROTARY), 9, 9)};
    EXPECT_OK(iop_kv_write(env->ctx, &write, NULL));

    expect_same_rows(a->q_latent, linear(env, memory, iop_tensor_slice(q, 2, 0, PLAIN), transposed(memory, a->w_uk)));
    expect_same_rows(a->q_rope, rope.q);
    expect_same_rows(a->latent_cache, write.k_cache);
    expect_same_rows(a->rope_cache, write.v_cache);
}

/* Two tokens decode and five are a prefill, one of them padding. */
static void preprocess_equals_its_steps(const test_env *env) {
    FOR_EACH_SEED(seed, 4) {
        test_call call;
        call_init(&call, "mla_preprocess", seed);
        iop_mla_preprocess_args *a = &call.args.mla_preprocess;
        a->x = bell_tensor(&call, IOP_F32, SHAPE(TOKENS, HIDDEN), 1);
        a->w_down = bell_tensor(&call, IOP_F32, SHAPE(Q_RANK + LATENT + ROTARY, HIDDEN), 0.2);
        a->w_up = bell_tensor(&call, IOP_F32, SHAPE(HEADS * (PLAIN + ROTARY), Q_RANK), 0.3);
        a->w_uk = bell_tensor(&call, IOP_F32, SHAPE(HEADS, PLAIN, LATENT), 0.3);
        a->q_norm = uniform_tensor(&call, IOP_F32, SHAPE(Q_RANK), 0.5, 1.5);
        a->kv_norm = uniform_tensor(&call, IOP_F32, SHAPE(LATENT), 0.5, 1.5);
        a->cos_sin_table = uniform_tensor(&call, IOP_F32, SHAPE(20, ROTARY), -1, 1);
        a->positions = INDICES(19, 11, 0, 1, 2, 3, 4);
        a->slots = INDICES(7, 5, 0, 1, 2, 3, -1);
        a->latent_cache = integer_tensor(&call, IOP_F32, SHAPE(2, SLOTS / 2, LATENT), 9, 9);
        a->rope_cache = integer_tensor(&call, IOP_F32, SHAPE(2, SLOTS / 2, ROTARY), 9, 9);
        a->q_latent = blank_tensor(&call, IOP_F32, SHAPE(TOKENS, HEADS, LATENT));
        a->q_rope = blank_tensor(&call, IOP_F32, SHAPE(TOKENS, HEADS, ROTARY));
        a->style = (int32_t)(seed % 2);
        a->eps = 1e-6;
        iop_mla_preprocess_args fused = *a;
        if (seed / 2 % 2) {
            fused.w_uk_t = transposed(&call, a->w_uk);
            fused.w_uk = (iop_tensor){0};
        }
        EXPECT_OK(iop_mla_preprocess(env->ctx, &fused, NULL));
        expect_separate_steps(env, &call);
        call_free(&call);
    }
}

enum { SEQUENCES = 3, BLOCK = 5, BLOCKS = 120, LONGEST = BLOCK * BLOCKS };

/* The positions that a shard holds, packed. Its other rows are NaN. */
static iop_tensor shard_cache(test_call *memory, const iop_tensor *whole, const iop_mla_attention_args *a) {
    const iop_tensor cache = blank_tensor(memory, IOP_F32, shape_of(whole));
    for (int64_t b = 0; b < SEQUENCES; b++) {
        for (int64_t j = 0, held = 0; j < iop_index_at(&a->kv_lens, b); j++) {
            if (j / a->shard_stride % a->shard_count != a->shard_index) continue;
            memcpy(iop_at(&cache, iop_slot_offset(&cache, b * LONGEST + held++)),
                   iop_at(whole, iop_slot_offset(whole, b * LONGEST + j)), (size_t)whole->shape[2] * sizeof(float));
        }
    }
    return cache;
}

static void attend(const test_env *env, iop_mla_attention_args a, iop_tensor cache, iop_tensor out, iop_tensor lse) {
    const int64_t latent = a.q_latent.shape[2];
    a.latent_cache = iop_tensor_slice(cache, 2, 0, latent);
    a.rope_cache = iop_tensor_slice(cache, 2, latent, cache.shape[2] - latent);
    a.out = out;
    a.lse = lse;
    EXPECT_OK(iop_mla_attention(env->ctx, &a, NULL));
}

static void expect_merged_shards(const test_env *env, test_call *memory, iop_mla_attention_args a, iop_tensor cache,
                                 const iop_attention_args *whole) {
    const int64_t tokens = a.q_latent.shape[0], latent = a.q_latent.shape[2];
    const iop_merge_attention_args merge = {
        .struct_size = sizeof merge,
        .outs = blank_tensor(memory, IOP_F32, SHAPE(a.shard_count, tokens, HEADS, latent)),
        .lses = blank_tensor(memory, IOP_F32, SHAPE(a.shard_count, tokens, HEADS)),
        .out = blank_tensor(memory, IOP_F32, shape_of(&whole->out)),
        .lse = blank_tensor(memory, IOP_F32, shape_of(&whole->lse))};
    for (; a.shard_index < a.shard_count; a.shard_index++)
        attend(env, a, shard_cache(memory, &cache, &a), iop_tensor_select(merge.outs, 0, a.shard_index),
               iop_tensor_select(merge.lses, 0, a.shard_index));
    EXPECT_OK(iop_merge_attention(env->ctx, &merge, NULL));
    expect_same_rows(merge.out, whole->out);
    expect_same_rows(merge.lse, whole->lse);
}

/* Each sequence has several new tokens. The first is so short that most shards hold none of it. */
static void compare_merged_shards(const test_env *env, test_call *memory, int64_t shards, int64_t stride) {
    rng *r = &memory->rng;
    const bool wide = one_in(r, 12);
    const int64_t latent = wide ? 512 : 32, rotary = wide ? 64 : 8;
    int32_t q_starts[SEQUENCES + 1] = {0}, kv_lens[SEQUENCES], table[SEQUENCES * BLOCKS];
    for (int b = 0; b < SEQUENCES; b++) {
        kv_lens[b] = (int32_t)(b ? random_int(r, 6, LONGEST) : random_int(r, 1, 3));
        q_starts[b + 1] = q_starts[b] + (int32_t)(b ? random_int(r, 2, 6) : random_int(r, 1, kv_lens[b]));
    }
    for (int i = 0; i < SEQUENCES * BLOCKS; i++)
        table[i] = i;
    const int64_t tokens = q_starts[SEQUENCES];
    const iop_tensor cache = bell_tensor(memory, IOP_F32, SHAPE(SEQUENCES * BLOCKS, BLOCK, latent + rotary), 1);
    const iop_tensor keys = iop_tensor_split(cache, 2, 1);
    const iop_attention_args whole = {.struct_size = sizeof whole,
                                      .q = bell_tensor(memory, IOP_F32, SHAPE(tokens, HEADS, latent + rotary), 0.5),
                                      .q_starts = VIEW(q_starts, IOP_I32, SEQUENCES + 1),
                                      .k_cache = keys,
                                      .v_cache = iop_tensor_slice(keys, 3, 0, latent),
                                      .block_table = VIEW(table, IOP_I32, SEQUENCES, BLOCKS),
                                      .kv_lens = VIEW(kv_lens, IOP_I32, SEQUENCES),
                                      .out = blank_tensor(memory, IOP_F32, SHAPE(tokens, HEADS, latent)),
                                      .lse = blank_tensor(memory, IOP_F32, SHAPE(tokens, HEADS)),
                                      .scale = 0.135234,
                                      .causal = 1};
    EXPECT_OK(iop_attention(env->reference, &whole, NULL));
    const iop_mla_attention_args a = {.struct_size = sizeof a,
                                      .q_latent = iop_tensor_slice(whole.q, 2, 0, latent),
                                      .q_rope = iop_tensor_slice(whole.q, 2, latent, rotary),
                                      .q_starts = whole.q_starts,
                                      .block_table = whole.block_table,
                                      .kv_lens = whole.kv_lens,
                                      .shard_count = shards,
                                      .shard_stride = stride,
                                      .scale = whole.scale,
                                      .causal = 1};
    expect_merged_shards(env, memory, a, cache, &whole);
}

static void merged_shards_equal_plain_attention(const test_env *env) {
    static const int64_t strides[] = {1, 2, 3, BLOCK, 16, 300};
    FOR_EACH_SEED(seed, 8 * IOP_COUNT(strides)) {
        test_call memory;
        call_init(&memory, "mla_attention", seed);
        compare_merged_shards(env, &memory, (int64_t)(seed % 8 + 1), strides[seed / 8 % IOP_COUNT(strides)]);
        call_free(&memory);
    }
}

static iop_tensor copy_of(test_call *memory, iop_tensor from) {
    const iop_tensor to = blank_tensor(memory, from.dtype, shape_of(&from));
    for (int64_t row = 0; row < iop_row_count(&from); row++)
        memcpy(iop_at(&to, iop_row_offset(&to, row)), iop_at(&from, iop_row_offset(&from, row)),
               (size_t)(iop_row_length(&from) * iop_element_bytes(from.dtype)));
    return to;
}

/* A joined cache is read in place where its sizes allow it, and separate ones are copied first. */
static void compare_joined_and_separate(const test_env *env, test_call *memory) {
    rng *r = &memory->rng;
    const int64_t latent = 16 * random_int(r, 1, 6), rotary = 16 * random_int(r, 1, 2),
                  block = 16 * random_int(r, 1, 3);
    const int64_t heads = random_int(r, 1, 20), tokens = random_int(r, 1, 4), blocks = random_int(r, 1, 12);
    const int32_t dtype = (int32_t)random_int(r, IOP_F32, IOP_BF16);
    int32_t table[12];
    for (int32_t i = 0; i < blocks; i++)
        table[i] = (int32_t)random_int(r, 0, blocks - 1);
    const iop_tensor cache = bell_tensor(memory, dtype, SHAPE(blocks, block, latent + rotary), 1);
    iop_mla_attention_args a = {.struct_size = sizeof a,
                                .q_latent = bell_tensor(memory, dtype, SHAPE(tokens, heads, latent), 1),
                                .q_rope = bell_tensor(memory, dtype, SHAPE(tokens, heads, rotary), 1),
                                .q_starts = INDICES(0, (int32_t)tokens),
                                .block_table = VIEW(table, IOP_I32, 1, blocks),
                                .kv_lens = INDICES((int32_t)random_int(r, tokens, blocks * block)),
                                .scale = 0.1,
                                .causal = 1,
                                .out_dtype = IOP_F32};
    const iop_tensor joined = blank_tensor(memory, IOP_F32, shape_of(&a.q_latent));
    attend(env, a, cache, joined, (iop_tensor){0});
    a.latent_cache = copy_of(memory, iop_tensor_slice(cache, 2, 0, latent));
    a.rope_cache = copy_of(memory, iop_tensor_slice(cache, 2, latent, rotary));
    a.out = blank_tensor(memory, IOP_F32, shape_of(&a.q_latent));
    EXPECT_OK(iop_mla_attention(env->ctx, &a, NULL));
    for (int64_t row = 0; row < tokens * heads; row++) {
        for (int64_t i = 0; i < latent; i++)
            EXPECT_NEAR(iop_float_at(&joined, iop_row_offset(&joined, row) + i),
                        iop_float_at(&a.out, iop_row_offset(&a.out, row) + i), 0);
    }
}

static void joined_cache_gives_the_same_results(const test_env *env) {
    FOR_EACH_SEED(seed, 60) {
        test_call memory;
        call_init(&memory, "mla_attention", seed);
        compare_joined_and_separate(env, &memory);
        call_free(&memory);
    }
}

/* The table names the same few blocks again and again. With a query of 0, the result is their mean. */
static void deepseeks_longest_context_runs(const test_env *env) {
    enum { KEYS = 163840, SIZE = 16, DISTINCT = 8, WIDTH = 512 + 64 };
    static float cache[DISTINCT][SIZE * WIDTH], q[2 * WIDTH], out[2 * 512];
    static int32_t table[KEYS / SIZE];
    float lse[2];
    for (int block = 0; block < DISTINCT; block++)
        fill_floats(cache[block], SIZE * WIDTH, (float)block);
    for (int i = 0; i < KEYS / SIZE; i++)
        table[i] = i * DISTINCT / (KEYS / SIZE);
    const iop_mla_attention_args a = {.struct_size = sizeof a,
                                      .q_latent = F32(q, 1, 2, 512),
                                      .q_rope = F32(q, 1, 2, 64),
                                      .q_starts = INDICES(0, 1),
                                      .block_table = VIEW(table, IOP_I32, 1, KEYS / SIZE),
                                      .kv_lens = INDICES(KEYS),
                                      .scale = 0.135234,
                                      .causal = 1};
    attend(env, a, F32(cache, DISTINCT, SIZE, WIDTH), F32(out, 1, 2, 512), F32(lse, 1, 2));
    for (int i = 0; i < 2 * 512; i++) {
        EXPECT_NEAR(out[i], 3.5, 1e-4);
        EXPECT_NEAR(lse[i / 512], log(KEYS), 1e-5);
    }
}

/* The last two rows of w_down reach k_rope unchanged, since the table does not turn. */
static void expect_exact_products(const test_env *env, iop_mla_preprocess_args a, float first, float second) {
    float latent_cache = NAN, k_rope[2] = {NAN, NAN}, q[3] = {0};
    a.struct_size = sizeof a;
    a.w_down = a.w_up = ROWS(3, LIST(int8_t, IOP_I8, 1, 1, 127, -128, 1, 100));
    a.w_down_scale = a.w_up_scale = ROWS(3, FLOATS(1, 1, 0.5f));
    a.format = IOP_FORMAT_INT8;
    a.kv_norm = FLOATS(1);
    a.eps = 1e-6;
    a.positions = a.slots = INDICES(0);
    a.cos_sin_table = ROWS(1, FLOATS(1, 0));
    a.latent_cache = F32(&latent_cache, 1, 1, 1);
    a.rope_cache = F32(k_rope, 1, 1, 2);
    a.q = F32(q, 1, 1, 3);
    EXPECT_OK(iop_mla_preprocess(env->ctx, &a, NULL));
    EXPECT_NEAR(k_rope[0], first, 0);
    EXPECT_NEAR(k_rope[1], second, 0);
}

static void quant_modes_are_exact(const test_env *env) {
    iop_mla_preprocess_args a = {.x = ROWS(1, FLOATS(254, 5)), .quant_mode = IOP_QUANT_PER_TOKEN};
    expect_exact_products(env, a, (127 * 127 - 2 * 128) * 2, 127 + 2 * 100); /* the codes are 127 and 2 */
    a.x = ROWS(1, FLOATS(0, 0));
    expect_exact_products(env, a, 0, 0);

    a = (iop_mla_preprocess_args){.x = ROWS(1, FLOATS(-1000, 5)),
                                  .quant_mode = IOP_QUANT_PER_TENSOR,
                                  .x_scale = FLOATS(2),
                                  .q_scale = FLOATS(1),
                                  .x_offset = LIST(int8_t, IOP_I8, 1),
                                  .w_down_bias = INDICES(0, 10, 20)};
    expect_exact_products(env, a, -128 * 127 - 4 * 128 + 10, (-128 + 4 * 100 + 20) * 0.5f); /* -128 and 4 */
}

int main(int argc, char **argv) {
    ADD_TEST(preprocess_equals_its_steps, ON_HOSTS);
    ADD_TEST(merged_shards_equal_plain_attention, ON_HOSTS);
    ADD_TEST(joined_cache_gives_the_same_results, ON_CPU_LEVELS);
    ADD_TEST(quant_modes_are_exact, ON_HOSTS);
    ADD_TEST(deepseeks_longest_context_runs, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
