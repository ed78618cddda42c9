/* Loading Kunlun's runtime and the shim, and memory, streams and events. */
#include <stdlib.h>

#include "kunlun/kunlun.h"

/* The runtime can neither wait for a whole device nor tell whose a pointer is, so allocations and streams are listed
 * here, for all contexts together. */
typedef struct record {
    struct record *next;
    int32_t device_index;
    void *address;
    size_t size;
} record;

static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;
static record *allocations, *streams;

iop_status kunlun_check(const void *state, const char *function, int code) {
    if (code == 0) return IOP_OK;
    const bool full = code == IOP_XPU_NO_MEMORY || code == -IOP_XPU_NO_MEMORY;
    return ((const acc_device *)state)
        ->host->fail(full ? IOP_ERR_NO_MEMORY : IOP_ERR_BACKEND, "%s failed with %d%s", function, code,
                     full ? ": out of memory" : "");
}

static iop_status remember(acc_device *device, record **list, void *address, size_t size) {
    record *added = malloc(sizeof *added);
    if (!added) return device->host->fail(IOP_ERR_NO_MEMORY, "cannot allocate a record of the device's objects");
    pthread_mutex_lock(&records_lock);
    *added = (record){*list, device->index, address, size};
    *list = added;
    pthread_mutex_unlock(&records_lock);
    return IOP_OK;
}

static void forget(const acc_device *device, record **list, const void *address) {
    pthread_mutex_lock(&records_lock);
    while (*list && ((*list)->address != address || (*list)->device_index != device->index))
        list = &(*list)->next;
    record *removed = *list;
    if (removed) *list = removed->next;
    pthread_mutex_unlock(&records_lock);
    free(removed);
}

static iop_status owns(acc_device *device, const void *memory, bool *on_device) {
    *on_device = false;
    pthread_mutex_lock(&records_lock);
    for (const record *r = allocations; r && !*on_device; r = r->next)
        *on_device = r->device_index == device->index && (uintptr_t)memory - (uintptr_t)r->address < r->size;
    pthread_mutex_unlock(&records_lock);
    return IOP_OK;
}

static iop_status bind(acc_device *device) {
    return XPU(device, xpu_set_device, device->index);
}

static void wait_for_all(const acc_device *device) {
    const xpu_api *api = kunlun_api(device);
    api->xpu_set_device(device->index);
    api->xpu_wait(NULL);
    pthread_mutex_lock(&records_lock);
    for (const record *r = streams; r; r = r->next) {
        if (r->device_index == device->index) api->xpu_wait(r->address);
    }
    pthread_mutex_unlock(&records_lock);
}

static iop_status alloc(void *state, size_t bytes, void **memory) {
    void *made;
    ACC_TRY(bind(state));
    ACC_TRY(XPU(state, xpu_malloc, &made, bytes, IOP_XPU_MAIN_MEMORY));
    const iop_status status = remember(state, &allocations, made, bytes);
    if (status == IOP_OK)
        *memory = made;
    else
        kunlun_api(state)->xpu_free(made);
    return status;
}

static void free_memory(void *state, void *memory) {
    wait_for_all(state);
    forget(state, &allocations, memory);
    kunlun_api(state)->xpu_free(memory);
}

static iop_status pinned_alloc(void *state, size_t bytes, void **memory) {
    ACC_TRY(bind(state));
    return XPU(state, xpu_host_alloc, memory, bytes, 0);
}

static void pinned_free(void *state, void *memory) {
    wait_for_all(state);
    kunlun_api(state)->xpu_host_free(memory);
}

static iop_status copy(void *state, void *destination, const void *source, size_t bytes, int32_t kind, void *stream) {
    ACC_TRY(bind(state));
    ACC_TRY(acc_check_copy(state, destination, source, kind));
    return XPU(state, iop_xpu_copy, stream, destination, source, bytes, kind);
}

static void stream_destroy(void *state, void *stream) {
    const xpu_api *api = kunlun_api(state);
    forget(state, &streams, stream);
    api->xpu_set_device(((acc_device *)state)->index);
    api->xpu_wait(stream);
    api->iop_xpu_forget_stream(stream);
    api->xpu_stream_destroy(stream);
}

static iop_status stream_create(void *state, void **stream) {
    void *made;
    ACC_TRY(bind(state));
    ACC_TRY(XPU(state, xpu_stream_create, &made));
    const iop_status status = remember(state, &streams, made, 0);
    if (status == IOP_OK)
        *stream = made;
    else
        stream_destroy(state, made);
    return status;
}

static iop_status wait_for_stream(acc_device *device, void *stream) {
    return XPU(device, xpu_wait, stream);
}

static iop_status event_create(void *state, void **event) {
    ACC_TRY(bind(state));
    return XPU(state, xpu_event_create, event);
}

static void event_destroy(void *state, void *event) {
    kunlun_api(state)->xpu_set_device(((acc_device *)state)->index);
    kunlun_api(state)->xpu_event_destroy(event);
}

static iop_status event_record(void *state, void *event, void *stream) {
    ACC_TRY(bind(state));
    return XPU(state, xpu_event_record, event, stream);
}

static iop_status wait_for_event(acc_device *device, void *event) {
    return XPU(device, xpu_event_wait, event);
}

static iop_status stream_wait_event(void *state, void *stream, void *event) {
    ACC_TRY(bind(state));
    return XPU(state, xpu_stream_wait_event, stream, event);
}

static iop_status event_elapsed(void *state, void *start, void *end, double *seconds) {
    (void)start, (void)end, (void)seconds;
    return ((acc_device *)state)
        ->host->fail(IOP_ERR_UNSUPPORTED, "the events of backend %s keep no time", acc_backend_name);
}

const iop_backend_device kunlun_device_calls = {.struct_size = sizeof kunlun_device_calls,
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

const acc_runtime kunlun_runtime = {&kunlun_device_calls, bind, wait_for_stream, wait_for_event, owns};

static iop_status open_libraries(acc_libraries *libraries) {
    if (acc_uses_stub) return acc_open_beside_plugin(libraries, "libiop-xpu-stub.so");
    ACC_TRY(acc_open_installed(libraries, "IOP_XRE_PATH", "so", (const char *const[]){"libxpurt.so", NULL}));
    return acc_open_beside_plugin(libraries, "libiop-xpu-shim.so");
}

#define SYMBOL(name, ...) {#name, offsetof(xpu_api, name)},

iop_status kunlun_start(acc_device *device) {
    static const acc_symbol symbols[] = {XPU_RUNTIME_FUNCTIONS(SYMBOL) XPU_SHIM_FUNCTIONS(SYMBOL)};
    ACC_TRY(open_libraries(&device->libraries));
    ACC_TRY(acc_find_symbols(&device->libraries, symbols, IOP_COUNT(symbols), &((kunlun_device *)device)->api));
    int version, count;
    ACC_TRY(XPU(device, iop_xpu_shim_version, &version));
    if (version != IOP_XPU_SHIM_VERSION)
        return device->host->fail(IOP_ERR_UNSUPPORTED, "the shim of backend %s has version %d, expected %d",
                                  acc_backend_name, version, IOP_XPU_SHIM_VERSION);
    ACC_TRY(XPU(device, xpu_device_count, &count));
    return acc_start_device(device, count, acc_uses_stub ? "stub of XPU, on the host" : "Kunlun XPU");
}
