#include "kunlun/stub/stub.h"

/* For a function that has done its work, whether or not it is to fail. */
static int afterwards(const char *function, int code) {
    return stub_must_fail(function) ? IOP_XPU_KERNEL_FAULT : code;
}

int xpu_device_count(int *count) {
    *count = STUB_DEVICE_COUNT;
    return UNLESS_FAILING(0);
}

int xpu_set_device(int device) {
    return UNLESS_FAILING(device < 0 || device >= STUB_DEVICE_COUNT ? IOP_XPU_BAD_DEVICE : 0);
}

int xpu_malloc(void **memory, uint64_t bytes, int kind) {
    if (kind != IOP_XPU_MAIN_MEMORY) return IOP_XPU_UNSUPPORTED;
    return UNLESS_FAILING(code_for(stub_alloc(STUB_ON_DEVICE, bytes, memory)));
}

int xpu_free(void *memory) {
    return afterwards(__func__, code_for(stub_free(STUB_ON_DEVICE, memory)));
}

int xpu_host_alloc(void **memory, uint64_t bytes, unsigned flags) {
    return UNLESS_FAILING(flags ? IOP_XPU_BAD_PARAMETER : code_for(stub_alloc(STUB_PINNED, bytes, memory)));
}

int xpu_host_free(void *memory) {
    return afterwards(__func__, code_for(stub_free(STUB_PINNED, memory)));
}

int xpu_stream_create(void **stream) {
    return UNLESS_FAILING(code_for(stub_create_stream(stream)));
}

int xpu_stream_destroy(void *stream) {
    return afterwards(__func__, code_for(stub_destroy_stream(stream)));
}

int xpu_wait(void *stream) {
    return afterwards(__func__, stub_wait_for_stream(stream) ? IOP_XPU_KERNEL_FAULT : 0);
}

int xpu_event_create(void **event) {
    return UNLESS_FAILING(code_for(stub_create_event(event)));
}

int xpu_event_destroy(void *event) {
    return afterwards(__func__, code_for(stub_destroy_event(event)));
}

int xpu_event_record(void *event, void *stream) {
    return UNLESS_FAILING(code_for(stub_record_event(event, stream)));
}

int xpu_event_wait(void *event) {
    return afterwards(__func__, code_for(stub_wait_for_event(event)));
}

int xpu_stream_wait_event(void *stream, void *event) {
    return UNLESS_FAILING(code_for(stub_make_stream_wait(stream, event)));
}

int iop_xpu_shim_version(int *version) {
    *version = IOP_XPU_SHIM_VERSION;
    return UNLESS_FAILING(0);
}

int iop_xpu_forget_stream(void *stream) {
    (void)stream;
    return UNLESS_FAILING(0);
}

int iop_xpu_copy(void *stream, void *to, const void *from, uint64_t bytes, int32_t kind) {
    if (stub_must_fail(__func__)) return IOP_XPU_KERNEL_FAULT;
    stub_task *task;
    const char *refusal = stub_new_copy(to, from, bytes, kind, &task);
    return code_for(refusal ? refusal : stub_queue(stream, task));
}
