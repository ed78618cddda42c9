/* Decode splits evenly among many threads. docs/scaling.md has the method; arguments may choose rows, as in
 * 'avx2/decode.*'. */
#include <fnmatch.h>
#include <stdio.h>

#include "isa.h"
#include "simulation.h"
#include "support/expect.h"

#define MOST_UNEVENNESS 1.15
#define MOST_DECODE_TOKENS 64

/* The limit is that of two cores, which leaves out the fewest workloads. */
#define LEAST_LIMIT_SECONDS 100e-6
#define BYTES_A_SECOND 25e9
#define OPERATIONS_A_SECOND 160e9

static const int32_t thread_counts[] = {32, 64, MOST_SIMULATED_THREADS};
static char **patterns;

/* Rows that miss the goal, for the reasons in docs/scaling.md. They must get no worse. */
static const struct {
    const char *pattern;
    double unevenness[COUNT(thread_counts)];
} misses[] = {{"*/linear.llama3-8b.m1.n4097", {0, 1.26, 1.51}},
              {"avx512/linear.llama3-8b.m16.n4097", {0, 0, 1.21}},
              {"amx/linear.llama3-8b.m16.n4097", {0, 1.2, 1.44}},
              {"amx/linear.llama3-8b.m64.n4097", {0, 0, 1.17}},
              {"amx/mla_decode.deepseek-v2-lite.1x4096", {2.01, 4.01, 8.01}}};

static double most_allowed(const char *name, size_t column) {
    for (size_t i = 0; i < COUNT(misses); i++)
        if (fnmatch(misses[i].pattern, name, 0) == 0) return fmax(MOST_UNEVENNESS, misses[i].unevenness[column]);
    return MOST_UNEVENNESS;
}

static bool is_chosen(const char *name) {
    for (char **pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0) return true;
    return !*patterns;
}

static double limit_seconds(const cost *c) {
    return fmax(moved_bytes(c) / BYTES_A_SECOND, operations(c) / OPERATIONS_A_SECOND);
}

static void print_phases(const simulated_call *s) {
    printf("    on %d threads, tasks and longest thread of each phase:", s->threads);
    double alone = s->longest;
    for (int32_t i = 0; i < s->phase_count && i < IOP_MAX_PHASES; i++) {
        printf(" %" PRId64 " %.2f,", s->phases[i].tasks, s->phases[i].longest * s->threads / s->total.work);
        alone -= s->phases[i].longest;
    }
    printf(" alone %.2f\n", alone * s->threads / s->total.work);
}

/* Prints the workload's row, and returns whether it passes. */
static bool report(iop_context *ctx, const char *name, const built *b) {
    const double undivided = simulate_call(ctx, &b->c, 1, 1).total.work;
    simulated_call runs[COUNT(thread_counts)];
    bool even = true, allowed = true;
    printf("%-54s", name);
    for (size_t i = 0; i < COUNT(runs); i++) {
        runs[i] = simulate_call(ctx, &b->c, thread_counts[i], thread_counts[i]);
        EXPECT(2 * runs[i].total.multiply_adds >= operations(&b->unavoidable),
               "%s: the kernels counted %g of %g operations, so one has no counter in counting_kernels.c", name,
               2 * runs[i].total.multiply_adds, operations(&b->unavoidable));
        printf(" | %5.2f %5.2f %2d", unevenness(&runs[i]), runs[i].total.work / undivided, runs[i].barriers);
        even &= unevenness(&runs[i]) <= MOST_UNEVENNESS;
        allowed &= unevenness(&runs[i]) <= most_allowed(name, i);
    }
    puts(even ? "" : allowed ? "  known miss" : "  UNEVEN");
    for (size_t i = 0; i < COUNT(runs); i++)
        if (unevenness(&runs[i]) > MOST_UNEVENNESS) print_phases(&runs[i]);
    return allowed;
}

static int count_uneven(const iop_isa *level, int *checked) {
    iop_context *ctx = create_simulated_context(level->features | level->extensions);
    int uneven = 0;
    for (const workload *w = workloads; w < workloads + workload_count; w++) {
        char name[128];
        (void)snprintf(name, sizeof name, "%s/%s", level->name, w->name);
        if (w->tokens > MOST_DECODE_TOKENS || w->chunk || !is_chosen(name)) continue;
        built b;
        build_hollow(ctx, w, &b);
        if (limit_seconds(&b.unavoidable) > LEAST_LIMIT_SECONDS) {
            uneven += !report(ctx, name, &b);
            ++*checked;
        }
        arena_release(&b.memory);
    }
    iop_context_destroy(ctx);
    return uneven;
}

static void decode_splits_evenly(void **state) {
    (void)state;
    puts("On 32 | 64 | 128 threads: the largest thread's share over the mean, all work over one thread's, barriers");
    int uneven = 0, checked = 0;
    const iop_isa *level;
    for (int32_t i = 0; (level = iop_isa_at(i)); i++)
        if (iop_has_all(iop_this_machine().built, level->features)) uneven += count_uneven(level, &checked);
    EXPECT(checked > 0, "no decode workload matches the arguments");
    EXPECT(uneven == 0, "%d of %d workloads are uneven", uneven, checked);
}

/* The real driver, which is told of too few threads. */
static void simulation_finds_idle_threads(void **state) {
    (void)state;
    iop_context *ctx = create_simulated_context(0);
    built b;
    build_hollow(ctx, &(workload){"planted", build_linear, .n = 4096, .k = 4096, .tokens = 1}, &b);
    const simulated_call alone = simulate_call(ctx, &b.c, 1, 32), few = simulate_call(ctx, &b.c, 2, 128);
    EXPECT_NEAR(unevenness(&alone), 32, 1e-9);
    EXPECT_NEAR(alone.total.multiply_adds, 4096 * 4096, 0);
    EXPECT(alone.barriers == 0 && few.barriers > 0, "counted %d and %d barriers", alone.barriers, few.barriers);
    EXPECT(unevenness(&few) > MOST_UNEVENNESS, "tasks for 2 threads gave %g on 128", unevenness(&few));
    arena_release(&b.memory);
    iop_context_destroy(ctx);
}

/* Rows of equal work, a task each, with one more than the threads. */
static void simulation_finds_a_straggler(void **state) {
    (void)state;
    iop_context *ctx = create_simulated_context(0);
    built b;
    build_hollow(ctx, &(workload){"planted", build_rms_norm, .n = 1 << 18, .tokens = 33}, &b);
    const simulated_call s = simulate_call(ctx, &b.c, 32, 32);
    EXPECT(s.phase_count == 1 && s.phases[0].tasks == 33, "the rows are no longer the tasks");
    EXPECT_NEAR(unevenness(&s), 2 * 32 / 33.0, 1e-9);
    arena_release(&b.memory);
    iop_context_destroy(ctx);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(simulation_finds_idle_threads),
                                       cmocka_unit_test(simulation_finds_a_straggler),
                                       cmocka_unit_test(decode_splits_evenly)};
    patterns = argv + (argc > 0);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
