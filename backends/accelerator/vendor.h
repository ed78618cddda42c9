/* What a vendor's adapter supplies. The operators in this folder are composed of it. */
#ifndef IOP_ACCELERATOR_VENDOR_H
#define IOP_ACCELERATOR_VENDOR_H

#include "accelerator/views.h"

#define ACC_TRY(expression)                                                                                            \
    do {                                                                                                               \
        const iop_status tried = (expression);                                                                         \
        if (tried != IOP_OK) return tried;                                                                             \
    } while (0)

typedef struct acc_device acc_device;
typedef struct acc_job acc_job;
typedef struct acc_attention acc_attention;
typedef struct acc_batch acc_batch;

typedef struct acc_runtime {
    /* The plug-in's own table, with its optional functions. */
    const iop_backend_device *device;
    iop_status (*bind)(acc_device *device); /* makes it the calling thread's device */
    iop_status (*wait_for_stream)(acc_device *device, void *stream);
    iop_status (*wait_for_event)(acc_device *device, void *event);
    iop_status (*owns)(acc_device *device, const void *memory, bool *on_device);
} acc_runtime;

/* Each queues work on the job's stream, or in a query only notes the workspace, and does nothing once the job has
 * failed. Tensors are dense and of one type, unless stated. Masks are ACC_BOOL. No index is checked. */
typedef struct acc_kernels {
    /* Any strides and types; `from` is broadcast. */
    void (*copy)(acc_job *job, iop_tensor to, iop_tensor from);
    void (*fill)(acc_job *job, iop_tensor x, double value);
    /* The mask has x's rank, and is broadcast. */
    void (*fill_where)(acc_job *job, iop_tensor x, iop_tensor mask, double value);
    void (*select_rows)(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows);
    void (*clamp)(acc_job *job, iop_tensor out, iop_tensor indices, int64_t low, int64_t high);
    void (*differ)(acc_job *job, iop_tensor mask, iop_tensor a, iop_tensor b);
    void (*any)(acc_job *job, iop_tensor one, iop_tensor mask);
    /* `b` is broadcast, and `out` may be `a`. */
    void (*add)(acc_job *job, iop_tensor out, iop_tensor a, iop_tensor b);
    /* out [H, M, N] = x [H, M, K] * transpose(weight [H, N, K]) */
    void (*multiply)(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor weight);
    /* x [T, H, R]; cos and sin [T, R] hold each pair's value at both of its places. */
    void (*rotate)(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor cos, iop_tensor sin, int32_t style);
    /* Slots are i32, in range or -1. Caches are as backend.h has them; one that the vendor cannot take fails the job.
     */
    void (*write_cache)(acc_job *job, const iop_kv_write_args *args, int32_t cache_layout);
    /* `batch` is NULL in a query. */
    void (*attend)(acc_job *job, const acc_attention *problem, const acc_batch *batch);
} acc_kernels;

typedef struct acc_vendor {
    size_t state_size;
    /* Loads the vendor's libraries, and calls acc_start_device. `stop`, if there is one, follows however far that got.
     */
    iop_status (*start)(acc_device *device);
    void (*stop)(acc_device *device);
    const acc_runtime *runtime;
    const acc_kernels *kernels;
    bool rotates_halves;    /* besides interleaved pairs */
    bool multiplies_16_bit; /* besides f32 */
    /* Optional: a weight that the vendor's packer laid out, as [1, rows, columns]. */
    iop_tensor (*unpacked)(acc_job *job, const iop_weight *weight);
    /* Optional: the vendor's graph that is capturing the calling thread's work, or NULL. */
    void *(*capture)(void);
    /* With it: pinned memory that the capture owns, for the next call of `attend`. */
    void *(*capture_memory)(acc_job *job, size_t bytes);
} acc_vendor;

/* The adapter's table. */
const iop_backend *acc_backend(void);

/* entry.c has all that differs between a backend and its stub. */
extern const char acc_backend_name[];
extern const bool acc_uses_stub;

#endif
