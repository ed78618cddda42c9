/* What the adapter calls: the C functions of Kunlun's runtime, and a C face for its C++ operators. shim/shim.cpp
 * implements that face on the vendor's SDK, and the stub implements both. docs/kunlun.md has the sources.
 * Every function returns 0 or the vendor's code. */
#ifndef IOP_KUNLUN_XPU_H
#define IOP_KUNLUN_XPU_H

#include "inferop/tensor.h"

/* X(name, parameters...) */
#define XPU_RUNTIME_FUNCTIONS(X)                                                                                       \
    X(xpu_device_count, int *count)                                                                                    \
    X(xpu_set_device, int device)                                                                                      \
    X(xpu_malloc, void **memory, uint64_t bytes, int kind)                                                             \
    X(xpu_free, void *memory)                                                                                          \
    X(xpu_host_alloc, void **memory, uint64_t bytes, unsigned flags)                                                   \
    X(xpu_host_free, void *memory)                                                                                     \
    X(xpu_stream_create, void **stream)                                                                                \
    X(xpu_stream_destroy, void *stream)                                                                                \
    X(xpu_wait, void *stream)                                                                                          \
    X(xpu_event_create, void **event)                                                                                  \
    X(xpu_event_destroy, void *event)                                                                                  \
    X(xpu_event_record, void *event, void *stream)                                                                     \
    X(xpu_event_wait, void *event)                                                                                     \
    X(xpu_stream_wait_event, void *stream, void *event)

/* The runtime's values, which the shim checks against the SDK where it can. Codes may come negated. */
enum { IOP_XPU_MAIN_MEMORY = 0 };
enum {
    IOP_XPU_BAD_DEVICE = 701,
    IOP_XPU_NO_MEMORY = 705,
    IOP_XPU_BAD_PARAMETER = 707,
    IOP_XPU_UNSUPPORTED = 712,
    IOP_XPU_KERNEL_FAULT = 714
};

/* Changes with anything below. */
enum { IOP_XPU_SHIM_VERSION = 1 };

/* As a tensor's dtype: a C++ bool. */
enum { IOP_XPU_BOOL = 100 };

/* The vendor's kernels read lengths on both sides. */
typedef struct iop_xpu_lengths {
    const int32_t *host;
    int32_t *device;
    int64_t count;
} iop_xpu_lengths;

/* In f16 or bf16. Causal masks are aligned at each sequence's end. */
typedef struct iop_xpu_attention {
    iop_tensor q, out;      /* [T, H, D] */
    iop_tensor k, v;        /* caches [blocks, Hkv, block_size, D], or without a table [S, Hkv, D] in bf16 */
    iop_tensor block_table; /* i32 [B, width], or absent */
    iop_xpu_lengths q_starts, kv_starts, kv_lens;
    int64_t most_queries, most_keys;
    float scale;
    int32_t causal;
} iop_xpu_attention;

/* One of the vendor's operators each, queued on `stream`. Tensors are dense and of one type, and those of an
 * elementwise function have one shape, unless stated. No index is checked. */
#define XPU_SHIM_FUNCTIONS(X)                                                                                          \
    X(iop_xpu_shim_version, int *version)                                                                              \
    /* Frees what the shim keeps for a stream that is about to be destroyed. */                                        \
    X(iop_xpu_forget_stream, void *stream)                                                                             \
    /* `kind` is an iop_copy_kind. */                                                                                  \
    X(iop_xpu_copy, void *stream, void *to, const void *from, uint64_t bytes, int32_t kind)                            \
    /* One side of each has any strides, zero too if it is read. */                                                    \
    X(iop_xpu_read_view, void *stream, const iop_tensor *dense, const iop_tensor *view)                                \
    X(iop_xpu_write_view, void *stream, const iop_tensor *view, const iop_tensor *dense)                               \
    /* Between f32 and a 16-bit type, or between i32 and i64. */                                                       \
    X(iop_xpu_cast, void *stream, const iop_tensor *to, const iop_tensor *from)                                        \
    X(iop_xpu_fill, void *stream, const iop_tensor *x, double value)                                                   \
    X(iop_xpu_select, void *stream, const iop_tensor *out, const iop_tensor *mask, const iop_tensor *if_set,           \
      const iop_tensor *otherwise)                                                                                     \
    X(iop_xpu_gather, void *stream, const iop_tensor *out, const iop_tensor *table, const iop_tensor *rows)            \
    /* The next four take indices; count_up and arg_max give i64. */                                                   \
    X(iop_xpu_clamp, void *stream, const iop_tensor *out, const iop_tensor *x, int64_t low, int64_t high)              \
    X(iop_xpu_differ, void *stream, const iop_tensor *mask, const iop_tensor *a, const iop_tensor *b)                  \
    X(iop_xpu_count_up, void *stream, const iop_tensor *out)                                                           \
    X(iop_xpu_arg_max, void *stream, const iop_tensor *one, const iop_tensor *x)                                       \
    X(iop_xpu_any, void *stream, const iop_tensor *one, const iop_tensor *mask)                                        \
    /* f32 or i64 */                                                                                                   \
    X(iop_xpu_add, void *stream, const iop_tensor *out, const iop_tensor *a, const iop_tensor *b)                      \
    /* f32: out [M, N] = x [M, K] * transpose(weight [N, K]) */                                                        \
    X(iop_xpu_multiply, void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *weight)            \
    /* Interleaved pairs of x [T, H, R], by cos and sin [T, R]. */                                                     \
    X(iop_xpu_rotate, void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *cos,                 \
      const iop_tensor *sin)                                                                                           \
    /* f16 or bf16: k and v [T, Hkv, D] into caches [blocks, Hkv, block_size, D], at i32 slots that all exist. */      \
    X(iop_xpu_write_cache, void *stream, const iop_tensor *k, const iop_tensor *v, const iop_tensor *slots,            \
      const iop_tensor *k_cache, const iop_tensor *v_cache)                                                            \
    X(iop_xpu_prefill, void *stream, const iop_xpu_attention *attention)                                               \
    /* Paged, with one query a sequence. */                                                                            \
    X(iop_xpu_decode, void *stream, const iop_xpu_attention *attention)

#define XPU_DECLARE(name, ...) IOP_API int name(__VA_ARGS__);

/* What the vendor's attention is known to take. */
enum { IOP_XPU_HEAD_SIZE = 128, IOP_XPU_MAX_BLOCK_SIZE = 512 };

#endif
