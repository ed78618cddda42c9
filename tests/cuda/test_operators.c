/* Random calls of every operator against reference, and the sizes and forms that those seldom reach. */
#include "gpu_suite.h"
#include "support/axes.h"
#include "support/generators.h"

static void compare_random_calls(const char *op, unsigned traits, uint64_t rounds) {
    int failures = 0;
    FOR_EACH_SEED(seed, rounds) {
        test_call call;
        random_call(&call, op, seed, traits);
        failures += !gpu_agrees(&call, seed);
        call_free(&call);
    }
    assert_int_equal(failures, 0);
}

static void small(void **state) {
    compare_random_calls(*state, CALL_QUANTIZED, 60);
}

static void with_nan(void **state) {
    compare_random_calls(*state, CALL_WITH_NAN, 20);
}

static void large(void **state) {
    compare_random_calls(*state, CALL_LARGE, 4);
}

static size_t workspace_of(test_call call) {
    FOR_EACH_ARG(index, call.op) {
        iop_tensor *tensor = call_tensor_at(&call, index);
        if (tensor && !(iop_operator_arg_at(call.op, index)->flags & IOP_ARG_ON_HOST))
            *tensor = iop_tensor_on_device(gpu, *tensor);
    }
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(gpu, call.op, &call.args, NULL, &info));
    assert_true(info.capturable);
    return info.workspace_size;
}

static void workspace_grows_with_tokens(void **state) {
    FOR_EACH_SEED(seed, 3) {
        test_call call;
        random_call(&call, *state, seed, CALL_LARGE);
        size_t previous = 0;
        for (int64_t tokens = 1; tokens <= dimension_size(&call, "T"); tokens += 1 + tokens / 16) {
            const size_t size = workspace_of(slice_dimension(&call, "T", 0, tokens));
            assert_true(size >= previous);
            previous = size;
        }
        call_free(&call);
    }
}

static void start_dense_call(test_call *call, const char *op, uint64_t seed) {
    call_init(call, op, seed);
    call->dense = true;
    call->dtype = seed % 2 ? IOP_BF16 : IOP_F16;
    call->tolerance = dtype_tolerance(call->dtype);
}

static void finish_call(test_call *call, uint64_t seed, const char *kernel) {
    const bool agreed = gpu_agrees(call, seed);
    call_free(call);
    assert_true(agreed);
    assert_string_equal(iop_last_kernel(), kernel);
}

static void aligned_rope(void **state) {
    (void)state;
    FOR_EACH_SEED(seed, 12) {
        test_call call;
        start_dense_call(&call, "rope", seed);
        iop_rope_args *a = &call.args.rope;
        const int64_t tokens = random_size(&call.rng, 200), size = RANDOM_CHOICE(&call.rng, 64, 80, 128);
        a->q = bell_tensor(&call, call.dtype, SHAPE(tokens, random_int(&call.rng, 1, 9), size), 1);
        if (seed % 3) a->k = bell_tensor(&call, call.dtype, SHAPE(tokens, random_int(&call.rng, 1, 3), size), 1);
        a->positions = integer_tensor(&call, random_index_type(&call.rng), SHAPE(tokens), -2, 49);
        const int64_t rotary_size = 16 * random_int(&call.rng, 1, size / 16);
        a->cos_sin_table = uniform_tensor(&call, random_float_type(&call.rng), SHAPE(50, rotary_size), -1, 1);
        a->style = (int32_t)random_int(&call.rng, IOP_ROPE_HALF, IOP_ROPE_INTERLEAVED);
        finish_call(&call, seed, "cuda_rope_aligned");
    }
}

/* Random calls, densely laid out, of which those that suit the kernel are kept. */
static void aligned_norm_rope_cache(void **state) {
    (void)state;
    FOR_EACH_SEED(seed, 30) {
        test_call call;
        for (uint64_t draw = seed * 1000;; draw++) {
            start_dense_call(&call, "norm_rope_cache", draw);
            generate_norm_rope_cache(&call, 0);
            const iop_norm_rope_cache_args *a = &call.args.norm_rope_cache;
            const bool rotates = iop_present(&a->positions) || seed % 8 == 0;
            if (rotates && a->positions.rank < 2 && (a->q.shape[2] | a->cos_sin_table.shape[1]) % 16 == 0) break;
            call_free(&call);
        }
        finish_call(&call, seed, "cuda_norm_rope_cache_aligned");
    }
}

/* In turn the weight, x and the sums are more than the 2^23 floats that the workspace holds of each. */
static void linear_in_chunks(void **state) {
    static const int64_t sizes[][3] = {{2, 2100, 4099}, {2100, 3, 4099}, {2900, 2901, 2}};
    (void)state;
    for (size_t i = 0; i < IOP_COUNT(sizes); i++) {
        test_call call;
        start_dense_call(&call, "linear", 1);
        iop_linear_args *a = &call.args.linear;
        const int64_t rows = sizes[i][0], columns = sizes[i][1], depth = sizes[i][2];
        a->x = bell_tensor(&call, IOP_BF16, SHAPE(rows, depth), 1);
        a->weight = bell_tensor(&call, IOP_F16, SHAPE(columns, depth), 1 / sqrt((double)depth));
        a->bias = bell_tensor(&call, IOP_F32, SHAPE(columns), 1);
        a->out = blank_tensor(&call, IOP_BF16, SHAPE(rows, columns));
        finish_call(&call, i, "cuda_linear_cublaslt");
    }
}

/* Weights that cuBLASLt reads in place, from one token to more pairs than one pass takes. */
static void experts_in_place(void **state) {
    enum { EXPERTS = 12, TOP_K = 3, HIDDEN = 64, INNER = 24 };
    static const int64_t token_counts[] = {1, 50, 3000};
    (void)state;
    FOR_EACH_SEED(seed, 9) {
        test_call call;
        start_dense_call(&call, "moe_experts", seed);
        call.weights = (weight_form)(seed / 3 % 3);
        iop_moe_experts_args *a = &call.args.moe_experts;
        const int64_t tokens = token_counts[seed % 3];
        a->x = bell_tensor(&call, call.dtype, SHAPE(tokens, HIDDEN), 1);
        a->expert_ids = integer_tensor(&call, IOP_I32, SHAPE(tokens, TOP_K), -1, EXPERTS - 1);
        a->expert_weights = uniform_tensor(&call, IOP_F32, SHAPE(tokens, TOP_K), 0, 1);
        a->gate_up = bell_tensor(&call, call.dtype, SHAPE(EXPERTS, 2 * (int64_t)INNER, HIDDEN), 0.125);
        a->down = bell_tensor(&call, call.dtype, SHAPE(EXPERTS, HIDDEN, INNER), 0.2);
        a->out = blank_tensor(&call, call.dtype, SHAPE(tokens, HIDDEN));
        finish_call(&call, seed, "cuda_moe_experts_cublaslt");
    }
}

int main(int argc, char **argv) {
    add_for_each_operator("small", small);
    add_for_each_operator("with_nan", with_nan);
    add_for_each_operator("large", large);
    add_for_each_operator("workspace_grows_with_tokens", workspace_grows_with_tokens);
    ADD_GPU_TEST(aligned_rope);
    ADD_GPU_TEST(aligned_norm_rope_cache);
    ADD_GPU_TEST(linear_in_chunks);
    ADD_GPU_TEST(experts_in_place);
    return run_gpu_tests(argc, argv);
}
