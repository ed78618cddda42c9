#include "accelerator/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const iop_backend_device *calls(const acc_device *device) {
    return device->vendor->runtime->device;
}

iop_status acc_create(const iop_host *host, const iop_context_options *options, const acc_vendor *vendor,
                      iop_backend_instance *instance) {
    if (options->batch_invariant)
        return host->fail(IOP_ERR_UNSUPPORTED, "backend %s cannot promise batch_invariant", acc_backend_name);
    acc_device *device = calloc(1, vendor->state_size);
    if (!device) return host->fail(IOP_ERR_NO_MEMORY, "cannot allocate the state of backend %s", acc_backend_name);
    device->host = device->libraries.host = host;
    device->vendor = vendor;
    device->index = options->device_index;
    pthread_mutex_init(&device->staging_lock, NULL);
    const iop_status status = vendor->start(device);
    if (status != IOP_OK) {
        acc_destroy(device);
        return status;
    }
    instance->state = device;
    instance->device_name = device->name;
    return IOP_OK;
}

iop_status acc_copy_and_wait(acc_device *device, void *destination, const void *source, size_t bytes, int32_t kind,
                             void *stream) {
    ACC_TRY(calls(device)->copy(device, destination, source, bytes, kind, stream));
    return device->vendor->runtime->wait_for_stream(device, stream);
}

static iop_status clear_fault(acc_device *device, void *stream) {
    static const int32_t none = ACC_NO_FAULT;
    return acc_copy_and_wait(device, device->fault, &none, sizeof none, IOP_COPY_TO_DEVICE, stream);
}

iop_status acc_start_device(acc_device *device, int64_t device_count, const char *product) {
    if (device->index >= device_count)
        return device->host->fail(IOP_ERR_NOT_FOUND, "device_index is %d, but backend %s finds %" PRId64 " devices",
                                  device->index, acc_backend_name, device_count);
    (void)snprintf(device->name, sizeof device->name, "%.60s (this backend has run only against a stub)", product);
    ACC_TRY(calls(device)->alloc(device, sizeof(int32_t), &device->fault));
    return clear_fault(device, NULL);
}

void acc_destroy(void *state) {
    acc_device *device = state;
    if (device->fault) calls(device)->free(device, device->fault);
    for (acc_staging *staging = device->staging; staging < device->staging + ACC_STAGING_BUFFERS; staging++) {
        if (staging->memory) calls(device)->pinned_free(device, staging->memory);
        if (staging->event) calls(device)->event_destroy(device, staging->event);
    }
    if (device->vendor->stop) device->vendor->stop(device);
    acc_close_libraries(&device->libraries);
    pthread_mutex_destroy(&device->staging_lock);
    free(device);
}

iop_status acc_synchronize(void *state, void *stream) {
    static const char *const faults[] = {[ACC_BAD_POSITION] = "positions held a value beyond the rows of cos_sin_table",
                                         [ACC_BAD_SLOT] = "slots held a value beyond the cache's slots",
                                         [ACC_BAD_BLOCK] =
                                             "block_table held a value that is none of the cache's blocks",
                                         [ACC_BAD_KEY_ROW] = "kv_starts held a value outside the rows of k",
                                         [ACC_BAD_ID] = "ids held a value that is neither -1 nor a row of table"};
    acc_device *device = state;
    int32_t fault = ACC_NO_FAULT;
    const iop_status bound = device->vendor->runtime->bind(device);
    ACC_TRY(device->vendor->runtime->wait_for_stream(device, stream)); /* even so: the caller may free what it copied */
    ACC_TRY(bound);
    ACC_TRY(acc_copy_and_wait(device, &fault, device->fault, sizeof fault, IOP_COPY_TO_HOST, stream));
    if (fault <= ACC_NO_FAULT || fault > ACC_BAD_ID) return IOP_OK;
    ACC_TRY(clear_fault(device, stream));
    return device->host->fail(IOP_ERR_INVALID, "in an earlier call, %s", faults[fault]);
}

static iop_status check_side(acc_device *device, const char *name, const void *memory, bool expected) {
    bool on_device;
    ACC_TRY(device->vendor->runtime->owns(device, memory, &on_device));
    if (on_device == expected) return IOP_OK;
    return device->host->fail(IOP_ERR_INVALID, "%s is %p, expected memory on the %s", name, memory,
                              expected ? "device" : "host");
}

iop_status acc_check_copy(acc_device *device, const void *destination, const void *source, int32_t kind) {
    ACC_TRY(check_side(device, "destination", destination, kind != IOP_COPY_TO_HOST));
    return check_side(device, "source", source, kind != IOP_COPY_TO_DEVICE);
}

iop_status acc_take_staging(acc_device *device, size_t bytes, acc_staging **taken) {
    acc_staging *staging = *taken = &device->staging[device->next_staging++ % ACC_STAGING_BUFFERS];
    if (!staging->event) ACC_TRY(calls(device)->event_create(device, &staging->event));
    if (staging->recorded) ACC_TRY(device->vendor->runtime->wait_for_event(device, staging->event));
    if (staging->size >= bytes) return IOP_OK;
    if (staging->memory) calls(device)->pinned_free(device, staging->memory);
    staging->memory = NULL;
    staging->size = 0;
    ACC_TRY(calls(device)->pinned_alloc(device, 2 * bytes, &staging->memory));
    staging->size = 2 * bytes;
    return IOP_OK;
}

iop_status acc_send_staging(acc_device *device, acc_staging *staging, void *destination, size_t bytes, void *stream) {
    ACC_TRY(calls(device)->copy(device, destination, staging->memory, bytes, IOP_COPY_TO_DEVICE, stream));
    const iop_status status = calls(device)->event_record(device, staging->event, stream);
    staging->recorded = status == IOP_OK;
    if (!staging->recorded) device->vendor->runtime->wait_for_stream(device, stream);
    return status;
}
