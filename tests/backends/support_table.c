/* Prints what the named backends' queries say of calls at real models' sizes, as the table in docs/backends.md. */
#include <stdio.h>

#include "support/call.h"

enum { TOKENS = 8, HEADS = 32, KV_HEADS = 8, HEAD = 128, HIDDEN = 7168, BLOCKS = 64, BLOCK = 128, EXPERTS = 256 };
enum { TOP_K = 8, INNER = 2048, RANK = 1536, LATENT = 512, ROTARY = 64, POSITIONS = 4096 };

static iop_context *ctx;
static bool head_major; /* a device takes its caches in one order only */

#define SIZES(...) (int32_t) IOP_COUNT(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define ON_HOST(dtype, ...) iop_tensor_nd(NULL, dtype, SIZES(__VA_ARGS__), NULL)
#define OF(dtype, ...) iop_tensor_on_device(ctx, ON_HOST(dtype, __VA_ARGS__))
#define KV_CACHE(dtype)                                                                                                \
    (head_major ? iop_tensor_transpose(OF(dtype, BLOCKS, KV_HEADS, BLOCK, HEAD), 1, 2)                                 \
                : OF(dtype, BLOCKS, BLOCK, KV_HEADS, HEAD))

/* Outputs are left for the library to describe. */
#define CALL(name, op, ...)                                                                                            \
    static const char *name(int32_t t, any_args *args) {                                                               \
        args->op = (iop_##op##_args){.struct_size = sizeof args->op, __VA_ARGS__};                                     \
        return #op;                                                                                                    \
    }

#define PAGED                                                                                                          \
    .block_table = OF(IOP_I32, TOKENS, BLOCKS / TOKENS), .kv_lens = OF(IOP_I32, TOKENS),                               \
    .q_starts = OF(IOP_I32, TOKENS + 1), .causal = 1
#define ROTATED(size) .positions = OF(IOP_I64, TOKENS), .cos_sin_table = OF(t, POSITIONS, size)
#define LATENT_CACHES .latent_cache = OF(t, BLOCKS, BLOCK, LATENT), .rope_cache = OF(t, BLOCKS, BLOCK, ROTARY)

CALL(rope, rope, .q = OF(t, TOKENS, HEADS, HEAD), .k = OF(t, TOKENS, KV_HEADS, HEAD), ROTATED(HEAD))
CALL(kv_write, kv_write, .k = OF(t, TOKENS, KV_HEADS, HEAD), .v = OF(t, TOKENS, KV_HEADS, HEAD),
     .slots = OF(IOP_I32, TOKENS), .k_cache = KV_CACHE(t), .v_cache = KV_CACHE(t))
CALL(norm_rope_cache, norm_rope_cache, .qkv = OF(t, TOKENS, (HEADS + 2 * KV_HEADS) * HEAD), ROTATED(HEAD),
     .slots = OF(IOP_I32, TOKENS), .k_cache = KV_CACHE(t), .v_cache = KV_CACHE(t), .q_heads = HEADS)
CALL(cache_gather, cache_gather, .cache = KV_CACHE(t), .slots = OF(IOP_I32, TOKENS))
CALL(cache_copy, cache_copy, .cache = KV_CACHE(t), .src_slots = OF(IOP_I32, TOKENS), .dst_slots = OF(IOP_I32, TOKENS))
CALL(prefill, attention, .q = OF(t, 512, HEADS, HEAD), .q_starts = OF(IOP_I32, 2), .k = OF(t, 512, KV_HEADS, HEAD),
     .v = OF(t, 512, KV_HEADS, HEAD), .kv_starts = OF(IOP_I32, 2), .causal = 1)
CALL(paged, attention, .q = OF(t, TOKENS, HEADS, HEAD), .k_cache = KV_CACHE(t), .v_cache = KV_CACHE(t), PAGED)
CALL(paged_8_bit, attention, .q = OF(t, TOKENS, HEADS, HEAD), .k_cache = KV_CACHE(IOP_I8), .v_cache = KV_CACHE(IOP_I8),
     PAGED)
CALL(merge, merge_attention, .outs = OF(t, 2, TOKENS, HEADS, HEAD), .lses = OF(IOP_F32, 2, TOKENS, HEADS))
CALL(linear, linear, .x = OF(t, TOKENS, HIDDEN), .weight = OF(t, INNER, HIDDEN))
CALL(linear_int8, linear, .x = OF(t, TOKENS, HIDDEN), .weight = OF(IOP_I8, INNER, HIDDEN),
     .weight_scale = OF(IOP_F32, INNER, 1), .scale_block = {1, HIDDEN}, .format = IOP_FORMAT_INT8,
     .activations = IOP_ACTIVATIONS_INT8)
CALL(linear_int4, linear, .x = OF(t, TOKENS, HIDDEN), .weight = OF(IOP_U8, INNER, HIDDEN / 2),
     .weight_scale = OF(IOP_F16, INNER, HIDDEN / 128), .scale_block = {1, 128}, .format = IOP_FORMAT_INT4)
CALL(gather_rows, gather_rows, .table = OF(t, INNER, HIDDEN), .ids = OF(IOP_I32, TOKENS))
CALL(rms_norm, rms_norm, .x = OF(t, TOKENS, HIDDEN), .weight = OF(t, HIDDEN), .eps = 1e-6)
CALL(activation, gated_activation, .gate = OF(t, TOKENS, INNER), .up = OF(t, TOKENS, INNER))
CALL(scale_add, scale_add, .a = OF(t, TOKENS, HIDDEN), .b = OF(t, TOKENS, HIDDEN))
CALL(route, moe_route, .logits = OF(t, TOKENS, EXPERTS), .selection_bias = OF(t, EXPERTS), .top_k = TOP_K, .groups = 8,
     .top_groups = 4, .score = IOP_SCORE_SIGMOID, .group_score = IOP_GROUP_TOP2_SUM, .renormalize = 1)
CALL(experts, moe_experts, .x = OF(t, TOKENS, HIDDEN), .expert_ids = OF(IOP_I32, TOKENS, TOP_K),
     .expert_weights = OF(IOP_F32, TOKENS, TOP_K), .gate_up = OF(t, EXPERTS, 2 * INNER, HIDDEN),
     .down = OF(t, EXPERTS, HIDDEN, INNER))
CALL(mla_preprocess, mla_preprocess, .x = OF(t, TOKENS, HIDDEN), .w_down = OF(t, RANK + LATENT + ROTARY, HIDDEN),
     .q_norm = OF(t, RANK), .w_up = OF(t, HEADS *(HEAD + ROTARY), RANK), .w_uk = OF(t, HEADS, HEAD, LATENT),
     .kv_norm = OF(t, LATENT), ROTATED(ROTARY), .slots = OF(IOP_I64, TOKENS), LATENT_CACHES, .eps = 1e-6)
CALL(mla_attention, mla_attention, .q_latent = OF(t, TOKENS, HEADS, LATENT), .q_rope = OF(t, TOKENS, HEADS, ROTARY),
     LATENT_CACHES, PAGED, .scale = 0.1)

typedef struct row {
    const char *(*describe)(int32_t dtype, any_args *args);
    const char *remark;
} row;

static const row rows[] = {
    {rope, ""},        {kv_write, ""},         {norm_rope_cache, ""},   {cache_gather, ""},
    {cache_copy, ""},  {prefill, ", prefill"}, {paged, ", paged"},      {paged_8_bit, ", int8 cache"},
    {merge, ""},       {linear, ""},           {linear_int8, ", int8"}, {linear_int4, ", int4"},
    {gather_rows, ""}, {rms_norm, ""},         {activation, ""},        {scale_add, ""},
    {route, ""},       {experts, ""},          {mla_preprocess, ""},    {mla_attention, ""}};

static iop_status query(const iop_operator *op, any_args *args, iop_op_info *info) {
    static const char *const unwanted[] = {"lse", "q_compressed", "latent", "k_rope"};
    EXPECT_OK(iop_operator_describe_outputs(ctx, op, args));
    for (size_t i = 0; i < IOP_COUNT(unwanted); i++) {
        const iop_arg *arg = iop_operator_arg_find(op, unwanted[i]);
        if (arg) *(iop_tensor *)((char *)args + arg->offset) = (iop_tensor){0};
    }
    return iop_operator_query(ctx, op, args, NULL, info);
}

static void print_cell(const row *r) {
    int own = 0, deferred = 0;
    for (int32_t dtype = IOP_F32; dtype <= IOP_BF16; dtype++) {
        any_args args;
        iop_op_info info = {.struct_size = sizeof info};
        iop_status status = IOP_ERR_UNSUPPORTED;
        for (int order = 0; order < 2 && status == IOP_ERR_UNSUPPORTED; order++) {
            head_major = order;
            status = query(iop_operator_find(r->describe(dtype, &args)), &args, &info);
        }
        if (status == IOP_ERR_UNSUPPORTED) continue;
        EXPECT_OK(status);
        deferred += info.deferred;
        if (!info.deferred) printf("%s %s", own++ ? "," : "", iop_dtype_name(dtype));
    }
    printf("%s |", !own ? deferred ? " cpu" : " no" : deferred ? "; else cpu" : "");
}

int main(int argc, char **argv) {
    printf("| operator |");
    for (int i = 1; i < argc; i++)
        printf(" `%s` |", argv[i]);
    printf("\n|---|");
    for (int i = 1; i < argc; i++)
        printf("---|");
    for (const row *r = rows; r < rows + IOP_COUNT(rows); r++) {
        any_args args;
        printf("\n| `%s`%s |", r->describe(IOP_F32, &args), r->remark);
        for (int i = 1; i < argc; i++) {
            const iop_context_options options = {.struct_size = sizeof options, .backend = argv[i]};
            EXPECT_OK(iop_context_create(&options, &ctx));
            print_cell(r);
            iop_context_destroy(ctx);
            ctx = NULL;
        }
    }
    puts("");
    return 0;
}
