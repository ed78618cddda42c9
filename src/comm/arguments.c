#include "comm/arguments.h"

#include "context.h"
#include "graph.h"

iop_status iop_read_exec(iop_comm *comm, const iop_exec *exec) {
    IOP_TRY(iop_begin_call(comm->ctx, exec, &comm->pool, &comm->call));
    return iop_expect_no_capture(comm->ctx, comm->call.stream);
}

iop_status iop_read_message(const char *name, const iop_tensor *tensor, uint32_t dtypes, iop_message *message) {
    static char nothing;
    iop_extent extent;
    IOP_REQUIRE(iop_present(tensor), "%s is missing", name);
    IOP_TRY(iop_check_device(name, tensor, IOP_DEVICE_HOST, 0));
    IOP_TRY(iop_check_tensor(name, tensor, dtypes, true, &extent));
    const int64_t elements = iop_row_count(tensor) * iop_row_length(tensor);
    int64_t stride = 1;
    for (int32_t axis = tensor->rank - 1; axis >= 0 && elements > 0; axis--) {
        IOP_REQUIRE(tensor->shape[axis] == 1 || tensor->strides[axis] == stride,
                    "%s.strides[%d] is %" PRId64 ", expected %" PRId64 ": a message is dense", name, axis,
                    tensor->strides[axis], stride);
        stride *= tensor->shape[axis];
    }
    *message = (iop_message){name, tensor, elements ? tensor->data : &nothing, elements,
                             elements * iop_element_bytes(tensor->dtype)};
    return IOP_OK;
}

iop_status iop_check_alike(const iop_message *a, const iop_message *b, int32_t first_axis) {
    const iop_tensor *found = a->tensor;
    IOP_REQUIRE(found->dtype == b->tensor->dtype, "%s is %s, expected %s like %s", a->name,
                iop_dtype_name(found->dtype), iop_dtype_name(b->tensor->dtype), b->name);
    const int32_t rank = b->tensor->rank;
    int64_t wanted[IOP_MAX_RANK] = {0};
    bool same = found->rank == rank;
    for (int32_t axis = 0; axis < rank; axis++) {
        wanted[axis] = axis < first_axis ? -1 : b->tensor->shape[axis];
        same = same && (axis < first_axis || found->shape[axis] == wanted[axis]);
    }
    IOP_REQUIRE(same, "%s has shape %s, expected %s like %s", a->name, iop_format_shape(found->rank, found->shape).text,
                iop_format_shape(rank, wanted).text, b->name);
    return IOP_OK;
}

static bool are_apart(const iop_message *a, const iop_message *b) {
    const uintptr_t x = (uintptr_t)a->data, y = (uintptr_t)b->data;
    return !a->bytes || !b->bytes || x + (uintptr_t)a->bytes <= y || y + (uintptr_t)b->bytes <= x;
}

iop_status iop_check_apart(const iop_message *a, const iop_message *b) {
    IOP_REQUIRE(are_apart(a, b), "%s overlaps %s, expected separate memory", a->name, b->name);
    return IOP_OK;
}

iop_status iop_check_in_place(const iop_message *part, const iop_message *whole, int64_t offset) {
    IOP_REQUIRE(are_apart(part, whole) || part->data == whole->data + offset,
                "%s overlaps %s, expected separate memory or to start at its byte %" PRId64, part->name, whole->name,
                offset);
    return IOP_OK;
}

iop_status iop_read_counts(const iop_comm *comm, const char *name, const int64_t *counts, const iop_message *whole,
                           int32_t axis, int64_t unit, iop_parts *parts) {
    const int64_t size = whole->tensor->shape[axis];
    IOP_REQUIRE(counts || size % comm->ranks == 0, "%s.shape[%d] is %" PRId64 ", expected a multiple of %d without %s",
                whole->name, axis, size, comm->ranks, name);
    parts->starts[0] = parts->longest = 0;
    parts->digest = 0;
    int64_t total = 0;
    for (int32_t rank = 0; rank < comm->ranks; rank++) {
        const int64_t count = counts ? counts[rank] : size / comm->ranks;
        IOP_REQUIRE(count >= 0 && count <= size, "%s[%d] is %" PRId64 ", expected 0 to %s.shape[%d] = %" PRId64, name,
                    rank, count, whole->name, axis, size);
        total += count;
        parts->starts[rank + 1] = total * unit;
        parts->longest = iop_max(parts->longest, count * unit);
        parts->digest = iop_digest(parts->digest, (uint64_t)(count * unit));
    }
    IOP_REQUIRE(total == size, "%s add up to %" PRId64 ", expected %s.shape[%d] = %" PRId64, name, total, whole->name,
                axis, size);
    return IOP_OK;
}

int64_t iop_row_bytes(const iop_message *message) {
    return message->bytes ? message->bytes / message->tensor->shape[0] : 0;
}

iop_status iop_read_own_part(const iop_comm *comm, const int64_t *counts, const iop_message *whole,
                             const iop_message *own, iop_parts *parts) {
    IOP_TRY(iop_check_alike(own, whole, 1));
    IOP_TRY(iop_read_counts(comm, "counts", counts, whole, 0, iop_row_bytes(whole), parts));
    const int64_t rows = counts ? counts[comm->rank] : whole->tensor->shape[0] / comm->ranks;
    IOP_REQUIRE(own->tensor->shape[0] == rows, "%s.shape[0] is %" PRId64 ", expected this rank's count of %" PRId64,
                own->name, own->tensor->shape[0], rows);
    return iop_check_in_place(own, whole, parts->starts[comm->rank]);
}
