/* Starting the ranks, by this program or by mpirun, and ending them with one account of what went wrong. */
#ifndef GENERATE_LAUNCH_H
#define GENERATE_LAUNCH_H

#include <sys/types.h>

#include "group.h"
#include "problem.h"

typedef struct launch_options {
    int64_t ranks; /* 0 if not given */
    split_mode mode;
    double timeout; /* 0 for the library's default */
    bool under_mpi; /* set by find_ranks */
} launch_options;

typedef struct launch {
    rank_group group;
    iop_comm *control; /* still works when a rank has given up the group's communicator */
    pid_t children[IOP_COMM_MAX_RANKS];
    int32_t child_count;
    bool is_child;
} launch;

/* Settles `ranks`, which mpirun may have chosen. */
bool find_ranks(launch_options *options, problem *why);

/* Binds the process to its share of the machine. With `sets_threads`, the context gets that share's threads.
 * Call launch_finish whatever the result; a zeroed launch may be finished too. */
bool launch_start(launch *l, const launch_options *options, char **argv, iop_context *ctx, bool sets_threads,
                  problem *why);

/* Prints the job's failure, if any, on one line; only if ranks are lost does each of the others print its own.
 * Returns whether all went well on all ranks. */
bool launch_finish(launch *l, problem *why);

#endif
