/* Ranks that end, stall, disagree or never come. Where no timeout is expected it is so long that it would fail the
 * test's check of the status. */
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#include "disagreements.h"
#include "support/guarded.h"
#include "support/suite.h"

#define SHORT_TIMEOUT 0.1

static void disagree(member *self) {
    expect_disagreements_refused(self->comm);
}

static void ranks_that_disagree_all_get_an_error(const test_env *env) {
    (void)env;
    RUN_JOB(disagree, 3, .buffer_bytes = SMALLEST_BUFFER);
}

static void kill_self(int signal) {
    (void)signal;
    (void)raise(SIGKILL);
}

/* Each call takes a thousand rounds, so the timer all but surely strikes within one. */
static void die_in_a_call(member *self) {
    enum { COUNT = 1 << 20 };
    float *values = zeroed(COUNT, sizeof *values);
    expect_working(self->comm);
    if (self->rank == self->variant) {
        (void)signal(SIGALRM, kill_self);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    }
    iop_status status;
    do {
        status = sum_floats(self->comm, values, COUNT);
    } while (status == IOP_OK);
    const char *culprit = self->variant == 0 ? "rank 0 has ended" : "rank 2 has ended";
    EXPECT_REFUSED(status, IOP_ERR_PEER, "comm_all_reduce", culprit);
    EXPECT_REFUSED(iop_comm_barrier(self->comm), IOP_ERR_PEER, "comm_barrier", culprit);
    free(values);
}

static void a_killed_rank_is_named(const test_env *env) {
    (void)env;
    RUN_JOB(die_in_a_call, 2, .buffer_bytes = SMALLEST_BUFFER, .variant = 0, .killed = 1);
    RUN_JOB(die_in_a_call, 4, .buffer_bytes = SMALLEST_BUFFER, .variant = 2, .killed = 4);
}

static iop_status receive_from(member *self, int32_t peer) {
    float value;
    return CALL(self->comm, receive, .out = iop_tensor_1d(&value, IOP_F32, 1), .peer = peer);
}

/* Rank 0 waits for rank 1, which waits for rank 2. */
static void leave_early(member *self) {
    if (self->rank == 2 && self->variant) iop_comm_abort(self->comm);
    if (self->rank == 2 && !self->variant) return;
    EXPECT_REFUSED(receive_from(self, (self->rank + 1) % 3), IOP_ERR_PEER,
                   self->variant ? "rank 2 failed and gave up" : "rank 2 has ended");
}

static void a_rank_that_leaves_or_aborts_is_named_down_a_chain(const test_env *env) {
    (void)env;
    RUN_JOB(leave_early, 3, .variant = 0);
    RUN_JOB(leave_early, 3, .variant = 1);
}

/* Rank 1 stalls, in a second communicator, until the others have given it up. Only rank 0 is impatient. */
static void stall(member *self) {
    iop_comm *aside = NULL;
    EXPECT_OK(iop_comm_split(self->comm, 0, 0, &aside));
    EXPECT_OK(iop_comm_set_timeout(self->comm, self->rank == 0 ? SHORT_TIMEOUT : INFINITY));
    if (self->rank == 1) EXPECT_OK(iop_comm_barrier(aside));
    EXPECT_REFUSED(iop_comm_barrier(self->comm), IOP_ERR_TIMEOUT, "did not arrive within",
                   self->rank == 0 ? "0.1 s" : "the timeout of rank 0", "rank 1 did");
    if (self->rank != 1) EXPECT_OK(iop_comm_barrier(aside));
    iop_comm_destroy(aside);
}

static void a_stalled_rank_is_named(const test_env *env) {
    (void)env;
    RUN_JOB(stall, 3, .variant = 0);
}

static void stall_down_a_chain(member *self) {
    iop_comm *aside = NULL;
    EXPECT_OK(iop_comm_split(self->comm, 0, 0, &aside));
    if (self->rank == 0) EXPECT_OK(iop_comm_set_timeout(self->comm, 1));
    if (self->rank < 2)
        EXPECT_REFUSED(receive_from(self, self->rank + 1), IOP_ERR_TIMEOUT, "rank 1 did not", "held up by rank 2");
    EXPECT_OK(iop_comm_barrier(aside));
    iop_comm_destroy(aside);
}

static void the_cause_of_a_stall_is_traced(const test_env *env) {
    (void)env;
    RUN_JOB(stall_down_a_chain, 3, .variant = 0);
}

static void fail_in_a_part(member *self) {
    iop_comm *part = NULL;
    EXPECT_OK(iop_comm_split(self->comm, self->rank / 2, 0, &part));
    if (self->rank == 0) iop_comm_abort(part);
    if (self->rank < 2)
        EXPECT_REFUSED(iop_comm_barrier(part), IOP_ERR_PEER, "rank 0");
    else
        expect_working(part);
    expect_working(self->comm);
    iop_comm_destroy(part);
}

static void a_broken_part_leaves_the_rest_working(const test_env *env) {
    (void)env;
    RUN_JOB(fail_in_a_part, 4, .variant = 0);
}

int main(int argc, char **argv) {
    ADD_TEST(ranks_that_disagree_all_get_an_error, ON_DEFAULT);
    ADD_TEST(a_killed_rank_is_named, ON_DEFAULT);
    ADD_TEST(a_rank_that_leaves_or_aborts_is_named_down_a_chain, ON_DEFAULT);
    ADD_TEST(a_stalled_rank_is_named, ON_DEFAULT);
    ADD_TEST(the_cause_of_a_stall_is_traced, ON_DEFAULT);
    ADD_TEST(a_broken_part_leaves_the_rest_working, ON_DEFAULT);
    return suite_run(argc, argv);
}
