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

extern const probe_loops probe_loops_generic, probe_loops_avx2, probe_loops_avx512, probe_loops_neon;

/* As multiply_add, for one instruction on bf16 or int8. */
typedef double probe_dots_fn(int64_t steps);
probe_dots_fn probe_avxvnni, probe_avx512_vnni, probe_avx512_bf16, probe_amx_bf16, probe_amx_int8;
probe_dots_fn probe_neon_dotprod, probe_neon_i8mm, probe_neon_bf16;

#define UNROLLED _Pragma("GCC unroll 24")

/* Makes the compiler forget a vector's value, so that it cannot move a product out of its loop. */
#if defined(__SSE2__)
#define FORGET(vector) __asm__ volatile("" : "+v"(vector))
#elif defined(__aarch64__)
#define FORGET(vector) __asm__ volatile("" : "+w"(vector))
#else
#define FORGET(vector) __asm__ volatile("" : "+m"(vector))
#endif

#endif
