/* The inner loops that measure a CPU's limits, on one thread. */
#ifndef BENCH_PROBE_LOOPS_H
#define BENCH_PROBE_LOOPS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PROBE_MAX_STREAMS 8
#define PROBE_STEP_BYTES 128

typedef struct probe_pattern {
    size_t streams;    /* the range is walked as this many equal parts at once */
    size_t prefetch;   /* bytes ahead; 0 leaves it to the hardware */
    bool bypass_cache; /* stores are non-temporal */
} probe_pattern;

/* Pointers are aligned to 64 bytes, and `bytes` is a multiple of the streams times PROBE_STEP_BYTES. */
typedef void probe_memory_fn(char *destination, const char *source, size_t bytes, probe_pattern pattern);

typedef struct probe_loops {
    const char *isa;
    probe_memory_fn *read; /* of `source` */
    probe_memory_fn *copy;
    probe_memory_fn *update; /* of `destination` */
    /* Runs `steps` rounds of independent f32 multiply-adds, and returns how many operations that was. */
    double (*multiply_add)(int64_t steps, bool many_chains);
    /* The same for products of 8-bit integers that reach a 32-bit sum at every step. */
    double (*multiply_add_integers)(int64_t steps, bool many_chains, bool widened_first);
} probe_loops;

extern const probe_loops probe_loops_generic, probe_loops_avx2;

#endif
