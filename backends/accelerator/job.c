#include "accelerator/job.h"

#include <stdarg.h>
#include <stdio.h>

acc_job acc_start_job(acc_device *device, void *stream, void *workspace, size_t workspace_size) {
    return (acc_job){.device = device,
                     .kernels = device->vendor->kernels,
                     .stream = stream,
                     .workspace = workspace,
                     .workspace_size = workspace_size,
                     .status = device->vendor->runtime->bind(device)};
}

bool acc_went_well(acc_job *job, iop_status status) {
    if (job->status == IOP_OK) job->status = status;
    return job->status == IOP_OK;
}

static void record_failure(acc_job *job, iop_status status, const char *verb, const char *format, va_list values) {
    if (job->status != IOP_OK) return;
    char message[256];
    (void)vsnprintf(message, sizeof message, format, values);
    const acc_device *device = job->device;
    job->status = verb ? device->host->fail(status, "backend %s %s %s", acc_backend_name, verb, message)
                       : device->host->fail(status, "%s", message);
}

void acc_fail(acc_job *job, iop_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    record_failure(job, status, NULL, format, values);
    va_end(values);
}

bool acc_needs(acc_job *job, bool condition, const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (!condition) record_failure(job, IOP_ERR_UNSUPPORTED, "needs", format, values);
    va_end(values);
    return job->status == IOP_OK;
}

void *acc_kernel_workspace(acc_job *job, size_t bytes) {
    const size_t end = job->used + bytes;
    if (end > job->peak) job->peak = end;
    if (!job->dry && end > job->workspace_size)
        acc_fail(job, IOP_ERR_BACKEND, "the vendor's kernels ask for %zu bytes of workspace, but the call has %zu", end,
                 job->workspace_size);
    return acc_offset(job->workspace, (int64_t)job->used);
}

iop_tensor acc_scratch(acc_job *job, int32_t dtype, acc_shape shape) {
    const size_t bytes =
        (size_t)iop_round_up((int64_t)acc_bytes(acc_view(NULL, dtype, shape)), IOP_WORKSPACE_ALIGNMENT);
    const iop_tensor scratch = acc_view(acc_kernel_workspace(job, bytes), dtype, shape);
    job->used += bytes;
    return scratch;
}

iop_tensor acc_scratch_like(acc_job *job, iop_tensor like, int32_t dtype) {
    return acc_scratch(job, dtype, acc_shape_of(like));
}

iop_tensor acc_duplicate(acc_job *job, iop_tensor tensor, int32_t dtype) {
    const iop_tensor duplicate = acc_scratch_like(job, tensor, dtype);
    job->kernels->copy(job, duplicate, tensor);
    return duplicate;
}

static bool serves_as_it_is(iop_tensor tensor, int32_t dtype) {
    return tensor.dtype == dtype && acc_is_dense(tensor);
}

iop_tensor acc_dense(acc_job *job, iop_tensor tensor, int32_t dtype) {
    return serves_as_it_is(tensor, dtype) ? acc_reshape(tensor, acc_shape_of(tensor))
                                          : acc_duplicate(job, tensor, dtype);
}

iop_tensor acc_result(acc_job *job, iop_tensor out, int32_t dtype) {
    return serves_as_it_is(out, dtype) ? acc_reshape(out, acc_shape_of(out)) : acc_scratch_like(job, out, dtype);
}

void acc_deliver(acc_job *job, iop_tensor out, iop_tensor result) {
    if (!serves_as_it_is(out, result.dtype)) job->kernels->copy(job, out, result);
}

void acc_select_rows(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows) {
    const iop_tensor selected = acc_result(job, out, table.dtype);
    job->kernels->select_rows(job, selected, acc_dense(job, table, table.dtype), rows);
    acc_deliver(job, out, selected);
}

static acc_indices clamp_indices(acc_job *job, iop_tensor indices, int64_t low, int64_t high) {
    const bool narrow = indices.dtype == IOP_I32;
    const acc_indices clamped = {acc_scratch_like(job, indices, indices.dtype),
                                 acc_scratch_like(job, indices, ACC_BOOL)};
    job->kernels->clamp(job, clamped.safe, indices, narrow ? iop_max(low, INT32_MIN) : low,
                        narrow ? iop_min(high, INT32_MAX) : high);
    job->kernels->differ(job, clamped.skipped, indices, clamped.safe);
    return clamped;
}

acc_indices acc_guard(acc_job *job, iop_tensor indices, int64_t lowest, int64_t count, acc_fault fault) {
    indices = acc_dense(job, indices, indices.dtype);
    const acc_indices guarded = clamp_indices(job, indices, 0, count - 1);
    const iop_tensor bad = lowest == 0 ? guarded.skipped : clamp_indices(job, indices, lowest, count - 1).skipped;
    const iop_tensor found = acc_scratch(job, ACC_BOOL, ACC_SHAPE(1));
    job->kernels->any(job, found, acc_reshape(bad, ACC_SHAPE(acc_count(bad))));
    job->kernels->fill_where(job, acc_view(job->device->fault, IOP_I32, ACC_SHAPE(1)), found, fault);
    return guarded;
}

static void check_tensor(acc_job *job, const iop_tensor *tensor) {
    if (job->status != IOP_OK || tensor->device_kind == IOP_DEVICE_HOST || acc_count(*tensor) == 0) return;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        acc_needs(job, tensor->strides[axis] >= 0 || tensor->shape[axis] == 1, "strides that are not negative");
    bool on_device = true;
    if (!job->dry) acc_went_well(job, job->device->vendor->runtime->owns(job->device, tensor->data, &on_device));
    if (!on_device)
        acc_fail(job, IOP_ERR_INVALID, "a tensor is marked as on the device, but %p is not memory of backend %s",
                 tensor->data, acc_backend_name);
}

static void check_weight(acc_job *job, const iop_weight *weight) {
    if (!acc_needs(job, weight->format == IOP_FORMAT_DENSE, "weights of format dense") || weight->packed) return;
    const int64_t pieces = (weight->matrices - 1) * weight->piece_step + weight->pieces_per_matrix;
    for (int64_t i = 0; i < pieces; i++)
        check_tensor(job, &weight->pieces[i].weight);
}

static void compose(acc_job *job, const acc_operator *op, const void *args) {
    const iop_tensor *end = acc_offset(args, (int64_t)op->tensors_end);
    for (const iop_tensor *tensor = acc_offset(args, sizeof(size_t)); tensor < end; tensor++) {
        if (tensor->layout == IOP_LAYOUT_PACKED)
            check_weight(job, iop_weight_of(tensor));
        else
            check_tensor(job, tensor);
    }
    const acc_vendor *vendor = job->device->vendor;
    if (!job->dry && vendor->capture) job->capture = vendor->capture();
    if (job->status == IOP_OK) op->compose(job, args);
}

iop_status acc_query(const acc_operator *op, const iop_call *call, iop_op_info *info) {
    acc_job job = acc_start_job(call->state, call->stream, acc_offset(NULL, IOP_WORKSPACE_ALIGNMENT), 0);
    job.dry = true;
    compose(&job, op, call->args);
    info->workspace_size = job.peak;
    info->capturable = !job.waits;
    (void)snprintf(info->kernel, sizeof info->kernel, "%s", op->kernel);
    return job.status;
}

iop_status acc_run(const acc_operator *op, const iop_call *call) {
    acc_job job = acc_start_job(call->state, call->stream, call->workspace, call->workspace_size);
    compose(&job, op, call->args);
    return job.status;
}
