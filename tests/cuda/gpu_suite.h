/* Runs cmocka tests on the cuda backend, beside reference. */
#ifndef TEST_GPU_SUITE_H
#define TEST_GPU_SUITE_H

#include "support/execute.h"
#include "support/suite.h"

extern iop_context *gpu, *reference;

/* Creates both contexts. Without a GPU, says why and exits with 77. */
void open_contexts(void);

/* Adds the test NAME/VARIANT, which finds `state` in its argument. */
void add_gpu_test(const char *name, const char *variant, CMUnitTestFunction test, const void *state);

#define ADD_GPU_TEST(test) add_gpu_test(#test, "", test, NULL)

/* The state of each is its operator's name. */
void add_for_each_operator(const char *name, CMUnitTestFunction test);

/* The program's argument, if any, is a pattern for the names to run. Returns the exit status. */
int run_gpu_tests(int argc, char **argv);

/* Whether two runs of `call` agree; if not, prints why, with the seed and the call. */
bool report_agreement(const test_call *call, const test_call *want, const test_call *got, uint64_t seed);

/* Runs the call on both contexts, the GPU last. */
bool gpu_agrees(const test_call *call, uint64_t seed);

#endif
