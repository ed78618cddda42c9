/* Times a call beside the probes that bound it. docs/cli.md describes the method. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include "rotation.h"

/* A share of its limit above this means that the probe, not the kernel, is at fault. */
#define PROBE_FAULT_SHARE 1.05

typedef struct measurement {
    const char *op;
    char kernel[IOP_KERNEL_NAME_SIZE];
    double seconds; /* the median */
    double limit_seconds;
    probe_kind bound;                     /* the probe that sets the limit... */
    double rate;                          /* ...and what it measured */
    double footprint;                     /* bytes that the calls rotate through */
    double bytes, operations;             /* unavoidable in one call */
    double bandwidth, peak, integer_peak; /* what its probes measured; 0 for one that did not run */
} measurement;

static inline bool is_cached(const probes *machine, const measurement *result) {
    return result->footprint < (double)machine->rotation_bytes;
}

#define MAX_CONTENDERS 2

/* One backend's turn at a subject. */
typedef struct contender {
    probes *machine;
    measurement result;
    problem why;
} contender;

/* The contenders take turns round by round, so that they meet the same noise. Stops at the first that fails, and
 * returns it; NULL if all were measured. */
const contender *measure(const subject *what, contender *contenders, int count);

/* The probe that bounds the call's bytes, and the one that bounds its products of floats. */
probe_kind memory_probe(const cost *work);
probe_kind float_probe(const cost *work);

/* Sorts the values, of which there is at least one. */
double median(double *values, size_t count);

#endif
