/* The shapes that `inferop bench --sweep` draws, and how it judges them. */
#include "neighbours.h"
#include "simulation.h"
#include "support/suite.h"

static bool have_same_sizes(workload a, workload b) {
    return strcmp(describe_sizes(&a).text, describe_sizes(&b).text) == 0;
}

static void every_neighbour_is_a_valid_call(void **state) {
    (void)state;
    iop_context *ctx = create_simulated_context(0);
    FOR_EACH_SEED(seed, 2) {
        for (const workload *w = workloads; w < workloads + workload_count; w++) {
            if (w->device_only) continue;
            const workload neighbour = random_neighbour(w, seed, (int)((seed + (size_t)(w - workloads)) % NEIGHBOURS));
            built b;
            build_hollow(ctx, &neighbour, &b);
            workspace_on(ctx, &b.c, 2);
            arena_release(&b.memory);
        }
    }
    iop_context_destroy(ctx);
}

static void the_seed_decides_the_sizes(void **state) {
    (void)state;
    const workload centre = {"linear", build_linear, .tokens = 512, .n = 4096, .k = 4096};
    bool any_odd = false;
    for (int i = 0; i < NEIGHBOURS; i++) {
        const workload w = random_neighbour(&centre, 1, i);
        assert_in_range(w.n, 2048, 5120);
        assert_in_range(w.tokens, 256, 640);
        assert_int_equal(w.context, 0);
        assert_true(have_same_sizes(w, random_neighbour(&centre, 1, i)));
        assert_false(have_same_sizes(w, random_neighbour(&centre, 2, i)));
        assert_false(have_same_sizes(w, random_neighbour(&centre, 1, (i + 1) % NEIGHBOURS)));
        any_odd |= w.n % 16 || w.k % 16;
    }
    assert_true(any_odd);
}

static void only_planted_cliffs_stand_out(void **state) {
    (void)state;
    const double shares[NEIGHBOURS] = {0.8, 0.29, 0.6, 0.2, 0.41};
    const bool planted[NEIGHBOURS] = {false, true, false, true, false};
    for (int i = 0; i < NEIGHBOURS; i++)
        assert_int_equal(is_cliff(shares[i], shares[typical_neighbour(shares, i)]), planted[i]);
    assert_true(is_slowed_by_threads(1.1, 1));
    assert_false(is_slowed_by_threads(1, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_neighbour_is_a_valid_call),
                                       cmocka_unit_test(the_seed_decides_the_sizes),
                                       cmocka_unit_test(only_planted_cliffs_stand_out)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
