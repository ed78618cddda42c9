/* A quick look at a call's time and share, to find the few that deserve measure.h. */
#ifndef BENCH_SCREENING_H
#define BENCH_SCREENING_H

#include "measure.h"

/* Machines with one backend, of which the first has the most threads. Their probes run once, for all calls. */
typedef struct screen {
    probes *machines;
    int count;
    double rates[MAX_CONTENDERS][PROBE_INTEGER_PEAK + 1]; /* by probe_kind */
} screen;

/* By machine. */
typedef struct timings {
    double seconds[MAX_CONTENDERS];
    double shares[MAX_CONTENDERS];
} timings;

bool screen_create(screen *s, probes *machines, int count, problem *why);

/* The best of a few samples, which the machines take in turns on the same data. */
bool screen_subject(const screen *s, const subject *what, timings *result, problem *why);

#endif
