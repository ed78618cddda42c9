/* Times a call beside the probes that bound it. docs/cli.md describes the method. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "probes.h"

/* A share of its limit above this means that the probe, not the kernel, is at fault. */
#define PROBE_FAULT_SHARE 1.05

typedef struct subject {
    call (*build)(const void *source, arena *memory); /* makes one more copy of the call and its data */
    const void *source;
    bool as_stored; /* its weights are not packed */
} subject;

typedef struct measurement {
    const char *op;
    char kernel[IOP_KERNEL_NAME_SIZE];
    double seconds; /* the median */
    double limit_seconds;
    probe_kind bound; /* the probe that sets the limit... */
    double rate;      /* ...and what it measured */
    double footprint; /* bytes that the calls rotate through */
} measurement;

bool measure(probes *machine, const subject *what, measurement *result, problem *why);

#endif
