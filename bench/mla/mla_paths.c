/* Times MLA's alternatives in turn, on the cpu backend at DeepSeek-V3's sizes in bf16: the fused preprocess against its
 * steps one by one, and absorbed prefill against expanded. Only time is compared; the tests compare the results. */
#include <inferop/inferop.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { HIDDEN = 7168, RANK = 1536, LATENT = 512, ROTARY = 64, PLAIN = 128, VALUE = 128, BLOCK = 16 };
enum { ALL_HEADS = 128, SHARD_HEADS = 16, PREFIX = 4096, MOST_TOKENS = 512, MOST_KEYS = PREFIX + MOST_TOKENS };
enum { ROUNDS = 7, MOST_ALLOCATIONS = 32 };

/* Tensors have room for the most tokens and heads. */
typedef struct layer {
    iop_context *ctx;
    void *allocations[MOST_ALLOCATIONS];
    int allocation_count;
    int32_t counting[MOST_KEYS]; /* serves as positions, slots and block table */
    iop_tensor w_down, w_up, w_uk_t, w_uv, w_expand, q_norm, kv_norm, table, cache;
    iop_tensor x, down, q, q_latent, q_rope, out_latent, out, rows, expanded;
} layer;

typedef void path_fn(layer *l, int32_t tokens);

static void check(iop_status status) {
    if (status == IOP_OK) return;
    fprintf(stderr, "iop-mla-paths: %s\n", iop_last_error());
    exit(1);
}

/* Values of either sign, from 2^-6 to 2^-5. */
static iop_tensor filled(layer *l, iop_tensor dense) {
    const size_t count = (size_t)(dense.shape[0] * dense.strides[0]);
    check(iop_device_alloc(l->ctx, count * sizeof(uint16_t), &dense.data));
    l->allocations[l->allocation_count++] = dense.data;
    uint32_t state = (uint32_t)l->allocation_count;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        ((uint16_t *)dense.data)[i] = (uint16_t)(0x3c80 | (state >> 16 & 0x807f));
    }
    return dense;
}

static iop_tensor matrix(layer *l, int64_t rows, int64_t columns) {
    return filled(l, iop_tensor_2d(NULL, IOP_BF16, rows, columns));
}

static iop_tensor stack(layer *l, int64_t count, int64_t rows, int64_t columns) {
    return filled(l, iop_tensor_3d(NULL, IOP_BF16, count, rows, columns));
}

static iop_tensor packed(layer *l, iop_tensor weight) {
    const iop_weight_part part = {.struct_size = sizeof part, .weight = weight};
    check(iop_pack(l->ctx, &(iop_pack_args){.struct_size = sizeof(iop_pack_args), .parts = &part, .part_count = 1},
                   NULL, &weight));
    return weight;
}

static void create_layer(layer *l) {
    check(iop_context_create(&(iop_context_options){.struct_size = sizeof(iop_context_options), .backend = "cpu"},
                             &l->ctx));
    for (int32_t i = 0; i < MOST_KEYS; i++)
        l->counting[i] = i;
    l->w_down = packed(l, matrix(l, RANK + LATENT + ROTARY, HIDDEN));
    l->w_up = packed(l, matrix(l, (int64_t)ALL_HEADS * (PLAIN + ROTARY), RANK));
    l->w_uk_t = packed(l, stack(l, ALL_HEADS, LATENT, PLAIN));
    l->w_uv = packed(l, stack(l, SHARD_HEADS, VALUE, LATENT));
    l->w_expand = packed(l, matrix(l, (int64_t)SHARD_HEADS * (PLAIN + VALUE), LATENT));
    l->q_norm = filled(l, iop_tensor_1d(NULL, IOP_BF16, RANK));
    l->kv_norm = iop_tensor_slice(l->q_norm, 0, 0, LATENT);
    l->table = matrix(l, MOST_TOKENS, ROTARY);
    l->cache = stack(l, MOST_KEYS / BLOCK, BLOCK, LATENT + ROTARY);
    l->x = matrix(l, MOST_TOKENS, HIDDEN);
    l->down = matrix(l, MOST_TOKENS, RANK + LATENT + ROTARY);
    l->q = matrix(l, MOST_TOKENS, (int64_t)ALL_HEADS * (PLAIN + ROTARY));
    l->q_latent = stack(l, MOST_TOKENS, ALL_HEADS, LATENT);
    l->q_rope = stack(l, MOST_TOKENS, ALL_HEADS, ROTARY);
    l->out_latent = stack(l, MOST_TOKENS, SHARD_HEADS, LATENT);
    l->out = stack(l, MOST_TOKENS, SHARD_HEADS, VALUE);
    l->rows = matrix(l, MOST_KEYS, LATENT + ROTARY);
    l->expanded = matrix(l, MOST_KEYS, (int64_t)SHARD_HEADS * (PLAIN + VALUE));
}

static void destroy_layer(layer *l) {
    iop_tensor *handles[] = {&l->w_down, &l->w_up, &l->w_uk_t, &l->w_uv, &l->w_expand};
    for (size_t i = 0; i < sizeof handles / sizeof(iop_tensor *); i++)
        iop_weight_release(l->ctx, handles[i]);
    for (int i = 0; i < l->allocation_count; i++)
        iop_device_free(l->ctx, l->allocations[i]);
    iop_context_destroy(l->ctx);
}

static iop_tensor first(iop_tensor tensor, int64_t rows) {
    return iop_tensor_slice(tensor, 0, 0, rows);
}

static iop_tensor columns(iop_tensor tensor, int64_t start, int64_t count) {
    return iop_tensor_slice(tensor, tensor.rank - 1, start, count);
}

static iop_tensor shard(iop_tensor heads, int64_t tokens) {
    return iop_tensor_slice(first(heads, tokens), 1, 0, SHARD_HEADS);
}

static void linear(const layer *l, iop_tensor x, iop_tensor weight, iop_tensor out) {
    check(iop_linear(l->ctx,
                     &(iop_linear_args){.struct_size = sizeof(iop_linear_args), .x = x, .weight = weight, .out = out},
                     NULL));
}

static void normalize(const layer *l, iop_tensor x, iop_tensor weight) {
    const iop_rms_norm_args args = {.struct_size = sizeof args, .x = x, .weight = weight, .out = x, .eps = 1e-6};
    check(iop_rms_norm(l->ctx, &args, NULL));
}

static void fused_preprocess(layer *l, int32_t tokens) {
    const iop_tensor counting = iop_tensor_1d(l->counting, IOP_I32, tokens);
    const iop_mla_preprocess_args args = {
        .struct_size = sizeof args,
        .x = first(l->x, tokens),
        .w_down = l->w_down,
        .q_norm = l->q_norm,
        .w_up = l->w_up,
        .w_uk_t = l->w_uk_t,
        .kv_norm = l->kv_norm,
        .positions = counting,
        .cos_sin_table = l->table,
        .slots = counting,
        .latent_cache = columns(l->cache, 0, LATENT),
        .rope_cache = columns(l->cache, LATENT, ROTARY),
        .q_latent = first(l->q_latent, tokens),
        .q_rope = first(l->q_rope, tokens),
        .eps = 1e-6,
    };
    check(iop_mla_preprocess(l->ctx, &args, NULL));
}

static void separate_steps(layer *l, int32_t tokens) {
    const iop_tensor counting = iop_tensor_1d(l->counting, IOP_I32, tokens), down = first(l->down, tokens);
    const iop_tensor latent = columns(down, RANK, LATENT), q = iop_tensor_split(first(l->q, tokens), 1, ALL_HEADS);
    const iop_tensor k_rope = iop_tensor_split(columns(down, RANK + LATENT, ROTARY), 1, 1),
                     cache = iop_tensor_split(l->cache, 2, 1);
    linear(l, first(l->x, tokens), l->w_down, down);
    normalize(l, columns(down, 0, RANK), l->q_norm);
    normalize(l, latent, l->kv_norm);
    linear(l, columns(down, 0, RANK), l->w_up, first(l->q, tokens));
    linear(l, columns(q, 0, PLAIN), l->w_uk_t, first(l->q_latent, tokens));
    const iop_rope_args rope = {.struct_size = sizeof rope,
                                .q = columns(q, PLAIN, ROTARY),
                                .k = k_rope,
                                .positions = counting,
                                .cos_sin_table = l->table};
    check(iop_rope(l->ctx, &rope, NULL));
    const iop_kv_write_args write = {.struct_size = sizeof write,
                                     .k = iop_tensor_split(latent, 1, 1),
                                     .v = k_rope,
                                     .slots = counting,
                                     .k_cache = columns(cache, 0, LATENT),
                                     .v_cache = columns(cache, LATENT, ROTARY)};
    check(iop_kv_write(l->ctx, &write, NULL));
}

/* The product with w_uk costs as much as the one with w_uv, which stands in for it. */
static void absorbed_prefill(layer *l, int32_t tokens) {
    const int32_t q_starts[] = {0, tokens}, keys = PREFIX + tokens;
    const iop_mla_attention_args args = {
        .struct_size = sizeof args,
        .q_latent = shard(l->q_latent, tokens),
        .q_rope = shard(l->q_rope, tokens),
        .q_starts = iop_tensor_1d(q_starts, IOP_I32, 2),
        .latent_cache = columns(l->cache, 0, LATENT),
        .rope_cache = columns(l->cache, LATENT, ROTARY),
        .block_table = iop_tensor_2d(l->counting, IOP_I32, 1, MOST_KEYS / BLOCK),
        .kv_lens = iop_tensor_1d(&keys, IOP_I32, 1),
        .out = first(l->out_latent, tokens),
        .scale = 0.1,
        .causal = 1,
    };
    linear(l, args.q_latent, l->w_uv, first(l->out, tokens));
    check(iop_mla_attention(l->ctx, &args, NULL));
    linear(l, args.out, l->w_uv, first(l->out, tokens));
}

/* In one chunk. The keys overlap the values, in place of a copy of the rotary part for each head. */
static void expanded_prefill(layer *l, int32_t tokens) {
    const int32_t keys = PREFIX + tokens, q_starts[] = {0, tokens}, kv_starts[] = {0, keys};
    const iop_cache_gather_args gather = {.struct_size = sizeof gather,
                                          .cache = l->cache,
                                          .slots = iop_tensor_1d(l->counting, IOP_I32, keys),
                                          .out = first(l->rows, keys)};
    check(iop_cache_gather(l->ctx, &gather, NULL));
    linear(l, columns(gather.out, 0, LATENT), l->w_expand, first(l->expanded, keys));
    const iop_tensor heads = iop_tensor_split(first(l->expanded, keys), 1, SHARD_HEADS);
    const iop_attention_args args = {
        .struct_size = sizeof args,
        .q = shard(iop_tensor_split(l->q, 1, ALL_HEADS), tokens),
        .q_starts = iop_tensor_1d(q_starts, IOP_I32, 2),
        .k = columns(heads, 0, PLAIN + ROTARY),
        .v = columns(heads, PLAIN, VALUE),
        .kv_starts = iop_tensor_1d(kv_starts, IOP_I32, 2),
        .out = first(l->out, tokens),
        .causal = 1,
    };
    check(iop_attention(l->ctx, &args, NULL));
}

static double seconds_of(path_fn *path, layer *l, int32_t tokens) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    path(l, tokens);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9;
}

static int compare_ratios(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* `tokens` ends with 0. */
static void compare(layer *l, const char *title, path_fn *numerator, path_fn *denominator, const int32_t *tokens) {
    printf("%s\n", title);
    for (; *tokens; tokens++) {
        double ratios[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            ratios[round] = seconds_of(numerator, l, *tokens);
            ratios[round] /= seconds_of(denominator, l, *tokens);
        }
        qsort(ratios, ROUNDS, sizeof *ratios, compare_ratios);
        printf("%6d tokens  %.2f\n", *tokens, ratios[ROUNDS / 2]);
    }
}

int main(void) {
    static layer l;
    create_layer(&l);
    compare(&l, "time of the separate steps over that of mla_preprocess, 128 heads", separate_steps, fused_preprocess,
            (const int32_t[]){1, 2, 4, 8, 32, 128, MOST_TOKENS, 0});
    compare(&l, "time of absorbed prefill over that of expanded, 16 heads, after 4096 cached tokens", absorbed_prefill,
            expanded_prefill, (const int32_t[]){64, 128, 160, 256, 0});
    destroy_layer(&l);
    return 0;
}
