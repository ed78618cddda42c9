#ifndef CASES_CLOCK_H
#define CASES_CLOCK_H

#include <time.h>

/* Seconds from some fixed moment. */
static inline double clock_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

#endif
