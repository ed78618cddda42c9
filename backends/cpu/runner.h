/* The one place where work meets threads: OpenMP's, or the caller's pool. */
#ifndef IOP_CPU_RUNNER_H
#define IOP_CPU_RUNNER_H

#include "inferop/backend.h"

#define IOP_MAX_PHASES 8

/* Work is counted in bytes streamed, and this many multiply-adds take about as long as one of those. */
#define IOP_PRODUCTS_PER_BYTE 2

/* Less work than this, a few microseconds, is not worth handing to another thread. */
#define IOP_LEAST_TASK_BYTES INT64_C(49152)

typedef struct iop_phase {
    iop_task_fn *run;
    int64_t tasks; /* independent, and started roughly in order; a phase without any costs nothing */
} iop_phase;

/* Runs each phase after all of the one before. Worker numbers are below call->threads. If `useful_threads` is 1,
 * the calling thread does it all. */
void iop_run_phases(const iop_call *call, int64_t useful_threads, void *job, const iop_phase *phases, int32_t count);

/* How many threads this much work can keep busy. */
int64_t iop_useful_threads(const iop_call *call, double work_bytes);

typedef void iop_range_fn(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker);

/* Runs [0, items) in ranges whose size suits the work and the threads. */
void iop_run_ranges(const iop_call *call, const void *job, iop_range_fn *run, int64_t items, int64_t item_bytes);

#endif
