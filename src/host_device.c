#include "host_device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "error.h"

#define HUGE_PAGE ((size_t)2 << 20)

static iop_status allocate(void *state, size_t bytes, void **memory) {
    (void)state;
    /* Weights and caches are streamed, and huge pages spare them a page walk every 4 KiB. */
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : IOP_WORKSPACE_ALIGNMENT;
    if (bytes > PTRDIFF_MAX - HUGE_PAGE || posix_memalign(memory, alignment, bytes) != 0)
        return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate %zu bytes", bytes);
    if (bytes >= HUGE_PAGE) (void)madvise(*memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return IOP_OK;
}

static void release(void *state, void *memory) {
    (void)state;
    free(memory);
}

static iop_status copy(void *state, void *destination, const void *source, size_t bytes, int32_t kind, void *stream) {
    (void)state, (void)kind, (void)stream;
    memmove(destination, source, bytes);
    return IOP_OK;
}

/* An event is the time at which it was recorded. A stream has no state, and is the same object left unused. */
static iop_status create_object(void *state, void **object) {
    (void)state;
    *object = calloc(1, sizeof(struct timespec));
    return *object ? IOP_OK : iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a stream or event");
}

static iop_status synchronize(void *state, void *stream) {
    (void)state, (void)stream;
    return IOP_OK;
}

static iop_status record_event(void *state, void *event, void *stream) {
    (void)state, (void)stream;
    clock_gettime(CLOCK_MONOTONIC, event);
    return IOP_OK;
}

static iop_status wait_for_event(void *state, void *stream, void *event) {
    (void)event;
    return synchronize(state, stream);
}

static iop_status time_between(void *state, void *start, void *end, double *seconds) {
    (void)state;
    const struct timespec *from = start, *to = end;
    *seconds = (double)(to->tv_sec - from->tv_sec) + (double)(to->tv_nsec - from->tv_nsec) * 1e-9;
    return IOP_OK;
}

const iop_backend_device iop_host_device = {
    .struct_size = sizeof(iop_backend_device),
    .alloc = allocate,
    .free = release,
    .copy = copy,
    .stream_create = create_object,
    .stream_destroy = release,
    .synchronize = synchronize,
    .event_create = create_object,
    .event_destroy = release,
    .event_record = record_event,
    .stream_wait_event = wait_for_event,
    .event_elapsed = time_between,
};
