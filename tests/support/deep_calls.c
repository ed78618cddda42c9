#include "deep_calls.h"

#include "generators.h"
#include "weights.h"

enum { FORMATS = IOP_FORMAT_MXFP4 + 1, SHALLOW = 32 };

const char *const deep_operators[] = {"linear", "moe_route", "moe_experts", "mla_preprocess", NULL};

static void set_kind(test_call *call, uint64_t seed) {
    const int32_t format = call_field(call, "format") ? (int32_t)(seed % FORMATS) : IOP_FORMAT_DENSE;
    call->weights = seed % 2 ? WEIGHTS_PACKED : WEIGHTS_STORED;
    if (format == IOP_FORMAT_DENSE) return;
    int64_t *block = call_field(call, "scale_block");
    block[0] = format == IOP_FORMAT_FP8 ? 128 : 1;
    block[1] = format == IOP_FORMAT_MXFP4 ? 32 : RANDOM_CHOICE(&call->rng, 32, 128, 128, 100000);
    *(int32_t *)call_field(call, "format") = format;
    if (seed % 4 >= 2) *(int32_t *)call_field(call, "activations") = IOP_ACTIVATIONS_INT8;
}

static int64_t random_depth(rng *r, int64_t least, int64_t most) {
    return iop_round_up(random_int(r, least, most), RANDOM_CHOICE(r, 32, 128));
}

/* f32 results, since rounding to 16 bits hides most differences. */
static void deep_linear(test_call *call) {
    iop_linear_args *a = &call->args.linear;
    const int64_t rows = random_int(&call->rng, 70, 130), n = 48, k = random_depth(&call->rng, 1100, 2300);
    a->x = bell_tensor(call, call->dtype, SHAPE(rows, k), 1);
    set_random_weight(call, "weight", SHAPE(n, k));
    a->out_dtype = IOP_F32;
    a->out = blank_tensor(call, IOP_F32, SHAPE(rows, n));
}

static void deep_route(test_call *call) {
    iop_moe_route_args *a = &call->args.moe_route;
    const int64_t tokens = random_int(&call->rng, 40, 80), experts = 32, hidden = random_depth(&call->rng, 1100, 2300);
    a->x = bell_tensor(call, call->dtype, SHAPE(tokens, hidden), 1);
    a->gate_weight = bell_tensor(call, call->dtype, SHAPE(experts, hidden), 1 / sqrt((double)hidden));
    a->top_k = 4;
    a->score = one_in(&call->rng, 2) ? IOP_SCORE_SOFTMAX : IOP_SCORE_SIGMOID;
    a->expert_ids = blank_tensor(call, IOP_I32, SHAPE(tokens, a->top_k));
    a->expert_weights = blank_tensor(call, IOP_F32, SHAPE(tokens, a->top_k));
}

static void deep_experts(test_call *call) {
    iop_moe_experts_args *a = &call->args.moe_experts;
    const int64_t tokens = 40, experts = 2, top_k = 2, depth = random_depth(&call->rng, 1030, 1200);
    const int64_t hidden = one_in(&call->rng, 2) ? depth : SHALLOW, inner = depth + SHALLOW - hidden;
    a->x = bell_tensor(call, call->dtype, SHAPE(tokens, hidden), 1);
    a->expert_ids = integer_tensor(call, IOP_I32, SHAPE(tokens, top_k), 0, experts - 1);
    a->expert_weights = uniform_tensor(call, IOP_F32, SHAPE(tokens, top_k), 0.1, 1);
    set_random_weight(call, "gate_up", SHAPE(experts, 2 * inner, hidden));
    set_random_weight(call, "down", SHAPE(experts, hidden, inner));
    a->out_dtype = IOP_F32;
    a->out = blank_tensor(call, IOP_F32, SHAPE(tokens, hidden));
}

static void deep_preprocess(test_call *call) {
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    const int64_t tokens = 40, plain = 16, latent = 32, rotary = 16, depth = random_depth(&call->rng, 1030, 1600);
    const int64_t hidden = one_in(&call->rng, 2) ? depth : SHALLOW, rank = depth + SHALLOW - hidden;
    a->q_heads = 2;
    a->eps = 1e-6;
    a->kv_first = one_in(&call->rng, 2);
    a->x = bell_tensor(call, call->dtype, SHAPE(tokens, hidden), 1);
    set_random_weight(call, "w_down", SHAPE(rank + latent + rotary, hidden));
    set_random_weight(call, "w_up", SHAPE(a->q_heads * (plain + rotary), rank));
    a->w_uk_t = bell_tensor(call, call->dtype, SHAPE(a->q_heads, latent, plain), 0.25);
    a->q_norm = uniform_tensor(call, call->dtype, SHAPE(rank), 0.5, 1.5);
    a->kv_norm = uniform_tensor(call, call->dtype, SHAPE(latent), 0.5, 1.5);
    set_random_rotation(call, tokens, rotary);
    a->q_latent = blank_tensor(call, call->dtype, SHAPE(tokens, a->q_heads, latent));
    a->q_rope = blank_tensor(call, call->dtype, SHAPE(tokens, a->q_heads, rotary));
    a->slots = distinct_slots(call, tokens, tokens);
    a->latent_cache = blank_tensor(call, IOP_F32, SHAPE(tokens, 1, latent));
    a->rope_cache = blank_tensor(call, call->dtype, SHAPE(tokens, 1, rotary));
}

void deep_call(test_call *call, const char *op, uint64_t seed) {
    call_init(call, op, seed);
    set_kind(call, seed);
    if (strcmp(op, "linear") == 0)
        deep_linear(call);
    else if (strcmp(op, "moe_route") == 0)
        deep_route(call);
    else if (strcmp(op, "moe_experts") == 0)
        deep_experts(call);
    else
        deep_preprocess(call);
}
