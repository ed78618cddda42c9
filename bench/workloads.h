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
    int64_t value_size;              /* (head_size) */
    int64_t plain_size, rotary_size; /* of an MLA query's heads, whose head_size is the latent's (128, 64) */
    int64_t tokens;                  /* rows; for attention, queries of each sequence (1) */
    int64_t sequences;               /* (1) */
    int64_t context;                 /* keys of each sequence, its queries included (the queries alone) */
    int64_t chunk;                   /* the queries of one more sequence, which is in its prefill */
    int64_t window;
    /* A weight's rows and columns; `n` alone is a row's width. For experts and MLA, `k` is the hidden size, and `n` the
     * inner size or the query rank, if there is one. */
    int64_t n, k;
    int64_t experts, top_k;
    int64_t groups;     /* of experts, whose scores are then sigmoids with a bias */
    int64_t top_groups; /* (half of them) */
    int64_t group_rows; /* rows that share an fp8 scale (128) */
    int64_t group_size; /* columns that share a scale (128; for int8, all) */
    int32_t format;     /* of the weights */
    int32_t activations;
    int32_t quant_mode;
    int32_t dtype;       /* (bf16) */
    int32_t cache_dtype; /* (dtype) */
    bool as_stored;      /* the weight is not packed */
    bool head_major;     /* the cache is [blocks, heads, block_size, D] in memory */
    bool residual;
    bool zeros;        /* int4 has zero points */
    bool plain_w_uk;   /* MLA takes w_uk, which cannot be packed, in place of w_uk_t */
    bool same_experts; /* every token chooses the same ones */
    bool device_only;  /* too large to be among a host's defaults */
};

extern const workload workloads[];
extern const size_t workload_count;

workload_builder build_rope, build_norm_rope_cache, build_rms_norm, build_gated_activation, build_linear,
    build_attention, build_mla_attention, build_mla_preprocess, build_moe_route, build_moe_experts;

/* On the device. Floats have either sign and magnitudes from 1/8 to 2; 8-bit integers take every value. */
iop_tensor random_tensor(arena *memory, iop_tensor like);

/* The same, with each element's bits in [first, first + patterns). */
iop_tensor random_bit_patterns(arena *memory, iop_tensor like, uint32_t first, uint32_t patterns);

/* Depends on the state alone, and moves it on. */
uint32_t next_random(uint64_t *state);

/* On the host: the numbers below `count`, shuffled. */
int32_t *random_order(arena *memory, int64_t count);

#endif
