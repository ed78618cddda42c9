/* Loading CANN, and its memory, streams and events. The program may use CANN too, so it is never finalised or reset. */
#include <stdio.h>
#include <stdlib.h>

#include "ascend/ascend.h"

iop_status ascend_check(const void *state, const char *function, int code) {
    if (code == 0) return IOP_OK;
    const acc_device *device = state;
    const char *message = ascend_api(state)->aclGetRecentErrMsg();
    char line[200];
    (void)snprintf(line, sizeof line, "%s", message ? message : "no message");
    for (char *end = line; (end = strpbrk(end, "\r\n"));)
        *end = ' ';
    /* What the operators take differs between releases. */
    const bool refused = code == ACLNN_ERR_PARAM_INVALID || code == ACLNN_ERR_INNER_TILING_ERROR;
    const iop_status failure = code == ACL_ERROR_RT_MEMORY_ALLOCATION ? IOP_ERR_NO_MEMORY : IOP_ERR_BACKEND;
    return device->host->fail(refused ? IOP_ERR_UNSUPPORTED : failure, "%s failed with %d: %s", function, code, line);
}

/* Setting the device again would replace a context that the program has made current. */
static int select_device(const acc_device *device) {
    const cann_api *api = ascend_api(device);
    int32_t current;
    return api->aclrtGetDevice(&current) == 0 && current == device->index ? 0 : api->aclrtSetDevice(device->index);
}

static iop_status bind(acc_device *device) {
    return ascend_check(device, "aclrtSetDevice", select_device(device));
}

static iop_status owns(acc_device *device, const void *memory, bool *on_device) {
    aclrtPtrAttributes attributes = {0};
    const iop_status status = ACL(device, aclrtPointerGetAttributes, memory, &attributes);
    *on_device = attributes.location_type == ACL_MEM_LOCATION_TYPE_DEVICE;
    return status;
}

static iop_status alloc(void *state, size_t bytes, void **memory) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtMalloc, memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST);
}

static void free_memory(void *state, void *memory) {
    select_device(state);
    ascend_api(state)->aclrtSynchronizeDevice();
    ascend_api(state)->aclrtFree(memory);
}

static iop_status pinned_alloc(void *state, size_t bytes, void **memory) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtMallocHost, memory, bytes);
}

static void pinned_free(void *state, void *memory) {
    select_device(state);
    ascend_api(state)->aclrtSynchronizeDevice();
    ascend_api(state)->aclrtFreeHost(memory);
}

/* The copy engine needs aligned addresses within the device, and a kernel does not. */
static iop_status copy_by_kernel(void *state, void *destination, const void *source, size_t bytes, void *stream) {
    acc_job job = acc_start_job(state, stream, NULL, 0);
    const acc_shape shape = ACC_SHAPE((int64_t)bytes);
    ascend_copy(&job, acc_view(destination, IOP_U8, shape), acc_view(source, IOP_U8, shape));
    return job.status;
}

static iop_status copy(void *state, void *destination, const void *source, size_t bytes, int32_t kind, void *stream) {
    static const int kinds[] = {[IOP_COPY_TO_DEVICE] = ACL_MEMCPY_HOST_TO_DEVICE,
                                [IOP_COPY_TO_HOST] = ACL_MEMCPY_DEVICE_TO_HOST,
                                [IOP_COPY_ON_DEVICE] = ACL_MEMCPY_DEVICE_TO_DEVICE};
    ACC_TRY(bind(state));
    ACC_TRY(acc_check_copy(state, destination, source, kind));
    if (kind == IOP_COPY_ON_DEVICE && ((uintptr_t)destination | (uintptr_t)source) % ACL_DEVICE_COPY_ALIGNMENT != 0)
        return copy_by_kernel(state, destination, source, bytes, stream);
    return ACL(state, aclrtMemcpyAsync, destination, bytes, source, bytes, kinds[kind], stream);
}

static iop_status stream_create(void *state, void **stream) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtCreateStream, stream);
}

static void stream_destroy(void *state, void *stream) {
    select_device(state);
    ascend_api(state)->aclrtSynchronizeStream(stream);
    ascend_api(state)->aclrtDestroyStream(stream);
}

static iop_status wait_for_stream(acc_device *device, void *stream) {
    return ACL(device, aclrtSynchronizeStream, stream);
}

static iop_status event_create(void *state, void **event) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtCreateEventExWithFlag, event, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE);
}

static void event_destroy(void *state, void *event) {
    select_device(state);
    ascend_api(state)->aclrtDestroyEvent(event);
}

static iop_status event_record(void *state, void *event, void *stream) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtRecordEvent, event, stream);
}

static iop_status wait_for_event(acc_device *device, void *event) {
    return ACL(device, aclrtSynchronizeEvent, event);
}

static iop_status stream_wait_event(void *state, void *stream, void *event) {
    ACC_TRY(bind(state));
    return ACL(state, aclrtStreamWaitEvent, stream, event);
}

static iop_status event_elapsed(void *state, void *start, void *end, double *seconds) {
    float milliseconds;
    ACC_TRY(bind(state));
    ACC_TRY(wait_for_event(state, start));
    ACC_TRY(wait_for_event(state, end));
    ACC_TRY(ACL(state, aclrtEventElapsedTime, &milliseconds, start, end));
    *seconds = milliseconds * 1e-3;
    return IOP_OK;
}

const iop_backend_device ascend_device_calls = {.struct_size = sizeof ascend_device_calls,
                                                .alloc = alloc,
                                                .free = free_memory,
                                                .copy = copy,
                                                .stream_create = stream_create,
                                                .stream_destroy = stream_destroy,
                                                .synchronize = acc_synchronize,
                                                .event_create = event_create,
                                                .event_destroy = event_destroy,
                                                .event_record = event_record,
                                                .stream_wait_event = stream_wait_event,
                                                .event_elapsed = event_elapsed,
                                                .pinned_alloc = pinned_alloc,
                                                .pinned_free = pinned_free};

/* Newer releases split the runtime and the operators over more files. */
static iop_status open_installed(acc_libraries *libraries) {
    static const char *const parts[][5] = {
        {"libascendcl.so", "libacl_rt.so"},
        {"libnnopbase.so"},
        {"libopapi.so", "libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so"}};
    for (size_t i = 0; i < IOP_COUNT(parts); i++)
        ACC_TRY(acc_open_installed(libraries, "ASCEND_HOME_PATH", "lib64", parts[i]));
    return IOP_OK;
}

#define SYMBOL(name) {#name, offsetof(cann_api, name)},
#define FUNCTION_SYMBOL(result, name, ...) SYMBOL(name)
#define OPERATOR_SYMBOLS(name, ...) SYMBOL(aclnn##name##GetWorkspaceSize) SYMBOL(aclnn##name)

/* CANN's causal attention wants this one triangle, whatever the lengths. */
static iop_status upload_causal_mask(ascend_device *device) {
    const size_t size = ACL_CAUSAL_MASK_SIZE;
    ACC_TRY(alloc(device, size * size, &device->causal_mask));
    uint8_t *hidden = calloc(size, size);
    if (!hidden) return device->base.host->fail(IOP_ERR_NO_MEMORY, "cannot allocate the causal mask");
    for (size_t row = 0; row < size; row++)
        memset(hidden + row * size + row + 1, 1, size - row - 1);
    const iop_status status =
        acc_copy_and_wait(&device->base, device->causal_mask, hidden, size * size, IOP_COPY_TO_DEVICE, NULL);
    free(hidden);
    return status;
}

static iop_status start(acc_device *base) {
    static const acc_symbol symbols[] = {CANN_FUNCTIONS(FUNCTION_SYMBOL) CANN_OPERATORS(OPERATOR_SYMBOLS)};
    ascend_device *device = (ascend_device *)base;
    acc_libraries *libraries = &base->libraries;
    ACC_TRY(acc_uses_stub ? acc_open_beside_plugin(libraries, "libiop-cann-stub.so") : open_installed(libraries));
    ACC_TRY(acc_find_symbols(libraries, symbols, IOP_COUNT(symbols), &device->api));
    const int started = device->api.aclInit(NULL);
    ACC_TRY(ascend_check(device, "aclInit", started == ACL_ERROR_REPEAT_INITIALIZE ? 0 : started));
    uint32_t count;
    ACC_TRY(ACL(device, aclrtGetDeviceCount, &count));
    const char *product = device->api.aclrtGetSocName();
    ACC_TRY(acc_start_device(base, count, product ? product : "Ascend"));
    return upload_causal_mask(device);
}

static void stop(acc_device *base) {
    const ascend_device *device = (const ascend_device *)base;
    if (device->causal_mask) free_memory(base, device->causal_mask);
}

const acc_vendor ascend_vendor = {
    .state_size = sizeof(ascend_device),
    .start = start,
    .stop = stop,
    .runtime = &(const acc_runtime){&ascend_device_calls, bind, wait_for_stream, wait_for_event, owns},
    .kernels = &(const acc_kernels){ascend_copy, ascend_fill, ascend_fill_where, ascend_select_rows, ascend_clamp,
                                    ascend_differ, ascend_any, ascend_add, ascend_multiply, ascend_rotate,
                                    ascend_write_cache, ascend_attend},
    .rotates_halves = true,
    .multiplies_16_bit = true,
    .unpacked = ascend_untiled,
    .capture = ascend_capture,
    .capture_memory = ascend_capture_memory};
