#include "suite.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_TESTS = 512 };

typedef struct entry {
    char name[128];
    test_fn *test;
    test_env env;
} entry;

static entry entries[MAX_TESTS];
static size_t entry_count;
static uint64_t seed_in_progress;

const char *const all_operators[] = {"rope",
                                     "kv_write",
                                     "norm_rope_cache",
                                     "cache_gather",
                                     "cache_copy",
                                     "attention",
                                     "merge_attention",
                                     "linear",
                                     "gather_rows",
                                     "rms_norm",
                                     "gated_activation",
                                     "scale_add",
                                     "mla_preprocess",
                                     "mla_attention",
                                     "moe_route",
                                     "moe_experts",
                                     NULL};
const char *const quantized_operators[] = {"linear", "gather_rows", "moe_experts", "mla_preprocess", NULL};

static void add_entry(const char *name, test_fn *test, test_env env) {
    EXPECT(entry_count < MAX_TESTS, "more than %d tests", MAX_TESTS);
    entry *added = &entries[entry_count++];
    *added = (entry){.test = test, .env = env};
    (void)snprintf(added->name, sizeof added->name, "%s/%s%s%s", name, env.op ? env.op : "", env.op ? "/" : "",
                   env.isa ? env.isa : env.backend);
}

void suite_add(const char *name, test_fn *test, test_targets targets, const char *op) {
    if (targets & ON_REFERENCE) add_entry(name, test, (test_env){.backend = "reference", .op = op});
    if (targets & ON_DEFAULT) add_entry(name, test, (test_env){.backend = "cpu", .op = op});
    for (int32_t i = 0; (targets & ON_CPU_LEVELS) && iop_isa_name(i); i++)
        add_entry(name, test, (test_env){.backend = "cpu", .isa = iop_isa_name(i), .op = op});
}

void suite_add_each(const char *name, test_fn *test, test_targets targets, const char *const *ops) {
    for (; *ops; ops++)
        suite_add(name, test, targets, *ops);
}

static iop_status create_context(const test_env *env, iop_context_options options, iop_context **ctx) {
    options.struct_size = sizeof options;
    options.backend = env->backend;
    options.isa = env->isa;
    return iop_context_create(&options, ctx);
}

iop_context *context_like(const test_env *env, iop_context_options options) {
    iop_context *ctx = NULL;
    EXPECT_OK(create_context(env, options, &ctx));
    return ctx;
}

static void run_entry(void **state) {
    entry *current = *state;
    const iop_status status = create_context(&current->env, (iop_context_options){0}, &current->env.ctx);
    if (status == IOP_ERR_UNSUPPORTED && current->env.isa) {
        print_message("%s\n", iop_last_error());
        skip();
    }
    EXPECT_OK(status);
    current->env.reference = context_like(&(test_env){.backend = "reference"}, (iop_context_options){0});
    current->test(&current->env);
}

static int finish_entry(void **state) {
    entry *current = *state;
    if (seed_in_progress)
        print_error("To replay: IOP_TEST_SEED=%" PRIu64 ", with the argument %s\n", seed_in_progress, current->name);
    seed_in_progress = 0;
    iop_context_destroy(current->env.ctx);
    iop_context_destroy(current->env.reference);
    return 0;
}

int suite_run(int argc, char **argv) {
    static struct CMUnitTest tests[MAX_TESTS];
    for (size_t i = 0; i < entry_count; i++)
        tests[i] = (struct CMUnitTest){entries[i].name, run_entry, NULL, finish_entry, &entries[i]};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests(argv[0], tests, entry_count, NULL, NULL) != 0;
}

static double number_from_environment(const char *name, double absent) {
    const char *text = getenv(name);
    if (!text) return absent;
    char *end;
    const double number = strtod(text, &end);
    EXPECT(number > 0 && number < 1e9 && !*end, "%s is \"%s\", expected a number above 0", name, text);
    return number;
}

double test_effort(void) {
    return number_from_environment("IOP_TEST_EFFORT", 1);
}

bool next_seed(uint64_t *seed, uint64_t rounds) {
    const uint64_t only = (uint64_t)number_from_environment("IOP_TEST_SEED", 0);
    const uint64_t last = only ? only : (uint64_t)ceil((double)rounds * test_effort());
    *seed = *seed == 0 && only ? only : *seed + 1;
    seed_in_progress = *seed <= last ? *seed : 0;
    return *seed <= last;
}
