/* The operators that read a weight. */
#include <stdlib.h>

#include "generators.h"
#include "suite.h"
#include "weights.h"

/* Sometimes lets a call with quantised weights round its activations, which widens its tolerance. */
static void allow_int8_activations(test_call *call, int products) {
    if (*(int32_t *)call_field(call, "format") == IOP_FORMAT_DENSE || !one_in(&call->rng, 4)) return;
    *(int32_t *)call_field(call, "activations") = IOP_ACTIVATIONS_INT8;
    call->tolerance = 0.04 * products;
}

void generate_linear(test_call *call, unsigned traits) {
    iop_linear_args *a = &call->args.linear;
    rng *r = &call->rng;
    const int64_t multiple = set_random_format(call, traits & CALL_QUANTIZED);
    const int64_t heads = one_in(r, 5) ? random_int(r, 1, 4) : 0;
    const int64_t m = one_in(r, 3) ? random_int(r, 1, 8) : random_size(r, one_in(r, 10) ? 2500 : 300);
    const int64_t deepest = m > 300 ? 300 : one_in(r, 10) ? 12000 : 1500;
    const int64_t k =
        iop_round_up(m <= 300 && one_in(r, 6) ? random_int(r, 4095, 4300) : random_size(r, deepest), multiple);
    const int64_t work_per_column = iop_max(heads, 1) * (m + 8) * k;
    const int64_t n = traits & CALL_LARGE ? iop_min(random_int(r, 10000000, 20000000) / work_per_column, 5000) + 70
                                          : random_size(r, iop_min(600, 8000000 / work_per_column + 3));
    a->x = bell_tensor(call, call->dtype, heads ? SHAPE(m, heads, k) : SHAPE(m, k), 1);
    set_random_weight(call, "weight", heads ? SHAPE(heads, n, k) : SHAPE(n, k));
    if (one_in(r, 2)) {
        const shape bias = heads && one_in(r, 2) ? SHAPE(heads, n) : SHAPE(n);
        a->bias = bell_tensor(call, random_float_type(r), bias, 1);
    }
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), heads ? SHAPE(m, heads, n) : SHAPE(m, n));
    allow_int8_activations(call, 1);
}

void generate_gather_rows(test_call *call, unsigned traits) {
    iop_gather_rows_args *a = &call->args.gather_rows;
    rng *r = &call->rng;
    const int64_t multiple = set_random_format(call, traits & CALL_QUANTIZED);
    const int64_t rows = random_size(r, 150), width = iop_round_up(random_size(r, 1500), multiple);
    const int64_t tokens = random_row_count(r, traits, width);
    set_random_weight(call, "table", SHAPE(rows, width));
    a->ids = integer_tensor(call, random_index_type(r), SHAPE(tokens), -1, rows - 1);
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), SHAPE(tokens, width));
    if (one_in(r, 2)) a->scale = iop_given_float(one_in(r, 8) ? 0 : sqrt((double)width));
    call->tolerance = dtype_tolerance(a->out.dtype);
}

/* Logits are multiples of a power of two, so that every backend computes the same ones, ties included. */
static void set_exact_logits(test_call *call, int64_t tokens, int64_t experts) {
    iop_moe_route_args *a = &call->args.moe_route;
    rng *r = &call->rng;
    iop_tensor *input = one_in(r, 2) ? &a->logits : &a->x;
    const int64_t width = input == &a->x ? random_size(r, 200) : experts;
    const float step = input == &a->x ? 0x1p-8f : 0x1p-4f;
    *input = blank_tensor(call, call->dtype, SHAPE(tokens, width));
    for (int64_t i = 0; i < tokens * width; i++)
        iop_set_float(input, iop_row_offset(input, i / width) + i % width, (float)random_int(r, -48, 48) * step);
    if (input == &a->logits) return;
    set_random_format(call, false);
    a->gate_weight = integer_tensor(call, random_float_type(r), SHAPE(experts, width), -1, 1);
    if (one_in(r, 2)) a->gate_bias = integer_tensor(call, random_float_type(r), SHAPE(experts), -1, 1);
}

/* Runs reference on a clone whose bias is moved a little, one way or the opposite. */
static void route_nudged(const test_call *call, iop_context *reference, double direction, test_call *result) {
    call_clone(call, result);
    const iop_tensor *bias = &result->args.moe_route.selection_bias;
    rng r = {1};
    for (int64_t e = 0; e < bias->shape[0]; e++)
        iop_set_float(bias, e, (float)(iop_float_at(bias, e) + direction * random_uniform(&r, -1e-5, 1e-5)));
    EXPECT_OK(iop_moe_route(reference, &result->args.moe_route, NULL));
}

/* Two preferences that differ by less than f32 can tell may come in either order, so such tokens are masked. */
static void mask_near_ties(test_call *call) {
    iop_moe_route_args *a = &call->args.moe_route;
    iop_context *reference = context_like(&(test_env){.backend = "reference"}, (iop_context_options){0});
    test_call up, down;
    route_nudged(call, reference, 1, &up);
    route_nudged(call, reference, -1, &down);
    for (int64_t t = 0; t < a->expert_ids.shape[0]; t++) {
        const int64_t row = t * a->expert_ids.strides[0];
        if (memcmp(iop_at(&up.args.moe_route.expert_ids, row), iop_at(&down.args.moe_route.expert_ids, row),
                   (size_t)a->top_k * sizeof(int32_t)) == 0)
            continue;
        if (!iop_present(&a->token_mask))
            a->token_mask = integer_tensor(call, IOP_U8, SHAPE(a->expert_ids.shape[0]), 1, 1);
        set_integer(&a->token_mask, t, 0);
    }
    call_free(&up);
    call_free(&down);
    iop_context_destroy(reference);
}

void generate_moe_route(test_call *call, unsigned traits) {
    iop_moe_route_args *a = &call->args.moe_route;
    rng *r = &call->rng;
    int64_t experts = one_in(r, 12) ? random_int(r, 1024, 3000) : random_size(r, 400), eligible = experts;
    if (one_in(r, 3)) {
        const int64_t size = random_int(r, 2, 40);
        a->groups = random_int(r, 1, 8);
        a->top_groups = random_int(r, 1, a->groups);
        a->group_score = one_in(r, 2) ? IOP_GROUP_MAX : IOP_GROUP_TOP2_SUM;
        experts = a->groups * size;
        eligible = a->top_groups * size;
    }
    const int64_t tokens = random_row_count(r, traits, 8 * experts);
    set_exact_logits(call, tokens, experts);
    a->top_k = random_int(r, 1, iop_min(eligible, 10));
    a->score = one_in(r, 2) ? IOP_SCORE_SOFTMAX : IOP_SCORE_SIGMOID;
    a->renormalize = one_in(r, 2);
    if (one_in(r, 2)) a->scale = 2.5;
    if (one_in(r, 3)) a->selection_bias = bell_tensor(call, IOP_F32, SHAPE(experts), 0.2);
    if (one_in(r, 3)) a->expert_scale = uniform_tensor(call, random_float_type(r), SHAPE(experts), 0.5, 2);
    if (one_in(r, 3)) a->token_mask = integer_tensor(call, IOP_U8, SHAPE(tokens), 0, 3);
    a->expert_ids = blank_tensor(call, IOP_I32, SHAPE(tokens, a->top_k));
    a->expert_weights = blank_tensor(call, IOP_F32, SHAPE(tokens, a->top_k));
    call->tolerance = dtype_tolerance(IOP_F32);
    if (iop_present(&a->selection_bias)) mask_near_ties(call);
}

void generate_moe_experts(test_call *call, unsigned traits) {
    iop_moe_experts_args *a = &call->args.moe_experts;
    rng *r = &call->rng;
    const int64_t multiple = set_random_format(call, traits & CALL_QUANTIZED);
    /* A backend may round the activated values to bf16. A row of one sum that nearly cancels magnifies that at will. */
    const int64_t narrowest = call->dtype == IOP_BF16 ? 4 : 1;
    const int64_t hidden = iop_round_up(iop_max(narrowest, random_size(r, 200)), multiple),
                  experts = random_int(r, 1, 9);
    const int64_t inner = iop_round_up(random_size(r, 180), multiple), top_k = random_int(r, 1, 4);
    const int64_t tokens = random_row_count(r, traits, hidden * inner * top_k / 8 + 100);
    const int64_t all_experts = one_in(r, 4) ? 2 * experts + 1 : experts;
    a->x = bell_tensor(call, call->dtype, SHAPE(tokens, hidden), 1);
    a->expert_ids = integer_tensor(call, random_index_type(r), SHAPE(tokens, top_k), -1, all_experts - 1);
    a->expert_weights = uniform_tensor(call, one_in(r, 4) ? call->dtype : IOP_F32, SHAPE(tokens, top_k), 0.1, 1);
    if (all_experts > experts) a->expert_map = integer_tensor(call, IOP_I32, SHAPE(all_experts), -1, experts - 1);
    set_random_weight(call, "gate_up", SHAPE(experts, 2 * inner, hidden));
    set_random_weight(call, "down", SHAPE(experts, hidden, inner));
    if (one_in(r, 3)) a->gate_up_bias = bell_tensor(call, random_float_type(r), SHAPE(experts, 2 * inner), 0.5);
    if (one_in(r, 3)) a->down_bias = bell_tensor(call, random_float_type(r), SHAPE(experts, hidden), 0.5);
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), SHAPE(tokens, hidden));
    if (one_in(r, 3)) a->add = bell_tensor(call, a->out.dtype, SHAPE(tokens, hidden), 0.5);
    if (iop_present(&a->add) && one_in(r, 2)) a->out = a->add;
    a->interleaved = one_in(r, 2);
    a->activation = (int32_t)random_int(r, IOP_ACTIVATION_SILU, IOP_ACTIVATION_SWIGLU_CLAMPED);
    a->alpha = a->activation == IOP_ACTIVATION_SWIGLU_CLAMPED ? 1.702 : 0;
    a->limit = a->activation == IOP_ACTIVATION_SWIGLU_CLAMPED ? 1.5 : 0;
    allow_int8_activations(call, 2);
}

static void set_exact_products(test_call *call, int64_t down_rows, int64_t up_rows) {
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    rng *r = &call->rng;
    a->quant_mode = one_in(r, 2) ? IOP_QUANT_PER_TOKEN : IOP_QUANT_PER_TENSOR;
    call->tolerance = 2 * 0.04;
    if (a->quant_mode == IOP_QUANT_PER_TOKEN) return;
    a->x_scale = uniform_tensor(call, random_float_type(r), SHAPE(1), 0.02, 0.04);
    a->q_scale = uniform_tensor(call, random_float_type(r), SHAPE(1), 0.02, 0.04);
    if (one_in(r, 2)) a->x_offset = integer_tensor(call, IOP_I8, SHAPE(1), -20, 20);
    if (one_in(r, 2)) a->q_offset = integer_tensor(call, IOP_I8, SHAPE(1), -20, 20);
    if (one_in(r, 2)) a->w_down_bias = integer_tensor(call, IOP_I32, SHAPE(down_rows), -9000, 9000);
    if (one_in(r, 2)) a->w_up_bias = integer_tensor(call, IOP_I32, SHAPE(up_rows), -9000, 9000);
}

static void set_latent_outputs(test_call *call, int64_t tokens, int64_t plain, int64_t latent, int64_t rotary) {
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    rng *r = &call->rng;
    if (one_in(r, 4)) {
        a->q = blank_tensor(call, call->dtype, SHAPE(tokens, a->q_heads, plain + rotary));
    } else {
        const bool transposed = one_in(r, 3);
        const shape s = transposed ? SHAPE(a->q_heads, latent, plain) : SHAPE(a->q_heads, plain, latent);
        *(transposed ? &a->w_uk_t : &a->w_uk) = bell_tensor(call, random_float_type(r), s, 1 / sqrt((double)plain));
        if (one_in(r, 4)) a->q_latent_scale = uniform_tensor(call, IOP_F32, SHAPE(a->q_heads), 30, 60);
        const int32_t q_type = iop_present(&a->q_latent_scale) ? IOP_I8 : call->dtype;
        a->q_latent = blank_tensor(call, q_type, SHAPE(tokens, a->q_heads, latent));
        a->q_rope = blank_tensor(call, call->dtype, SHAPE(tokens, a->q_heads, rotary));
    }
    if (one_in(r, 2)) a->latent = blank_tensor(call, call->dtype, SHAPE(tokens, latent));
    if (one_in(r, 2)) a->k_rope = blank_tensor(call, call->dtype, SHAPE(tokens, rotary));

    const int64_t block_size = RANDOM_CHOICE(r, 1, 5, 16), blocks = tokens / block_size + 2;
    const int32_t dtype = one_in(r, 2) ? call->dtype : random_cache_type(r);
    a->slots = distinct_slots(call, tokens, blocks * block_size);
    if (is_8_bit(dtype)) a->latent_scale = uniform_tensor(call, IOP_F32, SHAPE(1), 0.02, 0.03);
    if (dtype == call->dtype && a->cache_layout == IOP_CACHE_ROWS && one_in(r, 2)) {
        const iop_tensor both = blank_tensor(call, dtype, SHAPE(blocks, block_size, latent + rotary));
        a->latent_cache = iop_tensor_slice(both, 2, 0, latent);
        a->rope_cache = iop_tensor_slice(both, 2, latent, rotary);
    } else {
        a->latent_cache = blank_latent_cache(call, dtype, blocks, block_size, latent, a->cache_layout);
        a->rope_cache = blank_latent_cache(call, call->dtype, blocks, block_size, rotary, a->cache_layout);
    }
}

void generate_mla_preprocess(test_call *call, unsigned traits) {
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    rng *r = &call->rng;
    const int64_t multiple = set_random_format(call, traits & CALL_QUANTIZED);
    a->cache_layout = one_in(r, 3) ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    const int64_t piece = a->cache_layout == IOP_CACHE_NZ ? 32 : 1;
    const bool exact = a->format == IOP_FORMAT_INT8 && one_in(r, 2);
    if (!exact) allow_int8_activations(call, 2);
    /* A norm of a few values that happen to be small, or a head of one, magnifies 8-bit rounding without bound. */
    const int64_t margin = exact || a->activations ? 8 : 0;
    const int64_t hidden = iop_round_up(random_size(r, 200), multiple), plain = random_size(r, 64) + margin;
    const int64_t q_rank = one_in(r, 4) ? 0 : iop_round_up(random_size(r, 100) + 3 + margin, multiple);
    const int64_t latent = iop_round_up(random_size(r, 130) + 3 + margin, piece);
    const int64_t rotary = iop_round_up(2 * random_size(r, 32), piece), tokens = random_row_count(r, traits, 2000);
    a->q_heads = random_int(r, 1, 5);
    a->kv_first = one_in(r, 2);
    a->eps = 1e-6;
    if (exact) {
        a->scale_block[0] = 1;
        a->scale_block[1] = iop_max(hidden, q_rank);
        set_exact_products(call, q_rank + latent + rotary, a->q_heads * (plain + rotary));
    }
    a->x = bell_tensor(call, call->dtype, SHAPE(tokens, hidden), 1);
    set_random_weight(call, "w_down", SHAPE(q_rank + latent + rotary, hidden));
    set_random_weight(call, "w_up", SHAPE(a->q_heads * (plain + rotary), q_rank ? q_rank : hidden));
    a->kv_norm = uniform_tensor(call, random_float_type(r), SHAPE(latent), 0.5, 1.5);
    if (q_rank) a->q_norm = uniform_tensor(call, random_float_type(r), SHAPE(q_rank), 0.5, 1.5);
    if (q_rank && one_in(r, 3)) a->q_norm_bias = bell_tensor(call, random_float_type(r), SHAPE(q_rank), 0.3);
    if (q_rank && one_in(r, 2)) a->q_compressed = blank_tensor(call, call->dtype, SHAPE(tokens, q_rank));
    set_random_rotation(call, tokens, rotary);
    if (one_in(r, 3)) {
        a->positions = a->cos_sin_table = (iop_tensor){0};
        a->cos = uniform_tensor(call, call->dtype, SHAPE(tokens, rotary), -1, 1);
        a->sin = uniform_tensor(call, call->dtype, SHAPE(tokens, rotary), -1, 1);
    }
    set_latent_outputs(call, tokens, plain, latent, rotary);
}
