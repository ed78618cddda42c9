/* Runs a function as the ranks of one job, each in a process of its own. */
#ifndef TEST_COMM_JOB_H
#define TEST_COMM_JOB_H

#include "inferop/comm.h"
#include "support/expect.h"

#define SMALLEST_BUFFER 4096

/* Long enough for the slowest machine. Only a test that expects a timeout sets a short one. */
#define PATIENCE 120

typedef struct member {
    iop_context *ctx;
    iop_comm *comm;
    iop_comm_options options; /* ready for iop_comm_create */
    int32_t rank, ranks;
    int64_t variant;
} member;

typedef void member_fn(member *self);

typedef struct job {
    member_fn *run;
    int32_t ranks;
    int64_t buffer_bytes;
    int64_t variant;     /* for `run` to read */
    bool creates_itself; /* `run` gets no communicator */
    uint64_t killed;     /* the ranks, as bits, that are expected to end by SIGKILL */
} job;

/* Fails the test unless every rank ends well. */
void run_job(job j);

#define RUN_JOB(function, count, ...) run_job((job){.run = (function), .ranks = (count), __VA_ARGS__})

/* With one thread, at the instruction set `isa` or else the best. */
iop_context *single_threaded_context(const char *isa);

iop_comm_info info_of(const iop_comm *comm);
void pause_for(double seconds);

/* Sums `count` floats in place. */
iop_status sum_floats(iop_comm *comm, float *values, int64_t count);

/* That the communicator has its ranks, and is in step. */
void expect_working(iop_comm *comm);

/* iop_comm_CALL with these fields. */
#define CALL(comm, call, ...)                                                                                          \
    iop_comm_##call(comm, &(iop_comm_##call##_args){.struct_size = sizeof(iop_comm_##call##_args), __VA_ARGS__}, NULL)

#endif
