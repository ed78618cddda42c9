/* What the drivers share. A driver tiles an operator, spreads it over threads and lays out its workspace; the
 * arithmetic is the kernels'. */
#ifndef IOP_CPU_DRIVER_H
#define IOP_CPU_DRIVER_H

#include "common/tensor_access.h"
#include "cpu/runner.h"
#include "kernels.h"
#include "quantised.h"

typedef struct iop_cpu {
    iop_kernels kernels;
    iop_quantised_kernels quantised;
    bool batch_invariant;
    bool allow_bf16;
} iop_cpu;

typedef iop_status iop_driver_fn(const iop_call *call, iop_op_info *info);

iop_driver_fn iop_cpu_rope_query, iop_cpu_rope;
iop_driver_fn iop_cpu_kv_write_query, iop_cpu_kv_write;
iop_driver_fn iop_cpu_norm_rope_cache_query, iop_cpu_norm_rope_cache;
iop_driver_fn iop_cpu_cache_gather_query, iop_cpu_cache_gather;
iop_driver_fn iop_cpu_cache_copy_query, iop_cpu_cache_copy;
iop_driver_fn iop_cpu_attention_query, iop_cpu_attention;
iop_driver_fn iop_cpu_merge_attention_query, iop_cpu_merge_attention;
iop_driver_fn iop_cpu_linear_query, iop_cpu_linear;
iop_driver_fn iop_cpu_gather_rows_query, iop_cpu_gather_rows;
iop_driver_fn iop_cpu_rms_norm_query, iop_cpu_rms_norm;
iop_driver_fn iop_cpu_gated_activation_query, iop_cpu_gated_activation;
iop_driver_fn iop_cpu_scale_add_query, iop_cpu_scale_add;
iop_driver_fn iop_cpu_moe_route_query, iop_cpu_moe_route;
iop_driver_fn iop_cpu_moe_experts_query, iop_cpu_moe_experts;
iop_driver_fn iop_cpu_mla_preprocess_query, iop_cpu_mla_preprocess;
iop_driver_fn iop_cpu_mla_attention_query, iop_cpu_mla_attention;

/* Values that a driver widens on its stack at a time. */
#define IOP_PIECE INT64_C(1024)

static inline const iop_cpu *iop_cpu_of(const iop_call *call) {
    return call->state;
}

static inline const iop_kernels *iop_kernels_of(const iop_call *call) {
    return &iop_cpu_of(call)->kernels;
}

/* Answers a query. The kernel is NAME_ISA, or NAME_ENGINE if there is an engine; the workspace is `shared_bytes` and
 * then a scratch for each worker. */
iop_status iop_answer_for(const iop_call *call, iop_op_info *info, const char *name, const iop_word_engine *engine,
                          int64_t shared_bytes, int64_t scratch_bytes);

static inline iop_status iop_answer(const iop_call *call, iop_op_info *info, const char *name, int64_t shared_bytes,
                                    int64_t scratch_bytes) {
    return iop_answer_for(call, info, name, NULL, shared_bytes, scratch_bytes);
}

/* Hands out memory in cache lines. Without `memory` it only counts, so one function both sizes and lays out. */
typedef struct iop_arena {
    char *memory;
    int64_t used;
} iop_arena;

static inline void *iop_take(iop_arena *arena, int64_t count, size_t element_bytes) {
    void *taken = arena->memory ? arena->memory + arena->used : NULL;
    arena->used += iop_round_up(count * (int64_t)element_bytes, 64);
    return taken;
}

static inline float *iop_take_floats(iop_arena *arena, int64_t count) {
    return iop_take(arena, count, sizeof(float));
}

/* `shared_bytes` is what the query was answered with. */
static inline iop_arena iop_scratch_of(const iop_call *call, int64_t shared_bytes, int32_t worker) {
    if (!call->workspace) return (iop_arena){NULL, 0};
    const int64_t each = ((int64_t)call->workspace_size - shared_bytes) / call->threads;
    return (iop_arena){(char *)call->workspace + shared_bytes + worker * each, 0};
}

/* Output that no cache will still hold when it is read is written past them, which saves reading it first. */
static inline bool iop_should_bypass_cache(const iop_call *call, const iop_tensor *written) {
    const int64_t cached_per_thread = INT64_C(4) << 20;
    return iop_row_count(written) * iop_row_length(written) * iop_element_bytes(written->dtype) >
           call->threads * cached_per_thread;
}

/* Begins a function that only prefetches. Unless it is inlined, gcc drops its calls as having no effect. */
#define IOP_PREFETCHER static inline __attribute__((always_inline)) void

#define IOP_STREAMS 4

/* Which of `count` rows to read at each turn. Neighbouring turns take different quarters, which makes the rows a few
 * long streams: the hardware prefetches those faster than one. */
static inline int64_t iop_row_read_at(int64_t turn, int64_t count) {
    const int64_t quarter = count / IOP_STREAMS;
    return turn < quarter * IOP_STREAMS ? turn % IOP_STREAMS * quarter + turn / IOP_STREAMS : turn;
}

/* n values of a tensor from `offset`, as f32: in place if they are that already, else in `buffer`. */
static inline const float *iop_floats_of(const iop_kernels *k, const iop_tensor *tensor, int64_t offset, int64_t n,
                                         float *buffer) {
    if (tensor->dtype == IOP_F32) return iop_at(tensor, offset);
    k->widen(tensor->dtype, n, iop_at(tensor, offset), buffer);
    return buffer;
}

/* One token's heads, of a tensor [T, H, D]. */
static inline iop_rows iop_heads_of(const iop_tensor *tensor, int64_t token) {
    return (iop_rows){iop_at(tensor, token * tensor->strides[0]), tensor->shape[1] > 1 ? tensor->strides[1] : 0,
                      tensor->dtype};
}

static inline void *iop_row_of(const iop_rows *rows, int64_t row) {
    return (char *)rows->data + row * rows->stride * iop_element_bytes(rows->dtype);
}

#endif
