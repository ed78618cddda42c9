/* Descriptors, executors, and every operator's second step. */
#include "ascend/stub/stub.h"

enum { BASE_WORKSPACE = 512 };

static int32_t own_dtype(int dtype) {
    switch (dtype) {
    case ACL_FLOAT: return IOP_F32;
    case ACL_FLOAT16: return IOP_F16;
    case ACL_BF16: return IOP_BF16;
    case ACL_INT32: return IOP_I32;
    case ACL_INT64: return IOP_I64;
    case ACL_UINT8: return IOP_U8;
    case ACL_BOOL: return ACC_BOOL;
    default: return IOP_DTYPE_NONE;
    }
}

static void *create(const char *function, bool valid, size_t bytes) {
    return stub_must_fail(function) || !valid ? NULL : stub_new(bytes);
}

static int destroy(const char *function, const void *object) {
    stub_delete(object);
    return cann_report(ACLNN_ERR_RUNTIME_ERROR, stub_must_fail(function) ? "the stub was told to fail" : NULL);
}

aclTensor *aclCreateTensor(const int64_t *shape, uint64_t rank, int dtype, const int64_t *strides, int64_t offset,
                           int format, const int64_t *storage_shape, uint64_t storage_rank, void *data) {
    bool valid = rank >= 1 && rank <= IOP_MAX_RANK && own_dtype(dtype) && offset >= 0;
    iop_tensor view = {.dtype = own_dtype(dtype), .rank = valid ? (int32_t)rank : 0};
    view.data = acc_offset(data, offset * iop_element_bytes(view.dtype));
    for (int32_t axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = shape[axis];
        view.strides[axis] = strides[axis];
        valid = valid && shape[axis] >= 1 && strides[axis] >= 0;
    }
    int64_t storage = 1;
    for (uint64_t axis = 0; axis < storage_rank; axis++)
        storage *= storage_shape[axis];
    aclTensor *tensor = create(__func__, valid && offset + acc_extent(view) <= storage, sizeof *tensor);
    if (tensor) *tensor = (aclTensor){view, format};
    return tensor;
}

aclTensorList *aclCreateTensorList(const aclTensor *const *tensors, uint64_t count) {
    aclTensorList *list = create(__func__, true, sizeof *list + count * sizeof(void *));
    for (; list && list->count < (int64_t)count; list->count++)
        list->items[list->count] = tensors[list->count];
    return list;
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count) {
    aclIntArray *array = create(__func__, values, sizeof *array + count * sizeof *values);
    for (; array && array->count < (int64_t)count; array->count++)
        array->values[array->count] = values[array->count];
    return array;
}

aclScalar *aclCreateScalar(void *value, int dtype) {
    aclScalar *scalar = create(__func__, own_dtype(dtype), sizeof *scalar);
    if (scalar) scalar->value = stub_get(&(iop_tensor){.data = value, .dtype = own_dtype(dtype)}, 0);
    return scalar;
}

int aclDestroyTensor(const aclTensor *tensor) {
    return destroy(__func__, tensor);
}

int aclDestroyTensorList(const aclTensorList *list) {
    for (int64_t i = 0; list && i < list->count; i++)
        stub_delete(list->items[i]);
    return destroy(__func__, list);
}

int aclDestroyIntArray(const aclIntArray *array) {
    return destroy(__func__, array);
}

int aclDestroyScalar(const aclScalar *scalar) {
    return destroy(__func__, scalar);
}

int aclDestroyAclOpExecutor(aclOpExecutor *executor) {
    return destroy(__func__, executor);
}

iop_tensor view_of(const aclTensor *tensor) {
    return tensor ? tensor->view : (iop_tensor){0};
}

bool is_16_bit(const aclTensor *tensor) {
    return tensor && (tensor->view.dtype == IOP_F16 || tensor->view.dtype == IOP_BF16);
}

bool is_float(const aclTensor *tensor) {
    return tensor && (is_16_bit(tensor) || tensor->view.dtype == IOP_F32);
}

bool is_index(const aclTensor *tensor) {
    return tensor && (tensor->view.dtype == IOP_I32 || tensor->view.dtype == IOP_I64);
}

bool is_dense(const aclTensor *tensor) {
    return tensor && tensor->format == ACL_FORMAT_ND && acc_is_dense(tensor->view);
}

bool is_exactly(const aclTensor *tensor, int32_t dtype, acc_shape shape) {
    return is_dense(tensor) && stub_is_exactly(&tensor->view, dtype, shape);
}

int cann_plan(stub_task *task, CANN_PLAN) {
    if (!task) return cann_report(ACLNN_ERR_RUNTIME_ERROR, stub_no_memory);
    const bool copies = task->kernel == stub_copy;
    *workspace_size = copies ? 0 : BASE_WORKSPACE;
    for (int64_t i = 0; copies && i < task->tensor_count; i++)
        *workspace_size += acc_is_dense(task->tensors[i]) ? 0 : acc_bytes(task->tensors[i]);
    if (*workspace_size) task->workspace = acc_view(NULL, IOP_U8, ACC_SHAPE((int64_t)*workspace_size));
    *executor = (aclOpExecutor *)task;
    return 0;
}

/* A task is named after the first step that made it, which begins with the name of its second. */
static int launch(const char *function, CANN_LAUNCH) {
    stub_task *task = (stub_task *)executor;
    int refusal = cann_enter(function);
    const size_t length = strlen(function);
    if (!refusal &&
        (!task || strncmp(task->name, function, length) != 0 || strcmp(task->name + length, "GetWorkspaceSize") != 0))
        refusal = cann_report(ACLNN_ERR_RUNTIME_ERROR, "the executor is not from this operator's first step");
    if (!refusal && task && iop_present(&task->workspace) &&
        (workspace_size < acc_bytes(task->workspace) || !stub_resolve(workspace, workspace_size)))
        refusal = cann_report(ACLNN_ERR_RUNTIME_ERROR, "the workspace is too small, or not on the device");
    if (refusal || !task) {
        stub_delete(task);
        return refusal;
    }
    task->name = function;
    if (iop_present(&task->workspace)) task->workspace.data = workspace;
    return cann_queue(stream, task);
}

#define SECOND_STEP(name, ...)                                                                                         \
    int aclnn##name(CANN_LAUNCH) {                                                                                     \
        return launch(__func__, workspace, workspace_size, executor, stream);                                          \
    }
CANN_OPERATORS(SECOND_STEP)
