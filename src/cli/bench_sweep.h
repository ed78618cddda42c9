/* `inferop bench --sweep`: looks for cliffs among random shapes around each workload. */
#ifndef CLI_BENCH_SWEEP_H
#define CLI_BENCH_SWEEP_H

#include "bench_report.h"

/* Whether every job is a workload. */
bool can_sweep(const schedule *jobs, problem *why);

/* A second machine is the first one on one thread. Returns an exit code. */
int run_sweep(const lineup *field, const schedule *jobs, const request *r, problem *why);

#endif
