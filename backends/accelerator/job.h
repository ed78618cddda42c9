/* One operator call as a series of the vendor's kernels. The same code serves the query, as a dry run that only
 * measures the workspace, so what a query accepts is what a run does. The first failure sticks and voids the rest. */
#ifndef IOP_ACCELERATOR_JOB_H
#define IOP_ACCELERATOR_JOB_H

#include <inttypes.h>

#include "accelerator/device.h"

struct acc_job {
    acc_device *device;
    const acc_kernels *kernels;
    void *stream;
    void *capture; /* the vendor's graph that is capturing the stream */
    void *workspace;
    size_t workspace_size;
    size_t used;
    size_t peak;
    iop_status status;
    bool dry;
    bool waits; /* for the stream, so no graph can capture it */
};

acc_job acc_start_job(acc_device *device, void *stream, void *workspace, size_t workspace_size);

/* Whether the job goes on, once it has this result of a call that records its own error. */
bool acc_went_well(acc_job *job, iop_status status);

void acc_fail(acc_job *job, iop_status status, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Unless the condition holds, the call is unsupported; the message completes "backend NAME needs". */
bool acc_needs(acc_job *job, bool condition, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Workspace for one kernel, above all scratch tensors so far. */
void *acc_kernel_workspace(acc_job *job, size_t bytes);

/* A dense tensor in the workspace, until the job ends or `used` is set back. */
iop_tensor acc_scratch(acc_job *job, int32_t dtype, acc_shape shape);
iop_tensor acc_scratch_like(acc_job *job, iop_tensor like, int32_t dtype);
iop_tensor acc_duplicate(acc_job *job, iop_tensor tensor, int32_t dtype);

/* The tensor itself if it is dense and of this type, else a duplicate. */
iop_tensor acc_dense(acc_job *job, iop_tensor tensor, int32_t dtype);

/* Likewise for a result, which acc_deliver then copies to `out` unless it is there. */
iop_tensor acc_result(acc_job *job, iop_tensor out, int32_t dtype);
void acc_deliver(acc_job *job, iop_tensor out, iop_tensor result);

/* out[i] = table[rows[i]], for any strides and types. */
void acc_select_rows(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows);

/* Vendors' kernels trust their indices, so each passes through here first. */
typedef struct acc_indices {
    iop_tensor safe;    /* clamped to [0, count) */
    iop_tensor skipped; /* the mask of those that were outside */
} acc_indices;

/* An index below `lowest`, or from `count` on, makes the next synchronisation report `fault`. */
acc_indices acc_guard(acc_job *job, iop_tensor indices, int64_t lowest, int64_t count, acc_fault fault);

typedef struct acc_operator {
    const char *kernel;
    size_t tensors_end; /* every struct of arguments has its tensors first */
    void (*compose)(acc_job *job, const void *args);
} acc_operator;

iop_status acc_query(const acc_operator *op, const iop_call *call, iop_op_info *info);
iop_status acc_run(const acc_operator *op, const iop_call *call);

/* Defines NAME_query and NAME_run for iop_backend_op. */
#define ACC_OPERATOR(name, last_tensor, compose, kernel)                                                               \
    static const acc_operator name##_operator = {                                                                      \
        kernel, offsetof(iop_##name##_args, last_tensor) + sizeof(iop_tensor), compose};                               \
    static iop_status name##_query(const iop_call *call, iop_op_info *info) {                                          \
        return acc_query(&name##_operator, call, info);                                                                \
    }                                                                                                                  \
    static iop_status name##_run(const iop_call *call, iop_op_info *info) {                                            \
        (void)info;                                                                                                    \
        return acc_run(&name##_operator, call);                                                                        \
    }

#define ACC_ENTRY(name)                                                                                                \
    { #name, name##_query, name##_run }

#endif
