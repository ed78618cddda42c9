/* Random shapes around a workload, and which of them stand out. docs/scaling.md describes the sweep. */
#ifndef BENCH_NEIGHBOURS_H
#define BENCH_NEIGHBOURS_H

#include "workloads.h"

#define NEIGHBOURS 5

/* Depends on the seed, the index and the workload's name alone. Types and options stay as they are. */
workload random_neighbour(const workload *centre, uint64_t seed, int index);

typedef struct sizes_text {
    char text[256];
} sizes_text;

/* Such as "tokens=3 n=2900 k=4011", in the names of `workload`. */
sizes_text describe_sizes(const workload *w);

/* The neighbour of `index` with the median share: of the middle two, the higher. */
int typical_neighbour(const double shares[NEIGHBOURS], int index);

static inline bool is_cliff(double share, double neighbours_share) {
    return share < neighbours_share / 2;
}

/* A call that stays on one thread takes the same time with more, give or take this much. */
#define THREADS_NOISE 1.05

static inline bool is_slowed_by_threads(double seconds, double seconds_on_one) {
    return seconds > THREADS_NOISE * seconds_on_one;
}

#endif
