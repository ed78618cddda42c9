#include <stdatomic.h>
#include <stdio.h>

#include "ascend/stub/stub.h"

static const char injected[] = "the stub was told to fail";
static _Thread_local char message[256], reported[256];
static _Thread_local int32_t current_device = -1;

int cann_report(int code, const char *reason) {
    if (!reason) return 0;
    (void)snprintf(message, sizeof message, "%s", reason);
    return reason == stub_no_memory ? ACL_ERROR_RT_MEMORY_ALLOCATION : code;
}

static int inject(const char *function) {
    return cann_report(ACLNN_ERR_RUNTIME_ERROR, stub_must_fail(function) ? injected : NULL);
}

int cann_enter(const char *function) {
    const int failure = inject(function);
    return failure ? failure : cann_report(ACL_ERROR_RT_CONTEXT_NULL, current_device < 0 ? "no device is set" : NULL);
}

static int checked(const char *reason) {
    return cann_report(ACL_ERROR_INVALID_PARAM, reason);
}

/* For a function that has done its work, whether or not it is to fail. */
static int afterwards(const char *function, int code) {
    const int failure = inject(function);
    return failure ? failure : code;
}

static int outside_capture(void *stream) {
    return cann_report(ACL_ERROR_RT_STREAM_CAPTURED, cann_is_captured(stream) ? "the stream is captured" : NULL);
}

int aclInit(const char *config) {
    static atomic_flag started = ATOMIC_FLAG_INIT;
    (void)config;
    const int failure = inject(__func__);
    return failure ? failure : atomic_flag_test_and_set(&started) ? ACL_ERROR_REPEAT_INITIALIZE : 0;
}

const char *aclGetRecentErrMsg(void) {
    memcpy(reported, message, sizeof reported);
    message[0] = '\0';
    return stub_must_fail(__func__) || !*reported ? NULL : reported;
}

const char *aclrtGetSocName(void) {
    return stub_must_fail(__func__) ? NULL : "stub of CANN, on the host";
}

int aclrtGetDeviceCount(uint32_t *count) {
    *count = STUB_DEVICE_COUNT;
    return inject(__func__);
}

int aclrtGetDevice(int32_t *device) {
    ENTER();
    *device = current_device;
    return 0;
}

int aclrtSetDevice(int32_t device) {
    const int failure = inject(__func__);
    if (failure) return failure;
    if (device < 0 || device >= STUB_DEVICE_COUNT) return cann_report(ACL_ERROR_RT_INVALID_DEVICEID, "no such device");
    current_device = device;
    return 0;
}

int aclrtSynchronizeDevice(void) {
    stub_run_all_streams();
    return cann_enter(__func__);
}

int aclrtMalloc(void **memory, size_t bytes, int policy) {
    (void)policy;
    ENTER();
    return checked(stub_alloc(STUB_ON_DEVICE, bytes, memory));
}

int aclrtFree(void *memory) {
    return afterwards(__func__, checked(stub_free(STUB_ON_DEVICE, memory)));
}

int aclrtMallocHost(void **memory, size_t bytes) {
    ENTER();
    return checked(stub_alloc(STUB_PINNED, bytes, memory));
}

int aclrtFreeHost(void *memory) {
    return afterwards(__func__, checked(stub_free(STUB_PINNED, memory)));
}

int aclrtPointerGetAttributes(const void *memory, aclrtPtrAttributes *attributes) {
    static const int locations[] = {[STUB_PAGEABLE] = ACL_MEM_LOCATION_TYPE_UNREGISTERED,
                                    [STUB_PINNED] = ACL_MEM_LOCATION_TYPE_HOST,
                                    [STUB_ON_DEVICE] = ACL_MEM_LOCATION_TYPE_DEVICE};
    ENTER();
    *attributes = (aclrtPtrAttributes){.location_type = locations[stub_side_of(memory)]};
    return checked(memory ? NULL : "the pointer is NULL");
}

int aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t bytes, int kind, void *stream) {
    ENTER();
    if (bytes > room || kind < ACL_MEMCPY_HOST_TO_DEVICE || kind > ACL_MEMCPY_DEVICE_TO_DEVICE)
        return checked("the size or the kind is wrong");
    if (kind == ACL_MEMCPY_DEVICE_TO_DEVICE && ((uintptr_t)to | (uintptr_t)from) % ACL_DEVICE_COPY_ALIGNMENT != 0)
        return checked("a copy within the device needs addresses aligned to 64 bytes");
    if (cann_is_captured(stream) && (stub_side_of(to) == STUB_PAGEABLE || stub_side_of(from) == STUB_PAGEABLE))
        return checked("a captured copy needs pinned memory");
    const int32_t sides = kind == ACL_MEMCPY_HOST_TO_DEVICE   ? IOP_COPY_TO_DEVICE
                          : kind == ACL_MEMCPY_DEVICE_TO_HOST ? IOP_COPY_TO_HOST
                                                              : IOP_COPY_ON_DEVICE;
    stub_task *task;
    const char *refusal = stub_new_copy(to, from, bytes, sides, &task);
    return refusal ? checked(refusal) : cann_queue(stream, task);
}

int aclrtCreateStream(void **stream) {
    ENTER();
    return checked(stub_create_stream(stream));
}

int aclrtDestroyStream(void *stream) {
    return afterwards(__func__, checked(stub_destroy_stream(stream)));
}

int aclrtSynchronizeStream(void *stream) {
    const int refusal = outside_capture(stream);
    return afterwards(__func__,
                      refusal ? refusal : cann_report(ACL_ERROR_RT_AICORE_EXCEPTION, stub_wait_for_stream(stream)));
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags) {
    (void)flags;
    ENTER();
    return checked(stub_create_event(event));
}

int aclrtDestroyEvent(void *event) {
    return afterwards(__func__, checked(stub_destroy_event(event)));
}

int aclrtRecordEvent(void *event, void *stream) {
    ENTER();
    const int refusal = outside_capture(stream);
    return refusal ? refusal : checked(stub_record_event(event, stream));
}

int aclrtSynchronizeEvent(void *event) {
    return afterwards(__func__, checked(stub_wait_for_event(event)));
}

int aclrtStreamWaitEvent(void *stream, void *event) {
    ENTER();
    const int refusal = outside_capture(stream);
    return refusal ? refusal : checked(stub_make_stream_wait(stream, event));
}

int aclrtEventElapsedTime(float *milliseconds, void *start, void *end) {
    ENTER();
    double first, last = 0;
    const char *refusal = stub_event_seconds(start, &first);
    if (!refusal) refusal = stub_event_seconds(end, &last);
    *milliseconds = (float)((last - first) * 1e3);
    return checked(refusal);
}
