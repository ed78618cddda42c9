/* What the collectives compute, between processes that share memory. */
#include <stdlib.h>

#include "support/guarded.h"
#include "support/pool.h"
#include "support/random.h"
#include "support/suite.h"
#include "traffic.h"

static void random_calls(member *self) {
    run_traffic(self->ctx, self->comm, (traffic_plan){(uint64_t)self->variant, 2000, 2000});
}

/* 10000 calls for each unit of IOP_TEST_EFFORT. The buffers are so small that many messages take several pieces. */
static void random_collectives_are_exact(const test_env *env) {
    (void)env;
    FOR_EACH_SEED(seed, 5) {
        RUN_JOB(random_calls, 1 + seed % 5, .buffer_bytes = SMALLEST_BUFFER * (1 + seed % 3), .variant = (int64_t)seed);
    }
}

static void one_long_run(member *self) {
    run_traffic(self->ctx, self->comm, (traffic_plan){1, 100000, 300});
}

static void a_hundred_thousand_in_a_row_are_exact(const test_env *env) {
    (void)env;
    RUN_JOB(one_long_run, 3, .buffer_bytes = SMALLEST_BUFFER);
}

static void long_messages(member *self) {
    run_traffic(self->ctx, self->comm, (traffic_plan){(uint64_t)self->ranks, 60, 100000});
}

/* With three ranks, sums this long take two rounds. */
static void long_messages_are_exact(const test_env *env) {
    (void)env;
    RUN_JOB(long_messages, 2, .buffer_bytes = 0);
    RUN_JOB(long_messages, 3, .buffer_bytes = 16 * SMALLEST_BUFFER);
}

static void on_a_pool(member *self) {
    test_pool threads;
    pool_start_reversed(&threads, 5);
    iop_context *ctx = NULL;
    EXPECT_OK(
        iop_context_create(&(iop_context_options){sizeof(iop_context_options), "cpu", .pool = &threads.pool}, &ctx));
    iop_comm *comm = NULL;
    EXPECT_OK(iop_comm_create(ctx, &self->options, &comm));
    float *values = zeroed(300001, sizeof *values);
    EXPECT_OK(sum_floats(comm, values, 300001));
    EXPECT(threads.most_tasks > 1, "a long sum stayed on one thread");
    run_traffic(ctx, comm, (traffic_plan){7, 40, 100000});
    free(values);
    iop_comm_destroy(comm);
    iop_context_destroy(ctx);
    pool_stop(&threads);
}

static void threads_share_the_work(const test_env *env) {
    (void)env;
    RUN_JOB(on_a_pool, 3, .creates_itself = true);
}

static void few_calls(member *self) {
    run_traffic(self->ctx, self->comm, (traffic_plan){3, 40, 1500});
}

static void the_most_ranks_work_on_few_cores(const test_env *env) {
    (void)env;
    RUN_JOB(few_calls, IOP_COMM_MAX_RANKS, .buffer_bytes = SMALLEST_BUFFER);
}

static void alternate_sizes(member *self) {
    enum { LONG = 65537, CALLS = 200 };
    float *values = zeroed(LONG, sizeof *values);
    rng own = {(uint64_t)self->rank};
    for (int64_t call = (self->variant - 1) * CALLS; call < self->variant * CALLS; call++) {
        const int64_t count = call % 2 ? LONG : 1;
        for (int64_t i = 0; i < count; i++)
            values[i] = (float)(self->rank + call);
        if (one_in(&own, 8)) pause_for(random_uniform(&own, 0, 200e-6));
        EXPECT_OK(sum_floats(self->comm, values, count));
        for (int64_t i = 0; i < count; i++)
            EXPECT(values[i] == (float)(6 + 4 * call), "call %" PRId64 " gave %g at %" PRId64, call, values[i], i);
    }
    free(values);
}

static void short_and_long_sums_alternate(const test_env *env) {
    (void)env;
    FOR_EACH_SEED(seed, 5) {
        RUN_JOB(alternate_sizes, 4, .variant = (int64_t)seed);
    }
}

/* In f32 and in rank order, 2^24 swallows the first 1 and the second survives. Sums in bf16 would lose all of 1/256. */
static void add_by_hand(member *self) {
    float value = (const float[]){0x1p24f, 1, -0x1p24f, 1}[self->rank];
    EXPECT_OK(sum_floats(self->comm, &value, 1));
    EXPECT_NEAR(value, 1, 0);
    uint16_t code = iop_f32_to_bf16((const float[]){1, 0x1p-8f, 0x1p-8f, 0}[self->rank]);
    const iop_tensor one = iop_tensor_1d(&code, IOP_BF16, 1);
    EXPECT_OK(CALL(self->comm, all_reduce, .x = one, .out = one));
    EXPECT_NEAR(iop_bf16_to_f32(code), 1 + 0x1p-7, 0);
}

static void sums_run_in_f32_in_rank_order(const test_env *env) {
    (void)env;
    RUN_JOB(add_by_hand, 4, .variant = 0);
}

/* Head 0: (1, ln 2) with (0, ln 8) and a rank without keys. Head 1: no rank has keys. */
static void merge_by_hand(member *self) {
    float values[] = {(const float[]){1, 0, NAN}[self->rank], NAN};
    float lses[] = {(const float[]){logf(2), logf(8), -INFINITY}[self->rank], -INFINITY};
    const iop_tensor out = iop_tensor_3d(values, IOP_F32, 1, 2, 1), lse = iop_tensor_2d(lses, IOP_F32, 1, 2);
    EXPECT_OK(CALL(self->comm, merge_attention, .partial_out = out, .partial_lse = lse, .out = out, .lse = lse));
    EXPECT_NEAR(values[0], 0.2, 1e-6);
    EXPECT_NEAR(lses[0], log(10), 1e-6);
    EXPECT_NEAR(values[1], 0, 0);
    EXPECT_NEAR(lses[1], -INFINITY, 0);
}

static void attention_merges_by_its_lses(const test_env *env) {
    (void)env;
    RUN_JOB(merge_by_hand, 3, .variant = 0);
}

static void split_up(member *self) {
    run_split_traffic(self->ctx, self->comm, (traffic_plan){5, 400, 1000});
    iop_comm *part = NULL, *part_of_part = NULL;
    EXPECT_OK(iop_comm_split(self->comm, self->rank == 1 ? -1 : 7, 0, &part));
    iop_comm_destroy(self->comm);
    self->comm = NULL;
    assert_int_equal(part == NULL, self->rank == 1);
    if (!part) return;
    assert_int_equal(info_of(part).rank, self->rank - (self->rank > 1));
    EXPECT_OK(iop_comm_split(part, self->rank == 0, 0, &part_of_part));
    assert_int_equal(info_of(part_of_part).ranks, self->rank == 0 ? 1 : 3);
    expect_working(part_of_part);
    expect_working(part);
    iop_comm_destroy(part);
    iop_comm_destroy(part_of_part);
}

static void communicators_split(const test_env *env) {
    (void)env;
    RUN_JOB(split_up, 5, .buffer_bytes = SMALLEST_BUFFER);
}

int main(int argc, char **argv) {
    ADD_TEST(sums_run_in_f32_in_rank_order, ON_DEFAULT);
    ADD_TEST(attention_merges_by_its_lses, ON_DEFAULT);
    ADD_TEST(random_collectives_are_exact, ON_DEFAULT);
    ADD_TEST(a_hundred_thousand_in_a_row_are_exact, ON_DEFAULT);
    ADD_TEST(long_messages_are_exact, ON_DEFAULT);
    ADD_TEST(short_and_long_sums_alternate, ON_DEFAULT);
    ADD_TEST(threads_share_the_work, ON_DEFAULT);
    ADD_TEST(the_most_ranks_work_on_few_cores, ON_DEFAULT);
    ADD_TEST(communicators_split, ON_DEFAULT);
    return suite_run(argc, argv);
}
