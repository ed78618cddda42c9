/* Sizes on which other libraries have gone wrong, each for certain rather than by a seed's chance. */
#include "support/execute.h"
#include "support/suite.h"
#include "support/weights.h"

static void check_and_free(const test_env *env, test_call *call) {
    EXPECT_OK(compare_with_reference(call, env->reference, env->ctx, MATCH_TOLERANCE));
    call_free(call);
}

static void heads_of_any_size(const test_env *env) {
    static const int64_t sizes[] = {32, 80, 112, 160, 512};
    for (size_t i = 0; i < 2 * IOP_COUNT(sizes); i++) {
        const int64_t size = sizes[i / 2], queries = i % 2 ? 40 : 1;
        test_call call;
        call_init(&call, "attention", i + 1);
        iop_attention_args *a = &call.args.attention;
        a->q = bell_tensor(&call, call.dtype, SHAPE(queries, 4, size), 1);
        a->k_cache = bell_tensor(&call, call.dtype, SHAPE(5, 16, 2, size), 1);
        a->v_cache = bell_tensor(&call, call.dtype, SHAPE(5, 16, 2, size), 1);
        a->block_table = integer_tensor(&call, IOP_I32, SHAPE(1, 5), 0, 4);
        a->kv_lens = index_list(&call, (int64_t[]){67}, 1);
        a->q_starts = index_list(&call, (int64_t[]){0, queries}, 2);
        a->out = blank_tensor(&call, call.dtype, shape_of(&a->q));
        a->causal = 1;
        check_and_free(env, &call);
    }
}

static void small_and_large_latents(const test_env *env) {
    FOR_EACH_SEED(seed, 4) {
        const int64_t latent = seed % 2 ? 32 : 512, rotary = latent == 32 ? 8 : 64;
        test_call call;
        call_init(&call, "mla_attention", seed);
        iop_mla_attention_args *a = &call.args.mla_attention;
        a->q_latent = bell_tensor(&call, call.dtype, SHAPE(2, 16, latent), 1);
        a->q_rope = bell_tensor(&call, call.dtype, SHAPE(2, 16, rotary), 1);
        a->latent_cache = bell_tensor(&call, call.dtype, SHAPE(3, 16, latent), 1);
        a->rope_cache = bell_tensor(&call, call.dtype, SHAPE(3, 16, rotary), 1);
        a->block_table = integer_tensor(&call, IOP_I32, SHAPE(1, 3), 0, 2);
        a->kv_lens = index_list(&call, (int64_t[]){35}, 1);
        a->q_starts = index_list(&call, (int64_t[]){0, 2}, 2);
        a->out = blank_tensor(&call, call.dtype, shape_of(&a->q_latent));
        a->scale = 1 / sqrt((double)(latent + rotary));
        a->causal = 1;
        check_and_free(env, &call);
    }
}

static void experts_of_inner_size_176(const test_env *env) {
    FOR_EACH_SEED(seed, 6) {
        const int64_t tokens = seed % 2 ? 1 : 30;
        test_call call;
        call_init(&call, "moe_experts", seed);
        iop_moe_experts_args *a = &call.args.moe_experts;
        set_random_format(&call, seed > 2);
        set_random_weight(&call, "gate_up", SHAPE(3, 2 * 176, 64));
        set_random_weight(&call, "down", SHAPE(3, 64, 176));
        a->x = bell_tensor(&call, call.dtype, SHAPE(tokens, 64), 1);
        a->expert_ids = integer_tensor(&call, IOP_I32, SHAPE(tokens, 2), 0, 2);
        a->expert_weights = uniform_tensor(&call, IOP_F32, SHAPE(tokens, 2), 0, 1);
        a->out = blank_tensor(&call, call.dtype, SHAPE(tokens, 64));
        check_and_free(env, &call);
    }
}

static void every_size_of_group(const test_env *env) {
    enum { DEPTH = 512 };
    uint64_t seed = 0;
    for (int32_t format = IOP_FORMAT_INT8; format <= IOP_FORMAT_INT4; format++) {
        for (int64_t group = 32; group <= DEPTH; group *= 2) {
            for (int64_t columns = 64; columns <= 192; columns += 128) {
                test_call call;
                call_init(&call, "linear", ++seed);
                iop_linear_args *a = &call.args.linear;
                *a = (iop_linear_args){.struct_size = sizeof *a, .scale_block = {1, group}, .format = format};
                call.weights = (weight_form)(seed % 3);
                set_random_weight(&call, "weight", SHAPE(columns, DEPTH));
                a->x = bell_tensor(&call, call.dtype, SHAPE(RANDOM_CHOICE(&call.rng, 1, 17), DEPTH), 1);
                a->out = blank_tensor(&call, call.dtype, SHAPE(a->x.shape[0], columns));
                check_and_free(env, &call);
            }
        }
    }
}

int main(int argc, char **argv) {
    ADD_TEST(heads_of_any_size, ON_CPU_LEVELS);
    ADD_TEST(small_and_large_latents, ON_CPU_LEVELS);
    ADD_TEST(experts_of_inner_size_176, ON_CPU_LEVELS);
    ADD_TEST(every_size_of_group, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
