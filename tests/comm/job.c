#include "job.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

iop_context *single_threaded_context(const char *isa) {
    iop_context *ctx = NULL;
    const iop_context_options options = {.struct_size = sizeof options, .backend = "cpu", .isa = isa, .threads = 1};
    EXPECT_OK(iop_context_create(&options, &ctx));
    return ctx;
}

iop_comm_info info_of(const iop_comm *comm) {
    iop_comm_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_comm_get_info(comm, &info));
    return info;
}

void pause_for(double seconds) {
    nanosleep(&(struct timespec){(time_t)seconds, (long)(1e9 * fmod(seconds, 1))}, NULL);
}

iop_status sum_floats(iop_comm *comm, float *values, int64_t count) {
    const iop_tensor all = iop_tensor_1d(values, IOP_F32, count);
    return CALL(comm, all_reduce, .x = all, .out = all);
}

void expect_working(iop_comm *comm) {
    const iop_comm_info info = info_of(comm);
    float value = (float)info.rank + 1;
    EXPECT_OK(sum_floats(comm, &value, 1));
    EXPECT_NEAR(value, info.ranks * (info.ranks + 1) / 2.0, 0);
}

static _Noreturn void be_rank(const job *j, iop_context *ctx, const char *name, int32_t rank) {
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failure must not go on to the next test in this process */
    member self = {.ctx = ctx,
                   .options = {.struct_size = sizeof self.options,
                               .name = name,
                               .buffer_bytes = j->buffer_bytes,
                               .timeout = PATIENCE,
                               .rank = rank,
                               .ranks = j->ranks},
                   .rank = rank,
                   .ranks = j->ranks,
                   .variant = j->variant};
    if (!j->creates_itself) EXPECT_OK(iop_comm_create(ctx, &self.options, &self.comm));
    j->run(&self);
    iop_comm_destroy(self.comm);
    iop_context_destroy(ctx);
    exit(EXIT_SUCCESS);
}

void run_job(job j) {
    char name[IOP_COMM_NAME_SIZE];
    EXPECT_OK(iop_comm_unique_name(name));
    iop_context *ctx = single_threaded_context(NULL);
    pid_t children[IOP_COMM_MAX_RANKS];
    (void)fflush(NULL);
    for (int32_t rank = 0; rank < j.ranks; rank++) {
        children[rank] = fork();
        EXPECT(children[rank] >= 0, "cannot fork");
        if (children[rank] == 0) be_rank(&j, ctx, name, rank);
    }
    iop_context_destroy(ctx);
    int32_t failed = -1;
    for (int32_t rank = 0; rank < j.ranks; rank++) {
        int status = 0;
        EXPECT(waitpid(children[rank], &status, 0) == children[rank], "cannot wait for rank %d", rank);
        const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        if (j.killed >> rank & 1 ? !killed : status != 0) failed = rank;
    }
    EXPECT(failed < 0, "rank %d of %d failed in variant %" PRId64, failed, j.ranks, j.variant);
}
