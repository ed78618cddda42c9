/* A stub of CANN. It takes only the forms of call that cann.h's sources document, and refuses the rest as CANN would
 * refuse what is outside its limits. */
#ifndef IOP_ASCEND_STUB_H
#define IOP_ASCEND_STUB_H

#include "accelerator/stub/kernels.h"
#include "ascend/cann.h"

#define DECLARE_FUNCTION(result, name, ...) IOP_API result name(__VA_ARGS__);
#define DECLARE_OPERATOR(name, ...)                                                                                    \
    IOP_API int aclnn##name##GetWorkspaceSize(__VA_ARGS__, CANN_PLAN);                                                 \
    IOP_API int aclnn##name(CANN_LAUNCH);
CANN_FUNCTIONS(DECLARE_FUNCTION)
CANN_OPERATORS(DECLARE_OPERATOR)

struct aclTensor {
    iop_tensor view;
    int format;
};

struct aclTensorList {
    int64_t count;
    const aclTensor *items[];
};

struct aclIntArray {
    int64_t count;
    int64_t values[];
};

struct aclScalar {
    stub_value value;
};

/* Keeps `reason` for aclGetRecentErrMsg and returns `code`, or 0 if there is no reason. */
int cann_report(int code, const char *reason);

/* 0, or why a function that needs the calling thread's device must fail. */
int cann_enter(const char *function);

#define ENTER()                                                                                                        \
    do {                                                                                                               \
        const int refusal = cann_enter(__func__);                                                                      \
        if (refusal) return refusal;                                                                                   \
    } while (0)

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) return cann_report(ACLNN_ERR_PARAM_INVALID, "expected " #condition);                         \
    } while (0)

/* Queues a task, or adds it to the capture or the update that its stream is in. */
int cann_queue(void *stream, stub_task *task);
bool cann_is_captured(void *stream);

/* Absent for NULL. */
iop_tensor view_of(const aclTensor *tensor);

bool is_float(const aclTensor *tensor);
bool is_16_bit(const aclTensor *tensor);
bool is_index(const aclTensor *tensor);

/* Dense, in the format ND, and of this type and shape. */
bool is_exactly(const aclTensor *tensor, int32_t dtype, acc_shape shape);
bool is_dense(const aclTensor *tensor);
#define IS_LIKE(tensor, like) is_exactly(tensor, (like)->view.dtype, acc_shape_of((like)->view))

/* Ends a first step: the task is the executor. Every kernel asks for some workspace, and a copy for its strided sides.
 */
int cann_plan(stub_task *task, CANN_PLAN);

#define PLAN(kernel, scalars, ...)                                                                                     \
    cann_plan(STUB_TASK(__func__, kernel, scalars, __VA_ARGS__), workspace_size, executor)

#endif
