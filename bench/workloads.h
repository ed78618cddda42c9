/* The built-in workloads, and the calls on random data that they stand for. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include "call.h"

typedef struct workload workload;

/* Makes the call, with new data each time and its weights as stored. */
typedef call workload_builder(const workload *w, arena *memory);

/* A zero means that the size or option does not apply, or has the default given here. */
struct workload {
    const char *name;
    workload_builder *build;
    int64_t q_heads, kv_heads, head_size;
    int64_t tokens;    /* rows; for attention, queries of each sequence (1) */
    int64_t sequences; /* (1) */
    int64_t context;   /* keys of each sequence, its queries included (the queries alone) */
    int64_t chunk;     /* the queries of one more sequence, which is in its prefill */
    int64_t window;
    int64_t n, k;        /* a weight's rows and columns; `n` alone is a row's width */
    int32_t dtype;       /* (bf16) */
    int32_t cache_dtype; /* (dtype) */
    bool as_stored;      /* the weight is not packed */
    bool head_major;     /* the cache is [blocks, heads, block_size, D] in memory */
    bool residual;
    bool device_only; /* too large to be among a host's defaults */
};

extern const workload workloads[];
extern const size_t workload_count;

workload_builder build_rope, build_norm_rope_cache, build_rms_norm, build_gated_activation, build_linear,
    build_attention, build_mla_attention;

/* On the device. Floats have either sign and magnitudes from 1/8 to 2; 8-bit integers take every value. */
iop_tensor random_tensor(arena *memory, iop_tensor like);

/* On the host: the numbers below `count`, shuffled. */
int32_t *random_order(arena *memory, int64_t count);

#endif
