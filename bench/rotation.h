/* Runs a call on so many copies of its data that the caches hold little of it. */
#ifndef BENCH_ROTATION_H
#define BENCH_ROTATION_H

#include "cost.h"
#include "probes.h"
#include "workloads.h"

#define MAX_COPIES 256
#define SLOW_CALL_SECONDS 2.0 /* a call that takes longer is timed once */

typedef struct subject {
    call (*build)(const void *source, arena *memory); /* makes one more copy of the call and its data */
    const void *source;
    bool as_stored; /* its weights are not packed */
} subject;

subject subject_of(const workload *w);

/* Copies of one call, taken in turn. */
typedef struct rotation {
    arena memory;
    call copies[MAX_COPIES];
    size_t count, next;
    iop_exec exec;
} rotation;

/* In calls->memory, whose context is the machine's. */
bool build_rotation(const probes *machine, const subject *what, rotation *calls, cost *work);

/* Seconds for one call, over `count` of them. The machine may be another with the same backend and fewer threads. */
double time_calls(const probes *machine, rotation *calls, int64_t count);

/* Warms up, and finds how many calls make a sample long enough to time. */
int64_t calibrate(const probes *machine, rotation *calls, double *seconds);

#endif
