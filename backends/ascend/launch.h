/* CANN's two-step call: describe the arguments, ask for the workspace and an executor, then queue it. */
#ifndef IOP_ASCEND_LAUNCH_H
#define IOP_ASCEND_LAUNCH_H

#include "ascend/ascend.h"

enum { ASCEND_MAX_DESCRIPTORS = 16, ASCEND_MAX_LIST = 128 };

/* Owns the descriptors of one call. */
typedef struct ascend_launch {
    acc_job *job;
    const cann_api *api;
    int tensor_count, list_count, array_count, scalar_count;
    aclTensor *tensors[ASCEND_MAX_DESCRIPTORS];
    aclTensorList *lists[ASCEND_MAX_DESCRIPTORS];
    aclIntArray *arrays[ASCEND_MAX_DESCRIPTORS];
    aclScalar *scalars[ASCEND_MAX_DESCRIPTORS];
    uint64_t workspace_size;
    aclOpExecutor *executor;
} ascend_launch;

/* An absent tensor gives NULL. */
aclTensor *ascend_tensor(ascend_launch *launch, iop_tensor tensor, int format);

/* The items along the first axis. */
aclTensorList *ascend_list(ascend_launch *launch, iop_tensor tensors);

aclIntArray *ascend_array(ascend_launch *launch, const int64_t *values, int64_t count);
aclScalar *ascend_integer(ascend_launch *launch, int64_t value);

/* As an integer, if that is what `dtype` holds. */
aclScalar *ascend_number(ascend_launch *launch, double value, int32_t dtype);

/* Given the first step's status: queues the executor, or in a query drops it, and destroys the descriptors. */
void ascend_finish(ascend_launch *launch, const char *name, int planned, int (*queue)(CANN_LAUNCH));

/* Calls aclnnNAME. Its arguments may use these, and `&launch` for the functions above. */
#define TENSOR(tensor) ascend_tensor(&launch, tensor, ACL_FORMAT_ND)
#define NUMBER(value, like) ascend_number(&launch, value, (like).dtype)
#define ACLNN(job, name, ...)                                                                                          \
    ACLNN_PLANNED_BY(job, name, ascend_api((job)->device)->aclnn##name##GetWorkspaceSize, __VA_ARGS__)

#define ACLNN_PLANNED_BY(owner, name, plan, ...)                                                                       \
    do {                                                                                                               \
        if ((owner)->status != IOP_OK) break;                                                                          \
        ascend_launch launch = {.job = (owner), .api = ascend_api((owner)->device)};                                   \
        const int planned = (plan)(__VA_ARGS__, &launch.workspace_size, &launch.executor);                             \
        ascend_finish(&launch, "aclnn" #name, planned, launch.api->aclnn##name);                                       \
    } while (0)

#endif
