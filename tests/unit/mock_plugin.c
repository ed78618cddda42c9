/* A plug-in for a pretend device, which runs reference's operators but lacks scale_add. Its memory is inaccessible
 * except while it copies or computes, so the host faults if it ever follows a device pointer. One thread only.
 * With COMPLETE defined it lacks nothing. */
#include <stdlib.h>
#include <sys/mman.h>

#include "common/tensor_access.h"
#include "reference/reference.h"

enum { MAX_ALLOCATIONS = 512, MAX_OPERATORS = 32, DEVICE_COUNT = 2, LARGEST_ALLOCATION = 1 << 28 };

typedef struct allocation {
    char *bytes;
    size_t size;
} allocation;

static allocation allocations[MAX_ALLOCATIONS];
static const iop_host *library;
static char token; /* stands for every stream and event */

static void set_access(const allocation *memory, int access) {
    if (memory && memory->bytes) mprotect(memory->bytes, memory->size, access);
}

static allocation *holder_of(const void *first, size_t size) {
    for (allocation *memory = allocations; memory < allocations + MAX_ALLOCATIONS; memory++) {
        const uintptr_t offset = (uintptr_t)first - (uintptr_t)memory->bytes;
        if (offset < memory->size && size <= memory->size - offset) return memory;
    }
    return NULL;
}

static iop_status mock_alloc(void *state, size_t bytes, void **memory) {
    (void)state;
    for (size_t i = 0; i < MAX_ALLOCATIONS && bytes <= LARGEST_ALLOCATION; i++) {
        if (allocations[i].bytes) continue;
        void *mapping = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED) break;
        allocations[i] = (allocation){mapping, bytes};
        *memory = mapping;
        return IOP_OK;
    }
    return library->fail(IOP_ERR_NO_MEMORY, "mock has no room for %zu bytes", bytes);
}

static void mock_free(void *state, void *memory) {
    allocation *freed = holder_of(memory, 0);
    (void)state;
    if (!freed) abort();
    munmap(freed->bytes, freed->size);
    *freed = (allocation){0};
}

static iop_status mock_copy(void *state, void *destination, const void *source, size_t bytes, int32_t kind,
                            void *stream) {
    const allocation *to = holder_of(destination, bytes), *from = holder_of(source, bytes);
    (void)state;
    (void)stream;
    if ((to != NULL) != (kind != IOP_COPY_TO_HOST) || (from != NULL) != (kind != IOP_COPY_TO_DEVICE))
        return library->fail(IOP_ERR_BACKEND, "a copy of kind %d has its pointers on the wrong sides", kind);
    set_access(from, PROT_READ);
    set_access(to, PROT_READ | PROT_WRITE);
    memcpy(destination, source, bytes);
    set_access(from, PROT_NONE);
    set_access(to, PROT_NONE);
    return IOP_OK;
}

static iop_status make_token(void *state, void **made) {
    *made = state;
    return IOP_OK;
}

static void drop_token(void *state, void *dropped) {
    if (dropped != state) abort();
}

static iop_status check_token(void *state, void *given) {
    return given == state ? IOP_OK : library->fail(IOP_ERR_BACKEND, "mock never made this stream or event");
}

static iop_status check_tokens(void *state, void *first, void *second) {
    return check_token(state, first == state ? second : first);
}

static iop_status mock_elapsed(void *state, void *start, void *end, double *seconds) {
    *seconds = 0;
    return check_tokens(state, start, end);
}

/* The query has put the operator's name in front of the kernel's. */
static iop_status mock_run(const iop_call *call, iop_op_info *info) {
    const iop_backend_op *op = iop_reference_backend(library)->ops;
    while (strncmp(op->name, info->kernel, strlen(op->name)) != 0)
        op++;
    for (size_t i = 0; i < MAX_ALLOCATIONS; i++)
        set_access(&allocations[i], PROT_READ | PROT_WRITE);
    const iop_status status = op->run(call, info);
    for (size_t i = 0; i < MAX_ALLOCATIONS; i++)
        set_access(&allocations[i], PROT_NONE);
    return status;
}

static iop_status mock_create(const iop_host *host, const iop_context_options *options,
                              iop_backend_instance *instance) {
    if (options->device_index >= DEVICE_COUNT)
        return host->fail(IOP_ERR_NOT_FOUND, "mock has no device %d", options->device_index);
    instance->state = &token;
    instance->device_name = "pretend device";
    return IOP_OK;
}

const iop_backend *iop_backend_entry(const iop_host *host) {
    static const iop_backend_device device = {sizeof device, mock_alloc,   mock_free,  mock_copy,  make_token,
                                              drop_token,    check_token,  make_token, drop_token, check_tokens,
                                              check_tokens,  mock_elapsed, NULL,       NULL};
    static iop_backend_op ops[MAX_OPERATORS];
    static iop_backend backend = {.struct_size = sizeof backend,
                                  .abi = IOP_BACKEND_ABI,
                                  .name = "mock",
                                  .create = mock_create,
                                  .ops = ops,
                                  .device = &device,
                                  .device_kind = IOP_DEVICE_OTHER};
#ifdef OTHER_ABI
    backend.name = "otherabi";
    backend.abi = IOP_BACKEND_ABI + 1;
#endif
#ifdef COMPLETE
    const char *lacking = "";
    backend.name = "complete";
#else
    const char *lacking = "scale_add";
#endif
    library = host;
    const iop_backend *reference = iop_reference_backend(host);
    backend.op_count = reference->op_count;
    for (int64_t i = 0; i < reference->op_count; i++) {
        const bool replaced = strcmp(reference->ops[i].name, lacking) == 0;
        ops[i] =
            (iop_backend_op){replaced ? "from_the_future" : reference->ops[i].name, reference->ops[i].query, mock_run};
    }
    return &backend;
}
