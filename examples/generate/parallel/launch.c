#include "launch.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "options.h"

/* How a child learns its place. It runs the program anew, because OpenMP does not survive a bare fork. */
#define RANK_VARIABLE "IOP_GENERATE_RANK"
#define NAME_VARIABLE "IOP_GENERATE_JOB"

bool find_ranks(launch_options *options, problem *why) {
    const char *variable = getenv("OMPI_COMM_WORLD_SIZE") ? "OMPI_COMM_WORLD_SIZE" : "PMI_SIZE"; /* or MPICH's */
    const char *text = getenv(variable);
    int64_t launched = 1;
    if (text && options->ranks != 1 && !parse_count(variable, text, 1, IOP_COMM_MAX_RANKS, &launched, why))
        return false;
    options->under_mpi = launched > 1;
    if (options->ranks == 0) options->ranks = launched;
    return !options->under_mpi || options->ranks == launched ||
           FAIL(why, "--ranks is %" PRId64 ", but mpirun started %" PRId64, options->ranks, launched);
}

static bool spawn_children(launch *l, char **argv, const char *name, int32_t ranks, problem *why) {
    int error = setenv(NAME_VARIABLE, name, 1) ? errno : 0;
    for (int32_t rank = 1; rank < ranks && !error; rank++) {
        char number[16];
        snprintf(number, sizeof number, "%" PRId32, rank);
        error = setenv(RANK_VARIABLE, number, 1) ? errno : 0;
        if (!error) error = posix_spawn(&l->children[l->child_count], "/proc/self/exe", NULL, NULL, argv, environ);
        l->child_count += !error;
    }
    if (error) problem_record(why, IOP_ERR_BACKEND, "cannot start rank %d: %s", l->child_count + 1, strerror(error));
    return !error;
}

/* `name` is room for a new one. */
static bool take_place(launch *l, char **argv, iop_comm_options *o, char *name, problem *why) {
    const char *rank_text = getenv(RANK_VARIABLE);
    o->name = getenv(NAME_VARIABLE);
    l->is_child = rank_text && o->name;
    if (!l->is_child) {
        o->name = name;
        return succeeded(why, iop_comm_unique_name(name)) && spawn_children(l, argv, name, o->ranks, why);
    }
    int64_t rank = 0;
    const bool valid = parse_count(RANK_VARIABLE, rank_text, 1, o->ranks - 1, &rank, why);
    o->rank = (int32_t)rank;
    return valid;
}

bool launch_start(launch *l, const launch_options *options, char **argv, iop_context *ctx, bool sets_threads,
                  problem *why) {
    if (options->ranks == 1) return true;
    char name[IOP_COMM_NAME_SIZE];
    iop_placement placement = {.struct_size = sizeof placement};
    iop_comm_options o = {.struct_size = sizeof o, .placement = &placement, .timeout = options->timeout};
    if (options->under_mpi) {
        o.transport = IOP_TRANSPORT_MPI;
    } else {
        o.ranks = (int32_t)options->ranks;
        if (!take_place(l, argv, &o, name, why)) return false;
    }
    iop_comm_info info = {.struct_size = sizeof info};
    if (!succeeded(why, iop_comm_create(ctx, &o, &l->control)) || !succeeded(why, iop_comm_get_info(l->control, &info)))
        return false;
    l->group = (rank_group){.rank = info.rank, .ranks = info.ranks, .mode = options->mode};
    return succeeded(why, iop_comm_split(l->control, 0, 0, &l->group.comm)) &&
           (!sets_threads || succeeded(why, iop_context_set_threads(ctx, placement.threads)));
}

static void print_failure(int32_t rank, const problem *why) {
    if (rank > 0)
        fprintf(stderr, "iop-generate: rank %" PRId32 ": %s\n", rank, why->text);
    else
        fprintf(stderr, "iop-generate: %s\n", why->text);
}

/* The lowest rank that failed by itself, and not just because another did; failing that, one that failed at all. */
static int32_t find_cause(const problem *all, int32_t ranks) {
    int32_t cause = 0;
    for (int32_t rank = ranks - 1; rank >= 0; rank--) {
        const bool by_itself = all[rank].status != IOP_ERR_PEER;
        if (failed(&all[rank]) && (by_itself || !failed(&all[cause]) || all[cause].status == IOP_ERR_PEER))
            cause = rank;
    }
    return cause;
}

/* Returns false if the ranks can no longer reach each other. */
static bool report_together(const launch *l, problem *why) {
    static problem all[IOP_COMM_MAX_RANKS];
    const iop_comm_all_gather_args args = {.struct_size = sizeof args,
                                           .x = iop_tensor_2d(why, IOP_U8, 1, sizeof *why),
                                           .out = iop_tensor_2d(all, IOP_U8, l->group.ranks, sizeof *why)};
    if (why->status == IOP_ERR_TIMEOUT || !succeeded(why, iop_comm_all_gather(l->control, &args, NULL))) return false;
    const int32_t cause = find_cause(all, l->group.ranks);
    *why = all[cause];
    if (!failed(why)) return true;
    if (l->group.rank == 0) print_failure(cause, why);
    iop_comm_barrier(l->control); /* mpirun ends the job as soon as one rank fails */
    return true;
}

static void reap_children(launch *l, problem *why) {
    for (int32_t i = 0; i < l->child_count; i++) {
        int status = 0;
        while (waitpid(l->children[i], &status, 0) < 0 && errno == EINTR) {
        }
        if (failed(why) || !WIFSIGNALED(status)) continue;
        problem_record(why, IOP_ERR_PEER, "rank %" PRId32 " ended by signal %d", i + 1, WTERMSIG(status));
        print_failure(0, why);
    }
}

bool launch_finish(launch *l, problem *why) {
    if (failed(why)) iop_comm_abort(l->group.comm);
    const bool reported = l->control ? report_together(l, why) : l->is_child; /* its parent's meeting failed too */
    if (!reported && failed(why)) {
        print_failure(l->group.rank, why);
        iop_comm_abort(l->control);
        for (int32_t i = 0; i < l->child_count; i++)
            kill(l->children[i], SIGKILL); /* one may have stalled, or still wait for the meeting */
    }
    iop_comm_destroy(l->group.comm);
    iop_comm_destroy(l->control);
    reap_children(l, why);
    return !failed(why);
}
