#include "generators.h"

static const struct {
    const char *op;
    generator_fn *generate;
    const char *main_input;
} generators[] = {
    {"rms_norm", generate_rms_norm, "x"},
    {"gated_activation", generate_gated_activation, "gate"},
    {"scale_add", generate_scale_add, "a"},
    {"rope", generate_rope, "q"},
    {"kv_write", generate_kv_write, "k"},
    {"norm_rope_cache", generate_norm_rope_cache, "qkv"},
    {"cache_gather", generate_cache_gather, "cache"},
    {"cache_copy", generate_cache_copy, "cache"},
    {"attention", generate_attention, "q"},
    {"mla_attention", generate_mla_attention, "q_rope"},
    {"merge_attention", generate_merge_attention, "outs"},
    {"linear", generate_linear, "x"},
    {"gather_rows", generate_gather_rows, "table"},
    {"moe_route", generate_moe_route, "logits"},
    {"moe_experts", generate_moe_experts, "x"},
    {"mla_preprocess", generate_mla_preprocess, "x"},
};

static void spoil_one_row(rng *r, const iop_tensor *tensor) {
    if (!tensor->data || tensor->dtype == IOP_U8) return;
    const int64_t start = iop_row_offset(tensor, random_int(r, 0, iop_row_count(tensor) - 1));
    for (int64_t i = 0; i < iop_row_length(tensor); i++)
        iop_set_float(tensor, start + i, NAN);
}

void random_call(test_call *call, const char *op, uint64_t seed, unsigned traits) {
    call_init(call, op, seed);
    for (size_t i = 0; i < IOP_COUNT(generators); i++) {
        if (strcmp(generators[i].op, op) != 0) continue;
        generators[i].generate(call, traits);
        if (traits & CALL_WITH_NAN) spoil_one_row(&call->rng, call_field(call, generators[i].main_input));
        return;
    }
    EXPECT(false, "%s has no generator", op);
}

int64_t random_row_count(rng *r, unsigned traits, int64_t width) {
    if (traits & CALL_LARGE) return iop_min(iop_ceil_div(random_int(r, 300000, 500000), width), 20000) + 2;
    return random_size(r, iop_min(70, 40000 / width + 2));
}

int64_t random_head_size(rng *r) {
    if (one_in(r, 2)) return random_size(r, 512);
    return RANDOM_CHOICE(r, 1, 2, 8, 16, 32, 64, 64, 80, 96, 112, 128, 128, 160, 192, 256, 512);
}

int32_t random_out_dtype(test_call *call, int32_t *out_dtype) {
    *out_dtype = one_in(&call->rng, 3) ? random_float_type(&call->rng) : 0;
    return *out_dtype ? *out_dtype : call->dtype;
}
