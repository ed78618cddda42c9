#include "arena.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SLAB_SIZE ((size_t)32 << 20)
#define SMALLEST_IN_SLAB ((size_t)128 << 10)
#define SLAB_ALIGNMENT 256 /* as iop_device_alloc aligns */

/* One of the members is set. The newest holding comes first, so a handle is released before its memory. */
typedef struct holding {
    struct holding *next;
    void *host;
    void *device;
    iop_tensor handle;
    iop_rope_table table;
} holding;

int64_t tensor_elements(const iop_tensor *tensor) {
    int64_t count = tensor->dtype != IOP_DTYPE_NONE;
    for (int32_t axis = 0; axis < tensor->rank; axis++)
        count *= tensor->shape[axis];
    return count;
}

size_t tensor_bytes(const iop_tensor *tensor) {
    return (size_t)tensor_elements(tensor) * iop_dtype_size(tensor->dtype);
}

shape_text describe_shape(const iop_tensor *tensor) {
    shape_text shape = {"["};
    size_t length = 1;
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        length += (size_t)snprintf(shape.text + length, sizeof shape.text - length, "%s%" PRId64, axis ? ", " : "",
                                   tensor->shape[axis]);
    }
    shape.text[length] = ']';
    return shape;
}

iop_context_info describe_context(const iop_context *ctx) {
    iop_context_info info = {.struct_size = sizeof info};
    iop_context_get_info(ctx, &info);
    return info;
}

static holding *hold(arena *memory) {
    if (failed(memory->why)) return NULL;
    holding *held = calloc(1, sizeof *held);
    if (!held) {
        problem_record(memory->why, IOP_ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    held->next = memory->holdings;
    held->table.struct_size = sizeof held->table;
    memory->holdings = held;
    return held;
}

void *arena_host(arena *memory, size_t count, size_t size) {
    holding *held = hold(memory);
    if (!held) return NULL;
    held->host = calloc(count ? count : 1, size ? size : 1);
    if (!held->host) problem_record(memory->why, IOP_ERR_NO_MEMORY, "out of memory for %zu x %zu bytes", count, size);
    return held->host;
}

iop_tensor arena_host_copy(arena *memory, iop_tensor host) {
    void *copy = arena_host(memory, tensor_bytes(&host), 1);
    if (!copy) return (iop_tensor){0};
    host.data = memcpy(copy, host.data, tensor_bytes(&host));
    return host;
}

static void *allocate(arena *memory, size_t bytes) {
    holding *held = hold(memory);
    return held && succeeded(memory->why, iop_device_alloc(memory->ctx, bytes, &held->device)) ? held->device : NULL;
}

static void *device_bytes(arena *memory, size_t bytes) {
    if (!memory->uses_slabs || bytes < SMALLEST_IN_SLAB || bytes > SLAB_SIZE / 2) return allocate(memory, bytes);
    const size_t size = (bytes / SLAB_ALIGNMENT + 1) * SLAB_ALIGNMENT;
    if (size > memory->slab_rest_size) {
        char *slab = allocate(memory, SLAB_SIZE);
        if (!slab) return NULL;
        /* The start stays unused, so that arena_drop cannot take a tensor for its whole slab. */
        memory->slab_rest = slab + SLAB_ALIGNMENT;
        memory->slab_rest_size = SLAB_SIZE - SLAB_ALIGNMENT;
    }
    memory->slab_rest += size;
    memory->slab_rest_size -= size;
    return memory->slab_rest - size;
}

static bool size_fits(const iop_tensor *tensor) {
    int64_t bytes = (int64_t)iop_dtype_size(tensor->dtype);
    for (int32_t axis = 0; axis < tensor->rank; axis++) {
        if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes)) return false;
    }
    return tensor->rank >= 0;
}

iop_tensor arena_tensor(arena *memory, iop_tensor like) {
    if (!size_fits(&like)) problem_record(memory->why, IOP_ERR_NO_MEMORY, "a tensor's size overflows 64 bits");
    if (failed(memory->why)) return (iop_tensor){0};
    const void *data = device_bytes(memory, tensor_bytes(&like));
    if (failed(memory->why)) return (iop_tensor){0};
    return iop_tensor_on_device(memory->ctx, iop_tensor_nd(data, like.dtype, like.rank, like.shape, NULL));
}

bool arena_copy(arena *memory, void *destination, const void *source, size_t bytes, int32_t kind) {
    if (failed(memory->why)) return false;
    return bytes == 0 ||
           (succeeded(memory->why, iop_device_copy(memory->ctx, destination, source, bytes, kind, NULL)) &&
            succeeded(memory->why, iop_stream_synchronize(memory->ctx, NULL)));
}

iop_tensor arena_upload(arena *memory, iop_tensor host) {
    const iop_tensor copy = arena_tensor(memory, host);
    return arena_copy(memory, copy.data, host.data, tensor_bytes(&host), IOP_COPY_TO_DEVICE) ? copy : (iop_tensor){0};
}

iop_tensor arena_download(arena *memory, iop_tensor tensor) {
    void *copy = arena_host(memory, tensor_bytes(&tensor), 1);
    if (!arena_copy(memory, copy, tensor.data, tensor_bytes(&tensor), IOP_COPY_TO_HOST)) return (iop_tensor){0};
    return iop_tensor_nd(copy, tensor.dtype, tensor.rank, tensor.shape, NULL);
}

iop_tensor arena_pack(arena *memory, iop_pack_args args) {
    args.struct_size = sizeof args;
    size_t bytes = 0;
    if (failed(memory->why) || !succeeded(memory->why, iop_pack_query(memory->ctx, &args, &bytes))) {
        return (iop_tensor){0};
    }
    args.memory = device_bytes(memory, bytes);
    args.memory_size = bytes;
    holding *held = hold(memory);
    if (!held || !succeeded(memory->why, iop_pack(memory->ctx, &args, NULL, &held->handle))) return (iop_tensor){0};
    return held->handle;
}

iop_rope_table arena_rope_table(arena *memory, iop_rope_config config) {
    config.struct_size = sizeof config;
    holding *held = hold(memory);
    if (!held || !succeeded(memory->why, iop_rope_table_create(memory->ctx, &config, &held->table))) {
        return (iop_rope_table){0};
    }
    return held->table;
}

iop_exec arena_workspace(arena *memory, size_t bytes) {
    return (iop_exec){
        .struct_size = sizeof(iop_exec), .workspace = device_bytes(memory, bytes), .workspace_size = bytes};
}

void arena_drop(arena *memory, const void *data) {
    for (holding *held = memory->holdings; held; held = held->next) {
        if (held->device != data) continue;
        iop_device_free(memory->ctx, held->device);
        held->device = NULL;
    }
}

void arena_release(arena *memory) {
    memory->slab_rest_size = 0;
    while (memory->holdings) {
        holding *held = memory->holdings;
        memory->holdings = held->next;
        iop_weight_release(memory->ctx, &held->handle);
        iop_rope_table_release(memory->ctx, &held->table);
        iop_device_free(memory->ctx, held->device);
        free(held->host);
        free(held);
    }
}
