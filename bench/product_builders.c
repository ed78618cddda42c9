/* The calls of the operators that read weight matrices, and of routing. */
#include <math.h>

#include "builders.h"

#define USUAL_GROUP 128
#define MXFP4_GROUP 32

static int64_t block_rows(const workload *w) {
    return w->format == IOP_FORMAT_FP8 ? or_default(w->group_rows, USUAL_GROUP) : w->format != IOP_FORMAT_DENSE;
}

static int64_t block_columns(const workload *w) {
    if (w->format == IOP_FORMAT_DENSE) return 0;
    if (w->format == IOP_FORMAT_MXFP4) return MXFP4_GROUP;
    return or_default(w->group_size, w->format == IOP_FORMAT_INT8 ? INT32_MAX : USUAL_GROUP);
}

#define FORMAT_OF(w)                                                                                                   \
    .format = (w)->format, .scale_block = {block_rows(w), block_columns(w)}, .activations = (w)->activations

/* Within a factor of 2 above `typical`, in the type that checkpoints of the format use. */
static iop_tensor random_scales(const workload *w, arena *memory, iop_tensor like, double typical) {
    const uint32_t exponent = (uint32_t)(127 + ilogb(typical));
    if (w->format == IOP_FORMAT_MXFP4) return random_bit_patterns(memory, like, exponent, 2);
    like.dtype = w->format == IOP_FORMAT_INT4 ? IOP_BF16 : IOP_F32;
    const int mantissa_bits = like.dtype == IOP_BF16 ? 7 : 23;
    return random_bit_patterns(memory, like, exponent << mantissa_bits, 1U << mantissa_bits);
}

/* `values` has the logical shape. Quantised weights keep their inputs' size. */
static iop_weight_part random_weight(const workload *w, arena *memory, iop_tensor values) {
    static const double code_sizes[] = {
        [IOP_FORMAT_INT8] = 74, [IOP_FORMAT_FP8] = 1, [IOP_FORMAT_INT4] = 5, [IOP_FORMAT_MXFP4] = 3};
    values.dtype = dtype_of(w);
    const iop_quantize_args format = {.struct_size = sizeof format,
                                      .values = values,
                                      .scale_block = {block_rows(w), block_columns(w)},
                                      .format = w->format};
    iop_weight_part part = {.struct_size = sizeof part};
    if (!succeeded(memory->why, iop_quantize_describe(&format, &part))) return part;
    part.weight = random_tensor(memory, part.weight);
    if (w->format == IOP_FORMAT_DENSE) return part;
    if (w->zeros) {
        part.zero = part.scale;
        part.zero.dtype = IOP_U8;
        part.zero = random_bit_patterns(memory, part.zero, 0, 16);
    }
    const double columns = (double)values.shape[values.rank - 1];
    part.scale = random_scales(w, memory, part.scale, 1 / (code_sizes[w->format] * sqrt(columns)));
    return part;
}

static iop_weight_part random_matrix(const workload *w, arena *memory, int64_t rows, int64_t columns) {
    return random_weight(w, memory, iop_tensor_2d(NULL, IOP_F32, rows, columns));
}

call build_linear(const workload *w, arena *memory) {
    const iop_weight_part part = random_matrix(w, memory, w->n, w->k);
    const iop_linear_args args = {.x = random_rows(w, memory, w->tokens, w->k),
                                  .weight = part.weight,
                                  .weight_scale = part.scale,
                                  .weight_zero = part.zero,
                                  .out = random_rows(w, memory, w->tokens, w->n),
                                  FORMAT_OF(w)};
    return make_call(memory, "linear", &args);
}

call build_moe_route(const workload *w, arena *memory) {
    iop_moe_route_args args = {.logits = random_tensor(memory, iop_tensor_2d(NULL, IOP_F32, w->tokens, w->experts)),
                               .expert_ids = arena_tensor(memory, iop_tensor_2d(NULL, IOP_I32, w->tokens, w->top_k)),
                               .expert_weights =
                                   arena_tensor(memory, iop_tensor_2d(NULL, IOP_F32, w->tokens, w->top_k)),
                               .top_k = w->top_k,
                               .renormalize = 1};
    if (w->groups) {
        const uint32_t one_64th = (127U - 6) << 23; /* a larger bias would choose the same experts for every token */
        args.selection_bias = random_bit_patterns(memory, iop_tensor_1d(NULL, IOP_F32, w->experts), one_64th, 1U << 23);
        args.groups = w->groups;
        args.top_groups = or_default(w->top_groups, w->groups / 2);
        args.score = IOP_SCORE_SIGMOID;
        args.group_score = w->experts >= 2 * w->groups ? IOP_GROUP_TOP2_SUM : IOP_GROUP_MAX;
        args.scale = 2.5;
    }
    return make_call(memory, "moe_route", &args);
}

/* Each token's experts are distinct. Every copy of a workload gets the same ones, and so has the same cost. */
static iop_tensor random_routing(const workload *w, arena *memory) {
    uint64_t state = 1;
    int32_t *ids = arena_host(memory, (size_t)(w->tokens * w->top_k), sizeof *ids);
    int32_t *deck = arena_host(memory, (size_t)w->experts, sizeof *deck);
    if (!ids || !deck) return (iop_tensor){0};
    for (int32_t e = 0; e < w->experts; e++)
        deck[e] = e;
    for (int64_t i = 0; i < w->tokens * w->top_k; i++) {
        const int64_t k = i % w->top_k;
        const int64_t drawn = w->same_experts && i >= w->top_k ? k : k + next_random(&state) % (w->experts - k);
        ids[i] = deck[drawn];
        deck[drawn] = deck[k];
        deck[k] = ids[i];
    }
    return arena_upload(memory, iop_tensor_2d(ids, IOP_I32, w->tokens, w->top_k));
}

call build_moe_experts(const workload *w, arena *memory) {
    const iop_weight_part gate_up = random_weight(w, memory, iop_tensor_3d(NULL, IOP_F32, w->experts, 2 * w->n, w->k));
    const iop_weight_part down = random_weight(w, memory, iop_tensor_3d(NULL, IOP_F32, w->experts, w->k, w->n));
    const iop_moe_experts_args args = {.x = random_rows(w, memory, w->tokens, w->k),
                                       .expert_ids = random_routing(w, memory),
                                       .expert_weights =
                                           random_tensor(memory, iop_tensor_2d(NULL, IOP_F32, w->tokens, w->top_k)),
                                       .gate_up = gate_up.weight,
                                       .gate_up_scale = gate_up.scale,
                                       .gate_up_zero = gate_up.zero,
                                       .down = down.weight,
                                       .down_scale = down.scale,
                                       .down_zero = down.zero,
                                       .out = random_rows(w, memory, w->tokens, w->k),
                                       FORMAT_OF(w)};
    return make_call(memory, "moe_experts", &args);
}

call build_mla_preprocess(const workload *w, arena *memory) {
    const int64_t latent = w->head_size;
    const iop_weight_part down = random_matrix(w, memory, w->n + latent + rotary_size(w), w->k);
    const iop_weight_part up =
        random_matrix(w, memory, w->q_heads * (plain_size(w) + rotary_size(w)), or_default(w->n, w->k));
    const iop_tensor cache = random_heads(w, memory, blocks_for(w->tokens), BLOCK_SIZE, latent + rotary_size(w));
    iop_mla_preprocess_args args = {.x = random_rows(w, memory, w->tokens, w->k),
                                    .w_down = down.weight,
                                    .w_down_scale = down.scale,
                                    .w_down_zero = down.zero,
                                    .q_norm = w->n ? random_vector(w, memory, w->n) : (iop_tensor){0},
                                    .w_up = up.weight,
                                    .w_up_scale = up.scale,
                                    .w_up_zero = up.zero,
                                    .kv_norm = random_vector(w, memory, latent),
                                    .positions = consecutive_positions(w, memory),
                                    .cos_sin_table = rotary_table(w, memory, rotary_size(w)),
                                    .slots = shuffled_slots(w, memory),
                                    .latent_cache = iop_tensor_slice(cache, 2, 0, latent),
                                    .rope_cache = iop_tensor_slice(cache, 2, latent, rotary_size(w)),
                                    .q_latent = random_heads(w, memory, w->tokens, w->q_heads, latent),
                                    .q_rope = random_heads(w, memory, w->tokens, w->q_heads, rotary_size(w)),
                                    .eps = EPS,
                                    .style = IOP_ROPE_INTERLEAVED,
                                    .quant_mode = w->quant_mode,
                                    FORMAT_OF(w)};
    if (w->plain_w_uk)
        args.w_uk = random_heads(w, memory, w->q_heads, plain_size(w), latent);
    else
        args.w_uk_t = random_heads(w, memory, w->q_heads, latent, plain_size(w));
    if (w->quant_mode) args.scale_block[0] = args.scale_block[1] = 0; /* the mode implies it */
    return make_call(memory, "mla_preprocess", &args);
}
