/* The Ascend adapter's state, and what its files offer each other. */
#ifndef IOP_ASCEND_ASCEND_H
#define IOP_ASCEND_ASCEND_H

#include "accelerator/attention.h"
#include "accelerator/operators.h"
#include "ascend/cann.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): these declare members */
#define CANN_FUNCTION_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
#define CANN_OPERATOR_MEMBERS(name, ...)                                                                               \
    int (*aclnn##name##GetWorkspaceSize)(__VA_ARGS__, CANN_PLAN);                                                      \
    int (*aclnn##name)(CANN_LAUNCH);
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct cann_api {
    CANN_FUNCTIONS(CANN_FUNCTION_MEMBER)
    CANN_OPERATORS(CANN_OPERATOR_MEMBERS)
} cann_api;

typedef struct ascend_device {
    acc_device base;
    cann_api api;
    void *causal_mask;
} ascend_device;

static inline const cann_api *ascend_api(const void *state) {
    return &((const ascend_device *)state)->api;
}

/* Turns a CANN status into ours, with CANN's own message. */
iop_status ascend_check(const void *state, const char *function, int code);
#define ACL(state, function, ...) ascend_check(state, #function, ascend_api(state)->function(__VA_ARGS__))

/* runtime.c */
extern const iop_backend_device ascend_device_calls;
extern const acc_vendor ascend_vendor;

/* kernels.c */
void ascend_copy(acc_job *job, iop_tensor to, iop_tensor from);
void ascend_fill(acc_job *job, iop_tensor x, double value);
void ascend_fill_where(acc_job *job, iop_tensor x, iop_tensor mask, double value);
void ascend_select_rows(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows);
void ascend_clamp(acc_job *job, iop_tensor out, iop_tensor indices, int64_t low, int64_t high);
void ascend_differ(acc_job *job, iop_tensor mask, iop_tensor a, iop_tensor b);
void ascend_any(acc_job *job, iop_tensor one, iop_tensor mask);
void ascend_add(acc_job *job, iop_tensor out, iop_tensor a, iop_tensor b);
void ascend_multiply(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor weight);
void ascend_rotate(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor cos, iop_tensor sin, int32_t style);
void ascend_write_cache(acc_job *job, const iop_kv_write_args *args, int32_t cache_layout);
void ascend_scale(acc_job *job, iop_tensor x, double factor);
iop_tensor ascend_below(acc_job *job, iop_tensor x, double limit);
iop_tensor ascend_count_up(acc_job *job, int32_t dtype, int64_t count, int64_t step);

/* A cache of backend.h as it lies in memory; one with gaps fails the job. */
iop_tensor ascend_stored_cache(acc_job *job, iop_tensor cache, int32_t layout);

/* attention.c */
void ascend_attend(acc_job *job, const acc_attention *problem, const acc_batch *batch);
void ascend_issue_attention(acc_job *job, const acc_attention *problem, const acc_batch *batch);

/* graphs.c */
extern const iop_backend_graphs ascend_graphs;
void *ascend_capture(void);
void *ascend_capture_memory(acc_job *job, size_t bytes);
void ascend_capture_attention(acc_job *job, const acc_attention *problem, const acc_batch *batch);

/* tiles.c: weights in the NZ layout, as [rows / 16, columns / 16, 16, 16]. */
extern const iop_backend_packer ascend_packer;
iop_tensor ascend_tiled(acc_job *job, const iop_tensor *handle);
iop_tensor ascend_untiled(acc_job *job, const iop_weight *weight);

/* The operators that only this backend has. */
void ascend_attention(acc_job *job, const void *args);
void ascend_mla_attention(acc_job *job, const void *args);
void ascend_merge_attention(acc_job *job, const void *args);
void ascend_mla_preprocess(acc_job *job, const void *args);
void ascend_moe_route(acc_job *job, const void *args);
void ascend_norm_rope_cache(acc_job *job, const void *args);
void ascend_rms_norm(acc_job *job, const void *args);
void ascend_gated_activation(acc_job *job, const void *args);
void ascend_scale_add(acc_job *job, const void *args);
void ascend_gather_rows(acc_job *job, const void *args);

#endif
