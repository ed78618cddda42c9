/* The part of CANN's C interface that the adapter calls and the stub implements. docs/ascend.md has the source of each
 * signature. Enums are passed as int. */
#ifndef IOP_ASCEND_CANN_H
#define IOP_ASCEND_CANN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct aclTensor aclTensor;
typedef struct aclTensorList aclTensorList;
typedef struct aclIntArray aclIntArray;
typedef struct aclScalar aclScalar;
typedef struct aclOpExecutor aclOpExecutor;

typedef struct aclrtPtrAttributes {
    uint32_t location_id;
    int location_type;
    uint32_t page_size;
    uint32_t reserved[4];
} aclrtPtrAttributes;

enum {
    ACL_ERROR_INVALID_PARAM = 100000,
    ACL_ERROR_REPEAT_INITIALIZE = 100002,
    ACL_ERROR_RT_INVALID_DEVICEID = 107001,
    ACL_ERROR_RT_CONTEXT_NULL = 107002,
    ACL_ERROR_RT_STREAM_CAPTURED = 107027,
    ACLNN_ERR_PARAM_INVALID = 161002,
    ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
    ACLNN_ERR_RUNTIME_ERROR = 361001,
    ACL_ERROR_RT_AICORE_EXCEPTION = 507015,
    ACLNN_ERR_INNER_TILING_ERROR = 561002
};
enum { ACL_FLOAT = 0, ACL_FLOAT16 = 1, ACL_INT32 = 3, ACL_UINT8 = 4, ACL_INT64 = 9, ACL_BOOL = 12, ACL_BF16 = 27 };
enum { ACL_FORMAT_ND = 2, ACL_FORMAT_FRACTAL_NZ = 29 };
enum { ACL_MEMCPY_HOST_TO_DEVICE = 1, ACL_MEMCPY_DEVICE_TO_HOST = 2, ACL_MEMCPY_DEVICE_TO_DEVICE = 3 };
enum { ACL_MEM_LOCATION_TYPE_HOST, ACL_MEM_LOCATION_TYPE_DEVICE, ACL_MEM_LOCATION_TYPE_UNREGISTERED };
enum { ACL_MEM_MALLOC_HUGE_FIRST = 0, ACL_EVENT_SYNC = 1, ACL_EVENT_TIME_LINE = 8, ACL_CAPTURE_MODE_RELAXED = 2 };
enum { ACL_DEVICE_COPY_ALIGNMENT = 64, ACL_CAUSAL_MASK_SIZE = 2048, ACL_NZ_TILE = 16 };
enum { ACL_SPARSE_NONE = 0, ACL_SPARSE_CAUSAL = 3 };

/* X(result, name, parameters...) */
#define CANN_FUNCTIONS(X)                                                                                              \
    X(int, aclInit, const char *config)                                                                                \
    X(const char *, aclGetRecentErrMsg, void)                                                                          \
    X(const char *, aclrtGetSocName, void)                                                                             \
    X(int, aclrtGetDeviceCount, uint32_t *count)                                                                       \
    X(int, aclrtGetDevice, int32_t *device)                                                                            \
    X(int, aclrtSetDevice, int32_t device)                                                                             \
    X(int, aclrtSynchronizeDevice, void)                                                                               \
    X(int, aclrtMalloc, void **memory, size_t bytes, int policy)                                                       \
    X(int, aclrtFree, void *memory)                                                                                    \
    X(int, aclrtMallocHost, void **memory, size_t bytes)                                                               \
    X(int, aclrtFreeHost, void *memory)                                                                                \
    X(int, aclrtPointerGetAttributes, const void *memory, aclrtPtrAttributes *attributes)                              \
    X(int, aclrtMemcpyAsync, void *to, size_t room, const void *from, size_t bytes, int kind, void *stream)            \
    X(int, aclrtCreateStream, void **stream)                                                                           \
    X(int, aclrtDestroyStream, void *stream)                                                                           \
    X(int, aclrtSynchronizeStream, void *stream)                                                                       \
    X(int, aclrtCreateEventExWithFlag, void **event, uint32_t flags)                                                   \
    X(int, aclrtDestroyEvent, void *event)                                                                             \
    X(int, aclrtRecordEvent, void *event, void *stream)                                                                \
    X(int, aclrtSynchronizeEvent, void *event)                                                                         \
    X(int, aclrtStreamWaitEvent, void *stream, void *event)                                                            \
    X(int, aclrtEventElapsedTime, float *milliseconds, void *start, void *end)                                         \
    X(int, aclmdlRICaptureBegin, void *stream, int mode)                                                               \
    X(int, aclmdlRICaptureEnd, void *stream, void **model)                                                             \
    X(int, aclmdlRICaptureTaskGrpBegin, void *stream)                                                                  \
    X(int, aclmdlRICaptureTaskGrpEnd, void *stream, void **group)                                                      \
    X(int, aclmdlRICaptureTaskUpdateBegin, void *stream, void *group)                                                  \
    X(int, aclmdlRICaptureTaskUpdateEnd, void *stream)                                                                 \
    X(int, aclmdlRIExecuteAsync, void *model, void *stream)                                                            \
    X(int, aclmdlRIDestroy, void *model)                                                                               \
    X(aclTensor *, aclCreateTensor, const int64_t *shape, uint64_t rank, int dtype, const int64_t *strides,            \
      int64_t offset, int format, const int64_t *storage_shape, uint64_t storage_rank, void *data)                     \
    X(aclTensorList *, aclCreateTensorList, const aclTensor *const *tensors, uint64_t count)                           \
    X(aclIntArray *, aclCreateIntArray, const int64_t *values, uint64_t count)                                         \
    X(aclScalar *, aclCreateScalar, void *value, int dtype)                                                            \
    X(int, aclDestroyTensor, const aclTensor *tensor)                                                                  \
    X(int, aclDestroyTensorList, const aclTensorList *list)                                                            \
    X(int, aclDestroyIntArray, const aclIntArray *array)                                                               \
    X(int, aclDestroyScalar, const aclScalar *scalar)                                                                  \
    X(int, aclDestroyAclOpExecutor, aclOpExecutor *executor)                                                           \
    X(int, aclnnFusedInferAttentionScoreV3GetMaxWorkspaceSize, CANN_ATTENTION_PARAMETERS, CANN_PLAN)

#define CANN_PLAN uint64_t *workspace_size, aclOpExecutor **executor
#define CANN_LAUNCH void *workspace, uint64_t workspace_size, aclOpExecutor *executor, void *stream

#define CANN_ATTENTION_PARAMETERS                                                                                      \
    const aclTensor *query, const aclTensorList *key, const aclTensorList *value, const aclTensor *pse_shift,          \
        const aclTensor *mask, const aclIntArray *query_lengths, const aclIntArray *key_lengths,                       \
        const aclTensor *dequant_scale1, const aclTensor *quant_scale1, const aclTensor *dequant_scale2,               \
        const aclTensor *quant_scale2, const aclTensor *quant_offset2, const aclTensor *antiquant_scale,               \
        const aclTensor *antiquant_offset, const aclTensor *block_table, const aclTensor *query_padding,               \
        const aclTensor *key_padding, const aclTensor *key_antiquant_scale, const aclTensor *key_antiquant_offset,     \
        const aclTensor *value_antiquant_scale, const aclTensor *value_antiquant_offset, const aclTensor *key_prefix,  \
        const aclTensor *value_prefix, const aclIntArray *prefix_length, const aclTensor *query_rope,                  \
        const aclTensor *key_rope, const aclTensor *key_rope_antiquant_scale, int64_t heads, double scale,             \
        int64_t pre_tokens, int64_t next_tokens, char *layout, int64_t key_heads, int64_t sparse_mode,                 \
        int64_t inner_precise, int64_t block_size, int64_t antiquant_mode, bool with_lse, int64_t key_antiquant_mode,  \
        int64_t value_antiquant_mode, const aclTensor *out, const aclTensor *lse

#define CANN_PROLOG_PARAMETERS                                                                                         \
    const aclTensor *x, const aclTensor *w_dq, const aclTensor *w_uq_qr, const aclTensor *w_uk,                        \
        const aclTensor *w_dkv_kr, const aclTensor *q_norm, const aclTensor *kv_norm, const aclTensor *sin,            \
        const aclTensor *cos, const aclTensor *slots, const aclTensor *latent_cache, const aclTensor *rope_cache,      \
        const aclTensor *x_scale, const aclTensor *w_dq_scale, const aclTensor *w_uq_qr_scale,                         \
        const aclTensor *w_dkv_kr_scale, const aclTensor *latent_scale, const aclTensor *rope_scale,                   \
        const aclTensor *smooth_scales, double q_eps, double kv_eps, char *cache_mode, const aclTensor *q_latent,      \
        const aclTensor *q_rope

#define CANN_SCATTER_PARAMETERS                                                                                        \
    const aclTensor *key, aclTensor *key_cache, const aclTensor *slots, const aclTensor *value,                        \
        aclTensor *value_cache, const aclTensor *compress_lengths, const aclTensor *compress_offsets,                  \
        const aclTensor *lengths, char *cache_mode, char *scatter_mode, const aclIntArray *strides,                    \
        const aclIntArray *offsets

#define CANN_GATING_PARAMETERS                                                                                         \
    const aclTensor *x, const aclTensor *bias, int64_t k, int64_t top_groups, int64_t groups, int64_t group_mode,      \
        int64_t renorm, int64_t norm_type, bool with_scores, double scale, double eps, const aclTensor *weights,       \
        const aclTensor *ids, const aclTensor *scores

/* X(Name, parameters...) stands for aclnnNameGetWorkspaceSize(parameters..., CANN_PLAN), which checks a call and makes
 * an executor, and for aclnnName(CANN_LAUNCH), which queues that executor and uses it up. */
#define CANN_OPERATORS(X)                                                                                              \
    X(InplaceCopy, aclTensor *to, const aclTensor *from)                                                               \
    X(InplaceFillScalar, aclTensor *x, const aclScalar *value)                                                         \
    X(InplaceMaskedFillScalar, aclTensor *x, const aclTensor *mask, const aclScalar *value)                            \
    X(IndexSelect, const aclTensor *table, int64_t axis, const aclTensor *indices, aclTensor *out)                     \
    X(Clamp, const aclTensor *x, const aclScalar *low, const aclScalar *high, aclTensor *out)                          \
    X(NeTensor, const aclTensor *a, const aclTensor *b, aclTensor *out)                                                \
    X(LtScalar, const aclTensor *x, const aclScalar *limit, aclTensor *out)                                            \
    X(Any, const aclTensor *x, const aclIntArray *axes, bool keep_axes, aclTensor *out)                                \
    X(Add, const aclTensor *a, const aclTensor *b, const aclScalar *b_factor, aclTensor *out)                          \
    X(Muls, const aclTensor *x, const aclScalar *factor, aclTensor *out)                                               \
    X(Arange, const aclScalar *start, const aclScalar *end, const aclScalar *step, aclTensor *out)                     \
    X(Matmul, const aclTensor *a, const aclTensor *b, aclTensor *out, int8_t math_type)                                \
    X(RmsNorm, const aclTensor *x, const aclTensor *gamma, double eps, const aclTensor *out, const aclTensor *rstd)    \
    X(SwiGlu, const aclTensor *x, int64_t axis, const aclTensor *out)                                                  \
    X(RotaryPositionEmbedding, const aclTensor *x, const aclTensor *cos, const aclTensor *sin, int64_t mode,           \
      aclTensor *out)                                                                                                  \
    X(ScatterPaKvCache, CANN_SCATTER_PARAMETERS)                                                                       \
    X(FusedInferAttentionScoreV3, CANN_ATTENTION_PARAMETERS)                                                           \
    X(AttentionUpdate, const aclTensorList *lses, const aclTensorList *outs, int64_t with_lse, aclTensor *out,         \
      aclTensor *lse)                                                                                                  \
    X(MoeGatingTopK, CANN_GATING_PARAMETERS)                                                                           \
    X(MlaProlog, CANN_PROLOG_PARAMETERS)

/* The only sizes that aclnnMlaProlog takes. */
enum { MLA_QUERY_RANK = 1536, MLA_LATENT = 512, MLA_PLAIN = 128, MLA_ROTARY = 64 };

static inline bool mla_takes_hidden(int64_t size) {
    return size == 7168 || size == 7680;
}

static inline bool mla_takes_heads(int64_t heads) {
    return heads >= 1 && heads <= 128 && (heads & (heads - 1)) == 0;
}

#endif
