#include "ascend/launch.h"

#include <stdio.h>

static int cann_dtype(int32_t dtype) {
    switch (dtype) {
    case IOP_F32: return ACL_FLOAT;
    case IOP_F16: return ACL_FLOAT16;
    case IOP_BF16: return ACL_BF16;
    case IOP_I32: return ACL_INT32;
    case IOP_I64: return ACL_INT64;
    case ACC_BOOL: return ACL_BOOL;
    default: return ACL_UINT8;
    }
}

static bool was_made(ascend_launch *launch, const void *descriptor, const char *function) {
    if (!descriptor) acc_fail(launch->job, IOP_ERR_NO_MEMORY, "%s gave no descriptor", function);
    return descriptor;
}

/* A view's storage is the flat run of elements that it spans. */
static aclTensor *describe(ascend_launch *launch, iop_tensor tensor, int format) {
    const bool dense = acc_is_dense(tensor);
    if (dense) tensor = acc_reshape(tensor, acc_shape_of(tensor));
    for (int32_t axis = 0; axis < tensor.rank; axis++)
        tensor.strides[axis] = iop_max(tensor.strides[axis], 0); /* only an axis of size 1 can have less */
    const int64_t extent = acc_extent(tensor);
    aclTensor *made =
        launch->api->aclCreateTensor(tensor.shape, (uint64_t)tensor.rank, cann_dtype(tensor.dtype), tensor.strides, 0,
                                     format, dense ? tensor.shape : &extent, dense ? tensor.rank : 1, tensor.data);
    was_made(launch, made, "aclCreateTensor");
    return made;
}

aclTensor *ascend_tensor(ascend_launch *launch, iop_tensor tensor, int format) {
    aclTensor *made = iop_present(&tensor) ? describe(launch, tensor, format) : NULL;
    if (made) launch->tensors[launch->tensor_count++] = made;
    return made;
}

/* A list owns its tensors. */
aclTensorList *ascend_list(ascend_launch *launch, iop_tensor tensors) {
    const aclTensor *items[ASCEND_MAX_LIST] = {0};
    int64_t count = 0;
    while (count < tensors.shape[0] && (items[count] = describe(launch, acc_item(tensors, count), ACL_FORMAT_ND)))
        count++;
    aclTensorList *list = count == tensors.shape[0] ? launch->api->aclCreateTensorList(items, (uint64_t)count) : NULL;
    if (was_made(launch, list, "aclCreateTensorList")) return launch->lists[launch->list_count++] = list;
    while (count > 0)
        launch->api->aclDestroyTensor(items[--count]);
    return NULL;
}

aclIntArray *ascend_array(ascend_launch *launch, const int64_t *values, int64_t count) {
    aclIntArray *array = launch->api->aclCreateIntArray(values, (uint64_t)count);
    if (was_made(launch, array, "aclCreateIntArray")) launch->arrays[launch->array_count++] = array;
    return array;
}

static aclScalar *scalar_of(ascend_launch *launch, void *value, int dtype) {
    aclScalar *scalar = launch->api->aclCreateScalar(value, dtype);
    if (was_made(launch, scalar, "aclCreateScalar")) launch->scalars[launch->scalar_count++] = scalar;
    return scalar;
}

aclScalar *ascend_integer(ascend_launch *launch, int64_t value) {
    return scalar_of(launch, &value, ACL_INT64);
}

aclScalar *ascend_number(ascend_launch *launch, double value, int32_t dtype) {
    if (dtype == IOP_I32 || dtype == IOP_I64) return ascend_integer(launch, (int64_t)value);
    return scalar_of(launch, &(float){(float)value}, ACL_FLOAT);
}

static void destroy_descriptors(const ascend_launch *launch) {
    for (int i = 0; i < launch->tensor_count; i++)
        launch->api->aclDestroyTensor(launch->tensors[i]);
    for (int i = 0; i < launch->list_count; i++)
        launch->api->aclDestroyTensorList(launch->lists[i]);
    for (int i = 0; i < launch->array_count; i++)
        launch->api->aclDestroyIntArray(launch->arrays[i]);
    for (int i = 0; i < launch->scalar_count; i++)
        launch->api->aclDestroyScalar(launch->scalars[i]);
}

void ascend_finish(ascend_launch *launch, const char *name, int planned, int (*queue)(CANN_LAUNCH)) {
    acc_job *job = launch->job;
    if (planned != 0) {
        char function[96];
        (void)snprintf(function, sizeof function, "%sGetWorkspaceSize", name);
        if (job->status == IOP_OK) job->status = ascend_check(job->device, function, planned);
    } else {
        void *workspace = acc_kernel_workspace(job, launch->workspace_size);
        if (job->dry || job->status != IOP_OK)
            launch->api->aclDestroyAclOpExecutor(launch->executor);
        else
            job->status = ascend_check(job->device, name,
                                       queue(launch->workspace_size ? workspace : NULL, launch->workspace_size,
                                             launch->executor, job->stream));
    }
    destroy_descriptors(launch);
}
