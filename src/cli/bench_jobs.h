/* What the operands of `inferop bench` choose to time. */
#ifndef CLI_BENCH_JOBS_H
#define CLI_BENCH_JOBS_H

#include "commands.h"
#include "measure.h"
#include "workloads.h"

/* A workload, or else the case file at `path`. */
typedef struct job {
    struct job *next;
    const char *name; /* fit to print */
    const char *path;
    const workload *built_in;
    bool measured;
    measurement results[MAX_CONTENDERS];
} job;

typedef struct schedule {
    arena memory;
    job *first, **end;
    int count, name_width;
} schedule;

bool plan_jobs(schedule *jobs, const request *r);

#endif
