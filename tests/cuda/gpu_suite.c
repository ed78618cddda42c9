#include "gpu_suite.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_TESTS = 128, NAME_SIZE = 96, SKIPPED = 77 };

iop_context *gpu, *reference;

static struct CMUnitTest tests[MOST_TESTS];
static char names[MOST_TESTS][NAME_SIZE];
static size_t test_count;

static iop_status open_context(const char *backend, iop_context **ctx) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = backend};
    return iop_context_create(&options, ctx);
}

/* A plug-in that cannot be loaded is also "not found", but is a failure. */
void open_contexts(void) {
    iop_status status = open_context("reference", &reference);
    if (status == IOP_OK) status = open_context("cuda", &gpu);
    if (status == IOP_OK) return;
    const bool no_gpu = status == IOP_ERR_NOT_FOUND && strstr(iop_last_error(), "cuda: found no");
    printf("%s: %s\n", no_gpu ? "skipped" : "failed", iop_last_error());
    iop_context_destroy(reference);
    exit(no_gpu ? SKIPPED : EXIT_FAILURE);
}

void add_gpu_test(const char *name, const char *variant, CMUnitTestFunction test, const void *state) {
    EXPECT(test_count < MOST_TESTS, "more than %d tests", MOST_TESTS);
    (void)snprintf(names[test_count], NAME_SIZE, "%s%s%s", name, *variant ? "/" : "", variant);
    tests[test_count] = (struct CMUnitTest){names[test_count], test, NULL, NULL, (void *)state};
    test_count++;
}

void add_for_each_operator(const char *name, CMUnitTestFunction test) {
    for (const char *const *op = all_operators; *op; op++)
        add_gpu_test(name, *op, test, *op);
}

int run_gpu_tests(int argc, char **argv) {
    open_contexts();
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const int failures = _cmocka_run_group_tests(argv[0], tests, test_count, NULL, NULL);
    iop_context_destroy(gpu);
    iop_context_destroy(reference);
    return failures != 0;
}

bool report_agreement(const test_call *call, const test_call *want, const test_call *got, uint64_t seed) {
    difference why;
    if (calls_agree(call, want, got, MATCH_TOLERANCE, &why)) return true;
    print_error("IOP_TEST_SEED=%" PRIu64 ", %s: %s\n", seed, iop_last_kernel(), why.text);
    call_print(call);
    return false;
}

bool gpu_agrees(const test_call *call, uint64_t seed) {
    test_call stored = *call, want, got;
    stored.weights = WEIGHTS_STORED;
    call_result(&stored, reference, NULL, &want);
    call_result(call, gpu, NULL, &got);
    const bool agreed = report_agreement(call, &want, &got, seed);
    call_free(&want);
    call_free(&got);
    return agreed;
}
