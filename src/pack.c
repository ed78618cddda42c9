/* weight.h's public functions. A backend may pack a weight its own way; otherwise its parts are copied as stored. */
#include <stdio.h>
#include <stdlib.h>

#include "context.h"
#include "error.h"
#include "weight.h"
#include "workspace.h"

/* Parts that are borrowed must be on the device, those that are copied may be on the host, and others have no data. */
typedef enum part_use { DESCRIBED, BORROWED, READ, WRITTEN } part_use;

static iop_status check_part_tensor(const iop_context *ctx, const char *name, const iop_tensor *tensor, uint32_t dtypes,
                                    part_use use) {
    if (!iop_present(tensor)) return iop_check_absent(name, tensor);
    iop_extent extent;
    IOP_TRY(iop_check_tensor(name, tensor, dtypes, use != DESCRIBED, &extent));
    if (use == WRITTEN) IOP_TRY(iop_check_writable(name, tensor));
    if (use == DESCRIBED || (use != BORROWED && tensor->device_kind == IOP_DEVICE_HOST)) return IOP_OK;
    return iop_check_device(name, tensor, ctx->backend.device_kind, ctx->device_index);
}

static iop_status read_piece(const iop_context *ctx, const char *name, const iop_weight_part *theirs, part_use use,
                             iop_handle *handle, iop_weight_piece *piece) {
    iop_weight_part part;
    IOP_TRY(iop_struct_read(name, theirs, &part, sizeof part));
    char weight_name[48], scale_name[48], zero_name[48];
    (void)snprintf(weight_name, sizeof weight_name, "%s.weight", name);
    (void)snprintf(scale_name, sizeof scale_name, "%s.scale", name);
    (void)snprintf(zero_name, sizeof zero_name, "%s.zero", name);
    IOP_REQUIRE(iop_present(&part.weight), "%s is absent", weight_name);
    IOP_TRY(check_part_tensor(ctx, weight_name, &part.weight, IOP_WEIGHT_TYPES, use));
    IOP_TRY(check_part_tensor(ctx, scale_name, &part.scale, IOP_WEIGHT_SCALE_TYPES, use));
    IOP_TRY(check_part_tensor(ctx, zero_name, &part.zero, IOP_TYPE(IOP_U8), use));
    if (handle->part_rank == 0) handle->part_rank = part.weight.rank;
    IOP_REQUIRE(part.weight.rank == handle->part_rank, "%s has rank %d, expected %d", weight_name, part.weight.rank,
                handle->part_rank);
    return iop_describe_piece(&(iop_part_names){weight_name, scale_name, zero_name}, &part, &handle->weight, piece);
}

/* The caller's array has the caller's element size. */
static const iop_weight_part *part_at(const iop_pack_args *args, int64_t index) {
    return (const iop_weight_part *)((const char *)args->parts + (size_t)index * args->parts->struct_size);
}

static iop_status check_pieces_join(const iop_handle *handle) {
    const iop_weight *weight = &handle->weight;
    const iop_tensor *first = &handle->pieces[0].weight;
    for (int64_t i = 0; i < handle->part_count; i++) {
        const iop_weight_piece *piece = &handle->pieces[i];
        const iop_tensor *stored = &piece->weight;
        IOP_REQUIRE(stored->dtype == first->dtype,
                    "parts[%" PRId64 "].weight has dtype %s, expected the first part's %s", i,
                    iop_dtype_name(stored->dtype), iop_dtype_name(first->dtype));
        IOP_REQUIRE(stored->shape[0] == first->shape[0] && stored->shape[2] == first->shape[2],
                    "parts[%" PRId64 "].weight has shape %s, which differs from the first part's in more than its rows",
                    i, iop_format_shape(handle->part_rank, stored->shape + 3 - handle->part_rank).text);
        const int64_t rows = piece->first_row + stored->shape[1];
        IOP_REQUIRE((i + 1) % weight->pieces_per_matrix != 0 || rows == weight->rows,
                    "the parts of matrix %" PRId64 " have %" PRId64 " rows, expected %" PRId64 " like the last",
                    piece->first_matrix, rows, weight->rows);
    }
    IOP_REQUIRE(weight->rows <= IOP_MAX_ELEMENTS / weight->columns / weight->matrices,
                "the parts together have more than 2^44 values");
    return IOP_OK;
}

static iop_status describe_parts(const iop_context *ctx, const iop_pack_args *args, bool with_data,
                                 iop_handle *handle) {
    IOP_TRY(iop_start_weight(args->format, args->scale_block, &handle->weight));
    IOP_TRY(iop_struct_check_output("parts[0]", args->parts));
    for (int64_t i = 0; i < args->part_count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "parts[%" PRId64 "]", i);
        IOP_TRY(read_piece(ctx, name, part_at(args, i), DESCRIBED, handle, &handle->pieces[i]));
        if (with_data && (args->borrow || handle->pieces[i].weight.data))
            IOP_TRY(
                read_piece(ctx, name, part_at(args, i), args->borrow ? BORROWED : READ, handle, &handle->pieces[i]));
    }
    IOP_REQUIRE(!args->stack || handle->part_rank == 2, "stack is %" PRId64 ", but the parts have rank %d, expected 2",
                args->stack, handle->part_rank);
    iop_finish_weight(&handle->weight, handle->pieces, args->part_count, args->stack);
    return check_pieces_join(handle);
}

static void drop_prepared(iop_handle *handle) {
    const iop_context *ctx = handle->preparer;
    if (handle->weight.prepared) ctx->backend.extension->release_weight(ctx->instance.state, handle->weight.prepared);
    handle->weight.prepared = NULL;
}

/* If this fails the handle is still whole, and works from its stored parts. */
static iop_status prepare(iop_handle *handle, iop_call *call) {
    drop_prepared(handle);
    iop_context *ctx = handle->preparer;
    if (!ctx || handle->missing_parts) return IOP_OK;
    call->context = ctx;
    call->state = ctx->instance.state;
    void *prepared = NULL;
    IOP_TRY(ctx->backend.extension->prepare_weight(call, &handle->weight, &prepared));
    handle->weight.prepared = prepared;
    return IOP_OK;
}

static void destroy_handle(iop_context *ctx, iop_handle *handle) {
    drop_prepared(handle);
    iop_device_free(ctx, handle->owned_memory);
    free(handle);
}

/* Makes a handle whose pieces are still the caller's tensors. */
static iop_status create_handle(iop_context *ctx, const iop_pack_args *theirs, bool with_data, iop_pack_args *args,
                                iop_handle **created) {
    static const int64_t max_parts = 1 << 18;
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_TRY(iop_struct_read("args", theirs, args, sizeof *args));
    IOP_REQUIRE(args->part_count >= 1 && args->part_count <= max_parts,
                "part_count is %" PRId64 ", expected 1 to %" PRId64, args->part_count, max_parts);
    IOP_REQUIRE(args->stack >= 0 && (!args->stack || args->part_count % args->stack == 0),
                "stack is %" PRId64 ", expected a divisor of part_count %" PRId64, args->stack, args->part_count);
    IOP_REQUIRE(args->borrow == 0 || args->borrow == 1, "borrow is %d, expected 0 or 1", args->borrow);

    iop_handle *handle =
        calloc(1, sizeof *handle + (size_t)args->part_count * (sizeof(iop_weight_piece) + sizeof(bool)));
    if (!handle) {
        iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a handle of %" PRId64 " parts", args->part_count);
        return IOP_ERR_NO_MEMORY;
    }
    handle->magic = IOP_HANDLE_MAGIC;
    handle->borrowed = args->borrow;
    handle->part_count = args->part_count;
    handle->missing_parts = args->borrow ? 0 : args->part_count;
    handle->supplied = (bool *)(handle->pieces + args->part_count);
    const iop_status status = describe_parts(ctx, args, with_data, handle);
    if (status == IOP_OK)
        *created = handle;
    else
        destroy_handle(ctx, handle);
    return status;
}

/* The context whose backend lays the weight out. */
static const iop_context *owner_of(const iop_context *ctx, const iop_handle *handle) {
    return ctx->cpu && !ctx->backend.extension->reads_weight(ctx->instance.state, &handle->weight) ? ctx->cpu : ctx;
}

static size_t backend_packed_size(const iop_context *ctx, const iop_handle *handle) {
    ctx = owner_of(ctx, handle);
    return ctx->backend.packer ? ctx->backend.packer->size(ctx->instance.state, &handle->weight) : 0;
}

/* A dense tensor of this shape and type at memory + *used, which moves past it. */
static iop_tensor take_memory(const iop_context *ctx, const iop_tensor *like, char *memory, size_t *used) {
    if (!iop_present(like)) return *like;
    const iop_tensor dense = iop_tensor_nd(memory ? memory + *used : NULL, like->dtype, like->rank, like->shape, NULL);
    const int64_t bytes = dense.shape[0] * dense.strides[0] * iop_element_bytes(dense.dtype);
    *used += (size_t)iop_round_up(bytes, IOP_WORKSPACE_ALIGNMENT);
    return iop_tensor_on_device(ctx, dense);
}

/* Points the pieces into `memory`, or at nothing if that is NULL. Returns the bytes that they take. */
static size_t lay_out_pieces(const iop_context *ctx, iop_handle *handle, char *memory) {
    size_t used = 0;
    iop_tensor joined = handle->pieces[0].weight;
    joined.shape[0] = handle->weight.matrices;
    joined.shape[1] = handle->weight.rows;
    joined = take_memory(ctx, &joined, memory, &used);
    for (iop_weight_piece *piece = handle->pieces; piece < handle->pieces + handle->part_count; piece++) {
        const iop_tensor matrices = iop_tensor_slice(joined, 0, piece->first_matrix, piece->weight.shape[0]);
        piece->weight = iop_tensor_slice(matrices, 1, piece->first_row, piece->weight.shape[1]);
        piece->scale = take_memory(ctx, &piece->scale, memory, &used);
        piece->zero = take_memory(ctx, &piece->zero, memory, &used);
    }
    return used;
}

/* Leaves the pieces without data. */
static size_t memory_needed(const iop_context *ctx, iop_handle *handle) {
    const size_t as_stored = lay_out_pieces(ctx, handle, NULL), packed = backend_packed_size(ctx, handle);
    return iop_with_alignment_slack(packed ? packed : as_stored);
}

/* Between two tensors of one shape, of rank 3, in as few copies as their strides allow. */
static iop_status copy_tensor(const iop_context *ctx, const iop_tensor *to, const iop_tensor *from, void *stream) {
    if (!iop_present(from)) return IOP_OK;
    const int32_t kind = to->device_kind == from->device_kind ? IOP_COPY_ON_DEVICE
                         : to->device_kind == IOP_DEVICE_HOST ? IOP_COPY_TO_HOST
                                                              : IOP_COPY_TO_DEVICE;
    const int64_t length = from->shape[2];
    const int64_t rows_at_once = to->strides[1] == length && from->strides[1] == length ? from->shape[1] : 1;
    const size_t bytes = (size_t)(rows_at_once * length * iop_element_bytes(from->dtype));
    for (int64_t row = 0; row < iop_row_count(from); row += rows_at_once) {
        IOP_TRY(ctx->device->copy(ctx->instance.state, iop_at(to, iop_row_offset(to, row)),
                                  iop_at(from, iop_row_offset(from, row)), bytes, kind, stream));
    }
    return IOP_OK;
}

static iop_status copy_piece(const iop_context *ctx, const iop_weight_piece *to, const iop_weight_piece *from,
                             void *stream) {
    IOP_TRY(copy_tensor(ctx, &to->weight, &from->weight, stream));
    IOP_TRY(copy_tensor(ctx, &to->scale, &from->scale, stream));
    return copy_tensor(ctx, &to->zero, &from->zero, stream);
}

static iop_status check_as_described(const char *name, const iop_tensor *found, const iop_tensor *described,
                                     int32_t rank) {
    IOP_REQUIRE(found->dtype == described->dtype, "part.%s has dtype %s, expected %s", name,
                iop_dtype_name(found->dtype), iop_dtype_name(described->dtype));
    IOP_REQUIRE(iop_same_shape(found, described), "part.%s has shape %s, expected %s", name,
                iop_format_shape(rank, found->shape + 3 - rank).text,
                iop_format_shape(rank, described->shape + 3 - rank).text);
    return IOP_OK;
}

/* Moves one part into the handle (READ) or out of it (WRITTEN), and waits until that is done. */
static iop_status move_part(iop_context *ctx, iop_handle *handle, int64_t index, const iop_weight_part *part,
                            part_use use, const iop_exec *exec) {
    IOP_REQUIRE(index >= 0 && index < handle->part_count, "index is %" PRId64 ", expected 0 to %" PRId64, index,
                handle->part_count - 1);
    IOP_REQUIRE(use == WRITTEN || !handle->borrowed, "handle borrows its parts, so none can be supplied");
    IOP_REQUIRE(use == READ || handle->borrowed || handle->supplied[index], "part %" PRId64 " was never supplied",
                index);
    const iop_weight_piece *ours = &handle->pieces[index];
    iop_weight_piece theirs;
    IOP_TRY(read_piece(ctx, "part", part, use, handle, &theirs));
    IOP_TRY(check_as_described("weight", &theirs.weight, &ours->weight, handle->part_rank));
    IOP_TRY(check_as_described("scale", &theirs.scale, &ours->scale, handle->part_rank));
    IOP_TRY(check_as_described("zero", &theirs.zero, &ours->zero, handle->part_rank));
    IOP_REQUIRE(memcmp(theirs.scale_origin, ours->scale_origin, sizeof ours->scale_origin) == 0,
                "part.scale_origin is %s, expected %s", iop_format_shape(2, theirs.scale_origin).text,
                iop_format_shape(2, ours->scale_origin).text);
    theirs.first_matrix = ours->first_matrix;
    theirs.first_row = ours->first_row;

    iop_thread_pool pool;
    iop_call call;
    IOP_TRY(iop_begin_call(ctx, exec, &pool, &call));
    call.workspace = NULL;
    call.workspace_size = 0;
    if (handle->weight.packed) {
        const iop_context *packing = ctx->cpu ? ctx->cpu : ctx;
        const iop_backend_packer *packer = packing->backend.packer;
        call.state = packing->instance.state;
        IOP_TRY((use == READ ? packer->pack : packer->unpack)(&call, &handle->weight, &theirs));
    } else {
        IOP_TRY(copy_piece(ctx, use == READ ? ours : &theirs, use == READ ? &theirs : ours, call.stream));
    }
    IOP_TRY(ctx->device->synchronize(ctx->instance.state, call.stream));
    if (use == READ && !handle->supplied[index]) {
        handle->supplied[index] = true;
        handle->missing_parts--;
    }
    return use == READ ? prepare(handle, &call) : IOP_OK;
}

static iop_status fill_handle(iop_context *ctx, const iop_pack_args *args, const iop_exec *exec, iop_handle *handle) {
    const size_t needed = memory_needed(ctx, handle);
    IOP_REQUIRE(!args->memory || args->memory_size >= needed, "memory_size is %zu, expected at least %zu",
                args->memory_size, needed);
    if (!args->memory) IOP_TRY(ctx->device->alloc(ctx->instance.state, needed, &handle->owned_memory));
    void *memory = iop_align_memory(args->memory ? args->memory : handle->owned_memory);
    const iop_context *owner = owner_of(ctx, handle);
    handle->backend = owner->backend.name;
    handle->isa = owner->instance.isa;
    if (owner->cpu && ctx->backend.extension->prepare_weight) handle->preparer = ctx;
    if (backend_packed_size(ctx, handle))
        handle->weight.packed = memory;
    else
        lay_out_pieces(ctx, handle, memory);
    for (int64_t i = 0; i < args->part_count; i++) {
        if (part_at(args, i)->weight.data) IOP_TRY(move_part(ctx, handle, i, part_at(args, i), READ, exec));
    }
    return IOP_OK;
}

iop_status iop_pack_query(iop_context *ctx, const iop_pack_args *args, size_t *memory_size) {
    iop_enter("pack");
    IOP_REQUIRE(memory_size, "memory_size is NULL");
    iop_pack_args ours;
    iop_handle *handle;
    IOP_TRY(create_handle(ctx, args, false, &ours, &handle));
    *memory_size = ours.borrow ? 0 : memory_needed(ctx, handle);
    destroy_handle(ctx, handle);
    return IOP_OK;
}

iop_status iop_pack(iop_context *ctx, const iop_pack_args *args, const iop_exec *exec, iop_tensor *handle) {
    iop_enter("pack");
    IOP_REQUIRE(handle, "handle is NULL");
    iop_pack_args ours;
    iop_handle *made;
    IOP_TRY(create_handle(ctx, args, true, &ours, &made));
    const iop_status status = ours.borrow ? IOP_OK : fill_handle(ctx, &ours, exec, made);
    if (status != IOP_OK) {
        destroy_handle(ctx, made);
        return status;
    }
    const int64_t shape[] = {made->weight.matrices, made->weight.rows, made->weight.columns};
    const int32_t rank = ours.stack ? 3 : made->part_rank;
    made->tensor = iop_tensor_on_device(ctx, iop_tensor_nd(made, made->weight.dtype, rank, shape + 3 - rank, NULL));
    made->tensor.layout = IOP_LAYOUT_PACKED;
    *handle = made->tensor;
    return IOP_OK;
}

static iop_status move_public_part(iop_context *ctx, const iop_tensor *handle, int64_t index,
                                   const iop_weight_part *part, part_use use, const iop_exec *exec) {
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_REQUIRE(handle, "handle is NULL");
    IOP_TRY(iop_check_handle(ctx, "handle", handle, false));
    return move_part(ctx, handle->data, index, part, use, exec);
}

iop_status iop_pack_part(iop_context *ctx, const iop_tensor *handle, int64_t index, const iop_weight_part *part,
                         const iop_exec *exec) {
    iop_enter("pack_part");
    return move_public_part(ctx, handle, index, part, READ, exec);
}

iop_status iop_unpack(iop_context *ctx, const iop_tensor *handle, int64_t index, const iop_weight_part *part,
                      const iop_exec *exec) {
    iop_enter("unpack");
    return move_public_part(ctx, handle, index, part, WRITTEN, exec);
}

void iop_weight_release(iop_context *ctx, iop_tensor *handle) {
    if (!ctx || !handle || handle->layout != IOP_LAYOUT_PACKED || !handle->data) return;
    destroy_handle(ctx, handle->data);
    *handle = (iop_tensor){0};
}
