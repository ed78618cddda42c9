/* The calls of the operators that read no weight matrix. */
#include "builders.h"

#include <math.h>

#define FIRST_POSITION 1024

static iop_tensor random_cache(const workload *w, arena *memory, int64_t blocks, int64_t size) {
    const int32_t dtype = (int32_t)or_default(w->cache_dtype, dtype_of(w));
    if (!w->head_major) return random_tensor(memory, iop_tensor_4d(NULL, dtype, blocks, BLOCK_SIZE, w->kv_heads, size));
    const iop_tensor stored = iop_tensor_4d(NULL, dtype, blocks, w->kv_heads, BLOCK_SIZE, size);
    return iop_tensor_transpose(random_tensor(memory, stored), 1, 2);
}

static iop_tensor cache_scale(const workload *w, arena *memory) {
    const float scale = w->cache_dtype == IOP_I8 ? 1.0f / 64 : 0.5f;
    return w->cache_dtype ? arena_upload(memory, iop_tensor_1d(&scale, IOP_F32, 1)) : (iop_tensor){0};
}

iop_tensor consecutive_positions(const workload *w, arena *memory) {
    int32_t *positions = arena_host(memory, (size_t)w->tokens, sizeof *positions);
    for (int32_t t = 0; positions && t < w->tokens; t++)
        positions[t] = FIRST_POSITION + t;
    return arena_upload(memory, iop_tensor_1d(positions, IOP_I32, w->tokens));
}

iop_tensor rotary_table(const workload *w, arena *memory, int64_t size) {
    const iop_rope_config config = {
        .json = "{\"rope_theta\": 500000}", .head_size = size, .max_positions = FIRST_POSITION + w->tokens};
    return arena_rope_table(memory, config).cos_sin_table;
}

iop_tensor shuffled_slots(const workload *w, arena *memory) {
    const int32_t *blocks = random_order(memory, blocks_for(w->tokens));
    int32_t *slots = arena_host(memory, (size_t)w->tokens, sizeof *slots);
    for (int32_t t = 0; slots && t < w->tokens; t++)
        slots[t] = blocks[t / BLOCK_SIZE] * BLOCK_SIZE + t % BLOCK_SIZE;
    return arena_upload(memory, iop_tensor_1d(slots, IOP_I32, w->tokens));
}

call build_rope(const workload *w, arena *memory) {
    const iop_rope_args args = {.q = random_heads(w, memory, w->tokens, w->q_heads, w->head_size),
                                .k = random_heads(w, memory, w->tokens, w->kv_heads, w->head_size),
                                .positions = consecutive_positions(w, memory),
                                .cos_sin_table = rotary_table(w, memory, w->head_size)};
    return make_call(memory, "rope", &args);
}

call build_norm_rope_cache(const workload *w, arena *memory) {
    const iop_norm_rope_cache_args args = {
        .qkv = random_rows(w, memory, w->tokens, (w->q_heads + 2 * w->kv_heads) * w->head_size),
        .q_norm = random_vector(w, memory, w->head_size),
        .k_norm = random_vector(w, memory, w->head_size),
        .positions = consecutive_positions(w, memory),
        .cos_sin_table = rotary_table(w, memory, w->head_size),
        .slots = shuffled_slots(w, memory),
        .k_cache = random_cache(w, memory, blocks_for(w->tokens), w->head_size),
        .v_cache = random_cache(w, memory, blocks_for(w->tokens), w->head_size),
        .q = random_heads(w, memory, w->tokens, w->q_heads, w->head_size),
        .q_heads = w->q_heads,
        .eps = EPS};
    return make_call(memory, "norm_rope_cache", &args);
}

call build_rms_norm(const workload *w, arena *memory) {
    const iop_rms_norm_args args = {.x = random_rows(w, memory, w->tokens, w->n),
                                    .residual = w->residual ? random_rows(w, memory, w->tokens, w->n) : (iop_tensor){0},
                                    .weight = random_vector(w, memory, w->n),
                                    .out = random_rows(w, memory, w->tokens, w->n),
                                    .eps = EPS};
    return make_call(memory, "rms_norm", &args);
}

call build_gated_activation(const workload *w, arena *memory) {
    const iop_tensor gate_up = random_rows(w, memory, w->tokens, 2 * w->n);
    const iop_gated_activation_args args = {.gate = iop_tensor_slice(gate_up, 1, 0, w->n),
                                            .up = iop_tensor_slice(gate_up, 1, w->n, w->n),
                                            .out = random_rows(w, memory, w->tokens, w->n)};
    return make_call(memory, "gated_activation", &args);
}

/* A batch's lengths and its table of shuffled blocks, on the host. */
typedef struct batch {
    iop_tensor q_starts, kv_lens, block_table;
    int64_t tokens, blocks;
} batch;

static batch plan_batch(const workload *w, arena *memory) {
    const int64_t sequences = or_default(w->sequences, 1) + (w->chunk > 0), queries = or_default(w->tokens, 1);
    const int64_t context = or_default(w->context, queries), width = blocks_for(context);
    /* An engine frees the blocks that have left the window. */
    const int64_t first_visible = w->window ? context - or_default(w->chunk, queries) - w->window + 1 : 0;
    const int64_t freed = first_visible > 0 ? first_visible / BLOCK_SIZE : 0;
    const int32_t *order = random_order(memory, sequences * (width - freed));
    int32_t *starts = arena_host(memory, (size_t)sequences + 1, sizeof *starts);
    int32_t *lengths = arena_host(memory, (size_t)sequences, sizeof *lengths);
    int32_t *table = arena_host(memory, (size_t)(sequences * width), sizeof *table);
    if (failed(memory->why)) return (batch){0};
    for (int64_t b = 0; b < sequences; b++) {
        starts[b + 1] = starts[b] + (int32_t)(b == 0 && w->chunk ? w->chunk : queries);
        lengths[b] = (int32_t)context;
        for (int64_t j = 0; j < width; j++)
            table[b * width + j] = j < freed ? -1 : *order++;
    }
    return (batch){.q_starts = iop_tensor_1d(starts, IOP_I32, sequences + 1),
                   .kv_lens = iop_tensor_1d(lengths, IOP_I32, sequences),
                   .block_table = iop_tensor_2d(table, IOP_I32, sequences, width),
                   .tokens = starts[sequences],
                   .blocks = sequences * (width - freed)};
}

call build_attention(const workload *w, arena *memory) {
    const batch plan = plan_batch(w, memory);
    const int64_t value_size = or_default(w->value_size, w->head_size);
    const iop_attention_args args = {.q = random_heads(w, memory, plan.tokens, w->q_heads, w->head_size),
                                     .q_starts = arena_upload(memory, plan.q_starts),
                                     .k_cache = random_cache(w, memory, plan.blocks, w->head_size),
                                     .v_cache = random_cache(w, memory, plan.blocks, value_size),
                                     .block_table = arena_upload(memory, plan.block_table),
                                     .kv_lens = arena_upload(memory, plan.kv_lens),
                                     .k_scale = cache_scale(w, memory),
                                     .v_scale = cache_scale(w, memory),
                                     .host_q_starts = plan.q_starts,
                                     .host_kv_lens = plan.kv_lens,
                                     .out = random_heads(w, memory, plan.tokens, w->q_heads, value_size),
                                     .sliding_window = w->window,
                                     .causal = 1};
    return make_call(memory, "attention", &args);
}

call build_mla_attention(const workload *w, arena *memory) {
    const batch plan = plan_batch(w, memory);
    const iop_tensor cache = random_heads(w, memory, plan.blocks, BLOCK_SIZE, w->head_size + rotary_size(w));
    const iop_mla_attention_args args = {.q_latent = random_heads(w, memory, plan.tokens, w->q_heads, w->head_size),
                                         .q_rope = random_heads(w, memory, plan.tokens, w->q_heads, rotary_size(w)),
                                         .q_starts = arena_upload(memory, plan.q_starts),
                                         .latent_cache = iop_tensor_slice(cache, 2, 0, w->head_size),
                                         .rope_cache = iop_tensor_slice(cache, 2, w->head_size, rotary_size(w)),
                                         .block_table = arena_upload(memory, plan.block_table),
                                         .kv_lens = arena_upload(memory, plan.kv_lens),
                                         .host_q_starts = plan.q_starts,
                                         .host_kv_lens = plan.kv_lens,
                                         .out = random_heads(w, memory, plan.tokens, w->q_heads, w->head_size),
                                         .scale = 1 / sqrt((double)(plain_size(w) + rotary_size(w))),
                                         .causal = 1};
    return make_call(memory, "mla_attention", &args);
}
