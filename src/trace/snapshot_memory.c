/* A snapshot's memory, and copies into it from the context's device. */
#include <stdio.h>
#include <stdlib.h>

#include "context.h"
#include "trace/snapshot.h"

typedef struct iop_scratch {
    struct iop_scratch *next;
    max_align_t bytes[];
} iop_scratch;

void iop_snapshot_fail(iop_snapshot *s, const char *reason) {
    if (!iop_snapshot_failed(s)) (void)snprintf(s->trouble, sizeof s->trouble, "%.255s", *reason ? reason : "unknown");
}

bool iop_snapshot_succeeded(iop_snapshot *s, iop_status status) {
    if (status != IOP_OK) iop_snapshot_fail(s, iop_last_error());
    return !iop_snapshot_failed(s);
}

bool iop_snapshot_allocated(iop_snapshot *s, void *memory) {
    if (!memory) iop_snapshot_fail(s, "out of memory");
    return memory != NULL;
}

void *iop_snapshot_memory(iop_snapshot *s, int64_t count, size_t size) {
    if (iop_snapshot_failed(s)) return NULL;
    iop_scratch *block = calloc(1, sizeof *block + (size_t)count * size);
    if (!iop_snapshot_allocated(s, block)) return NULL;
    block->next = s->scratch;
    s->scratch = block;
    return block->bytes;
}

void iop_snapshot_release(iop_snapshot *s) {
    cJSON_Delete(s->params);
    for (iop_scratch *block = s->scratch, *next; block; block = next) {
        next = block->next;
        free(block);
    }
}

iop_tensor iop_snapshot_add(iop_snapshot *s, const char *prefix, const char *name, iop_tensor like) {
    const int64_t bytes = iop_row_count(&like) * iop_row_length(&like) * iop_element_bytes(like.dtype);
    if (bytes > s->room) iop_snapshot_fail(s, IOP_SNAPSHOT_TOO_LARGE);
    iop_saved_tensor *saved = iop_snapshot_memory(s, 1, sizeof *saved);
    void *data = iop_snapshot_memory(s, bytes, 1);
    if (!saved || !data) return (iop_tensor){0};
    s->room -= bytes;
    (void)snprintf(saved->name, sizeof saved->name, "%s%s", prefix, name);
    saved->tensor = iop_tensor_nd(data, like.dtype, like.rank, like.shape, NULL);
    saved->next = s->tensors;
    s->tensors = saved;
    return saved->tensor;
}

/* How many rows at a time follow each other without a gap in both tensors. */
static int64_t joined_rows(const iop_tensor *a, const iop_tensor *b) {
    int64_t rows = 1;
    for (int32_t axis = a->rank - 2; axis >= 0; axis--) {
        const int64_t dense = rows * iop_row_length(a);
        if (a->shape[axis] > 1 && (a->strides[axis] != dense || b->strides[axis] != dense)) break;
        rows *= a->shape[axis];
    }
    return rows;
}

void iop_snapshot_copy(iop_snapshot *s, const iop_tensor *to, const iop_tensor *from) {
    if (iop_snapshot_failed(s) || !iop_present(from) || iop_row_count(from) * iop_row_length(from) == 0) return;
    const iop_backend_device *device = from->device_kind == IOP_DEVICE_HOST ? NULL : s->ctx->device;
    const int64_t step = joined_rows(to, from);
    const size_t bytes = (size_t)(step * iop_row_length(from) * iop_element_bytes(from->dtype));
    iop_status status = IOP_OK;
    for (int64_t row = 0, rows = iop_row_count(from); row < rows && status == IOP_OK; row += step) {
        void *destination = iop_at(to, iop_row_offset(to, row));
        const void *source = iop_at(from, iop_row_offset(from, row));
        if (device)
            status = device->copy(s->ctx->instance.state, destination, source, bytes, IOP_COPY_TO_HOST, s->stream);
        else
            memcpy(destination, source, bytes);
    }
    iop_snapshot_succeeded(s, status);
    if (device) iop_snapshot_succeeded(s, device->synchronize(s->ctx->instance.state, s->stream));
}
