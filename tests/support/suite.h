/* Builds a cmocka group whose tests run once for each backend, instruction set or operator. */
#ifndef TEST_SUITE_H
#define TEST_SUITE_H

#include "expect.h"

typedef struct test_env {
    iop_context *ctx;
    iop_context *reference;
    const char *backend;
    const char *isa; /* NULL unless the backend is cpu */
    const char *op;  /* or whatever else suite_add was given */
} test_env;

typedef void test_fn(const test_env *env);

typedef enum test_targets {
    ON_REFERENCE = 1,
    ON_CPU_LEVELS = 2, /* each instruction set; one that this CPU lacks is skipped */
    ON_HOSTS = ON_REFERENCE | ON_CPU_LEVELS,
    ON_DEFAULT = 4 /* cpu at its best level */
} test_targets;

/* Lists that end with NULL. */
extern const char *const all_operators[];
extern const char *const quantized_operators[]; /* those that take weights of every format */

/* Adds the tests NAME/TARGET, or NAME/OP/TARGET if there is an `op`. */
void suite_add(const char *name, test_fn *test, test_targets targets, const char *op);
void suite_add_each(const char *name, test_fn *test, test_targets targets, const char *const *ops);

#define ADD_TEST(test, targets) suite_add(#test, test, targets, NULL)
#define ADD_TEST_FOR_EACH(test, targets, ops) suite_add_each(#test, test, targets, ops)

/* The program's argument, if any, is a pattern for the names to run. Returns the exit status. */
int suite_run(int argc, char **argv);

/* Another context like env->ctx, with these options besides. */
iop_context *context_like(const test_env *env, iop_context_options options);

/* IOP_TEST_EFFORT, by default 1. */
double test_effort(void);

/* Counts seeds from 1 to `rounds` times IOP_TEST_EFFORT, or gives only IOP_TEST_SEED. Starts from *seed = 0. A test
 * that fails or crashes meanwhile has its seed printed. */
bool next_seed(uint64_t *seed, uint64_t rounds);

#define FOR_EACH_SEED(seed, rounds) for (uint64_t seed = 0; next_seed(&(seed), rounds);)

#endif
