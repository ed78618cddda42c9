/* Contexts, which choose a backend, and what a single call may override. */
#ifndef INFEROP_CONTEXT_H
#define INFEROP_CONTEXT_H

#include "tensor.h"

#define IOP_MAX_THREADS 4096
#define IOP_KERNEL_NAME_SIZE 64

/* Any number of threads may call operators on one context at once. */
typedef struct iop_context iop_context;

typedef void iop_task_fn(void *job, int64_t task, int32_t worker);

/* The caller's threads, in place of OpenMP. */
typedef struct iop_thread_pool {
    size_t struct_size;
    /* Calls run(job, task, worker) once for each task in [0, tasks), in any order, and returns when all are done.
     * `worker` is in [0, threads), and no two tasks run with the same worker number at the same time. */
    void (*parallel_for)(void *user, int64_t tasks, iop_task_fn *run, void *job);
    void *user;
    int64_t threads;
} iop_thread_pool;

typedef struct iop_context_options {
    size_t struct_size;
    const char *backend;         /* default: IOP_BACKEND, else "cpu" */
    const char *isa;             /* for "cpu"; default: IOP_ISA, else the best that this CPU has */
    const iop_thread_pool *pool; /* copied; default: OpenMP */
    int32_t threads;             /* default: IOP_THREADS, else the cores that the affinity mask and quota allow */
    int32_t device_index;
    int32_t batch_invariant; /* a token's bits depend neither on its batch nor on how its sequence was split */
    int32_t allow_bf16;      /* products may round f32 and f16 operands to bf16 */
} iop_context_options;

/* The strings last as long as the context. */
typedef struct iop_context_info {
    size_t struct_size;
    const char *backend;
    const char *isa;         /* empty where the backend has no choice of kernels */
    const char *device_name; /* the accelerator, or for a host backend the CPU */
    int32_t device_kind;
    int32_t device_index;
    int32_t threads;
    int32_t batch_invariant;
    int32_t allow_bf16;
    int32_t reserved;
} iop_context_info;

/* The host, as far as this process may use it. What cannot be found out is 0. */
typedef struct iop_host_info {
    size_t struct_size;
    const char *cpu_name;
    int64_t l1_bytes;         /* of one core */
    int64_t l2_bytes;         /* of one core */
    int64_t last_level_bytes; /* of all cores together */
    int32_t cores;
    int32_t hardware_threads;
    int32_t numa_nodes;
    int32_t default_threads;
} iop_host_info;

/* Where one call runs. NULL, or a zero field, means the context's own.
 *
 * Given a workspace of the size that the operator's query names, at any alignment, a call allocates nothing. Without
 * one the context lends its own, which grows as needed; on a device it serves the context's own stream only. */
typedef struct iop_exec {
    size_t struct_size;
    void *stream;    /* from iop_stream_create, or the vendor's own handle, such as a cudaStream_t */
    void *workspace; /* on the context's device */
    size_t workspace_size;
    const iop_thread_pool *pool;
} iop_exec;

/* What a query tells. A query reads shapes, types and the thread count, never data. It returns IOP_ERR_UNSUPPORTED,
 * with the reason in iop_last_error(), if the backend cannot run the call. */
typedef struct iop_op_info {
    size_t struct_size;
    size_t workspace_size; /* enough for any contents, and for any call with the same options and no larger size */
    char kernel[IOP_KERNEL_NAME_SIZE];
    int32_t capturable; /* the device's own graph can capture the call and replay it with new contents */
    int32_t deferred;   /* a host backend leaves the call to "cpu" */
} iop_op_info;

/* `options` may be NULL. */
IOP_API iop_status iop_context_create(const iop_context_options *options, iop_context **ctx);

/* NULL is allowed. Release the context's weights, tables and device objects first. */
IOP_API void iop_context_destroy(iop_context *ctx);

/* Takes effect for calls that start later; 0 restores the default. More threads may need a larger workspace. */
IOP_API iop_status iop_context_set_threads(iop_context *ctx, int32_t threads);

IOP_API iop_status iop_context_get_info(const iop_context *ctx, iop_context_info *info);
IOP_API iop_status iop_host_get_info(iop_host_info *info);

/* The names that this library knows, by index from 0, then NULL. Creating a context tells whether one works here. */
IOP_API const char *iop_backend_name(int32_t index);
IOP_API const char *iop_isa_name(int32_t index);

#endif
