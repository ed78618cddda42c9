/* Every cpu operator, on every instruction set, against reference. */
#include "support/execute.h"
#include "support/random_calls.h"
#include "support/suite.h"

static void compare_seeds(const test_env *env, uint64_t rounds, unsigned traits) {
    /* These only move or convert values, so there is one right answer. */
    const bool exact =
        strcmp(env->op, "cache_copy") == 0 || (strcmp(env->op, "kv_write") == 0 && !(traits & CALL_WITH_NAN));
    FOR_EACH_SEED(seed, rounds) {
        test_call call;
        random_call(&call, env->op, seed, traits);
        EXPECT_OK(compare_with_reference(&call, env->reference, env->ctx, exact ? MATCH_BITS : MATCH_TOLERANCE));
        const char *kernel = iop_last_kernel();
        /* On amx, what tiles cannot help runs the AVX-512 kernels. */
        const bool of_level = strstr(kernel, env->isa) || (strcmp(env->isa, "amx") == 0 && strstr(kernel, "avx512"));
        EXPECT(strstr(kernel, env->op) == kernel && of_level, "%s on %s ran the kernel \"%s\"", env->op, env->isa,
               kernel);
        call_free(&call);
    }
}

static void matches_reference(const test_env *env) {
    const bool slow_in_reference = strncmp(env->op, "mla_", 4) == 0 || strcmp(env->op, "moe_experts") == 0;
    compare_seeds(env, strcmp(env->op, "attention") == 0 ? 500 : slow_in_reference ? 120 : 250, 0);
}

static void matches_reference_when_large(const test_env *env) {
    compare_seeds(env, strcmp(env->op, "attention") == 0 ? 30 : 8, CALL_LARGE);
}

static void nan_stays_with_its_token(const test_env *env) {
    compare_seeds(env, strcmp(env->op, "attention") == 0 ? 150 : 40, CALL_WITH_NAN);
}

static void quantized_weights_match_reference(const test_env *env) {
    compare_seeds(env, 120, CALL_QUANTIZED);
    compare_seeds(env, 4, CALL_QUANTIZED | CALL_LARGE);
    compare_seeds(env, 20, CALL_QUANTIZED | CALL_WITH_NAN);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(matches_reference, ON_CPU_LEVELS, all_operators);
    ADD_TEST_FOR_EACH(matches_reference_when_large, ON_CPU_LEVELS, all_operators);
    ADD_TEST_FOR_EACH(nan_stays_with_its_token, ON_CPU_LEVELS, all_operators);
    ADD_TEST_FOR_EACH(quantized_weights_match_reference, ON_CPU_LEVELS, quantized_operators);
    return suite_run(argc, argv);
}
