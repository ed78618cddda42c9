/* The tensor-core kernels of attention against reference. */
#include "attention_cases.h"
#include "gpu_suite.h"

static void matches_reference(void **state) {
    iop_context_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_context_get_info(gpu, &info));
    int failures = 0;
    FOR_EACH_SEED(seed, 8) {
        test_call call;
        const char *kernel = make_attention_case(&call, *state, seed, info.isa);
        failures += !gpu_agrees(&call, seed);
        call_free(&call);
        assert_string_equal(iop_last_kernel(), kernel);
    }
    assert_int_equal(failures, 0);
}

int main(int argc, char **argv) {
    for (size_t i = 0; i < attention_case_count; i++)
        add_gpu_test("matches_reference", attention_cases[i].name, matches_reference, &attention_cases[i]);
    return run_gpu_tests(argc, argv);
}
