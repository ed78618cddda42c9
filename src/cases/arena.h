/* Memory, packed weights and rotary tables on a context's device, released together.
 *
 * Once `why` holds a failure, every function does nothing and returns NULL, false or an absent tensor. */
#ifndef CASES_ARENA_H
#define CASES_ARENA_H

#include "problem.h"

typedef struct arena {
    iop_context *ctx;
    problem *why;
    struct holding *holdings;
    /* For a host's memory: middling tensors share slabs, which lie on huge pages. arena_drop then frees none of them.
     */
    bool uses_slabs;
    char *slab_rest;
    size_t slab_rest_size;
} arena;

int64_t tensor_elements(const iop_tensor *tensor);
size_t tensor_bytes(const iop_tensor *tensor);

typedef struct shape_text {
    char text[IOP_MAX_RANK * 22 + 3];
} shape_text;

/* Such as "[2, 64]". */
shape_text describe_shape(const iop_tensor *tensor);

iop_context_info describe_context(const iop_context *ctx);

/* Zeroed memory on the host. */
void *arena_host(arena *memory, size_t count, size_t size);

/* An aligned copy of a dense host tensor. */
iop_tensor arena_host_copy(arena *memory, iop_tensor host);

/* A dense tensor of the type and shape of `like`, on the device and not initialised. */
iop_tensor arena_tensor(arena *memory, iop_tensor like);

/* A copy on the device of a dense host tensor, which may be unaligned. */
iop_tensor arena_upload(arena *memory, iop_tensor host);

/* A copy on the host of a dense tensor, once the device's work is done. */
iop_tensor arena_download(arena *memory, iop_tensor tensor);

/* Copies with an iop_copy_kind and waits for the copy. */
bool arena_copy(arena *memory, void *destination, const void *source, size_t bytes, int32_t kind);

iop_tensor arena_pack(arena *memory, iop_pack_args args);
iop_rope_table arena_rope_table(arena *memory, iop_rope_config config);

/* An iop_exec with a workspace of this size. */
iop_exec arena_workspace(arena *memory, size_t bytes);

/* Frees one tensor's data early. */
void arena_drop(arena *memory, const void *data);

/* Frees everything, after a failure too. The arena can be used again. */
void arena_release(arena *memory);

#endif
