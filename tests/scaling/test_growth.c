/* At ten times the usual size, the kernels' work and the workspace grow no faster than the work that is unavoidable. */
#include <stdio.h>

#include "isa.h"
#include "simulation.h"
#include "support/expect.h"

#define MOST_EXCESS 1.05 /* which allows for a last tile or batch that is not full */
#define MIB 0x1p20

/* The usual size is a tenth of this workload's. */
typedef struct growth {
    const char *name;
    size_t size_offset;
} growth;

static const growth growths[] = {{"decode.llama3-8b.1x131072", offsetof(workload, context)},
                                 {"mla_decode.deepseek-v3.1x131072", offsetof(workload, context)},
                                 {"decode.llama3-8b.256x1024", offsetof(workload, sequences)},
                                 {"experts.qwen3-30b.t16384", offsetof(workload, tokens)}};

static const int32_t thread_counts[] = {2, MOST_SIMULATED_THREADS};

typedef struct demand {
    double operations;
    double workspace[COUNT(thread_counts)];
    double work; /* 0 unless it was simulated */
} demand;

static demand demand_of(iop_context *ctx, const workload *w, bool simulate) {
    built b;
    build_hollow(ctx, w, &b);
    demand d = {.operations = operations(&b.unavoidable)};
    for (size_t i = 0; i < COUNT(thread_counts); i++)
        d.workspace[i] = (double)workspace_on(ctx, &b.c, thread_counts[i]);
    if (simulate) d.work = simulate_call(ctx, &b.c, 2, 2).total.work;
    arena_release(&b.memory);
    return d;
}

static workload workload_named(const char *name) {
    for (const workload *w = workloads; w < workloads + workload_count; w++)
        if (strcmp(w->name, name) == 0) return *w;
    fail_at(__FILE__, __LINE__, "there is no workload %s", name);
}

static void expect_in_step(iop_context *ctx, const char *level, const growth *g, bool simulate) {
    workload w = workload_named(g->name);
    const demand large = demand_of(ctx, &w, simulate);
    *(int64_t *)((char *)&w + g->size_offset) /= 10;
    const demand usual = demand_of(ctx, &w, simulate);
    const double factor = large.operations / usual.operations;
    printf("%-8s %-32s operations x%.2f", level, g->name, factor);
    if (simulate) printf(", work x%.2f", large.work / usual.work);
    for (size_t i = 0; i < COUNT(thread_counts); i++)
        printf(" | %d threads: %.2f to %.2f MiB", thread_counts[i], usual.workspace[i] / MIB, large.workspace[i] / MIB);
    putchar('\n');
    EXPECT(factor >= 10, "%s did not grow tenfold", g->name);
    EXPECT(large.work <= MOST_EXCESS * factor * usual.work, "the work of %s grows too fast", g->name);
    for (size_t i = 0; i < COUNT(thread_counts); i++)
        EXPECT(large.workspace[i] <= factor * usual.workspace[i], "the workspace of %s grows too fast", g->name);
}

/* Simulating takes a second, so only the widest level does. */
static void ten_times_the_size_takes_ten_times_as_much(void **state) {
    (void)state;
    const uint32_t built_features = iop_this_machine().built;
    bool widest = true;
    int32_t levels = 0;
    while (iop_isa_at(levels))
        levels++;
    while (levels-- > 0) {
        const iop_isa *level = iop_isa_at(levels);
        if (!iop_has_all(built_features, level->features)) continue;
        iop_context *ctx = create_simulated_context(level->features | level->extensions);
        for (size_t i = 0; i < COUNT(growths); i++)
            expect_in_step(ctx, level->name, &growths[i], widest);
        iop_context_destroy(ctx);
        widest = false;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ten_times_the_size_takes_ten_times_as_much)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
