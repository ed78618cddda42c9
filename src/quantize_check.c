#include "quantize_check.h"

static iop_status check_alone(const iop_host_tensor *entry, iop_extent *extent) {
    *extent = (iop_extent){0, 0};
    if (!iop_present(entry->tensor)) {
        IOP_TRY(iop_check_absent(entry->name, entry->tensor));
        IOP_REQUIRE(entry->optional, "%s is absent", entry->name);
        return IOP_OK;
    }
    IOP_TRY(iop_check_tensor(entry->name, entry->tensor, entry->dtypes, true, extent));
    IOP_TRY(iop_check_device(entry->name, entry->tensor, IOP_DEVICE_HOST, 0));
    return entry->written && extent->end ? iop_check_writable(entry->name, entry->tensor) : IOP_OK;
}

iop_status iop_check_host_tensors(const iop_host_tensor *tensors, size_t count) {
    for (const iop_host_tensor *a = tensors; a < tensors + count; a++) {
        iop_extent a_extent, b_extent;
        IOP_TRY(check_alone(a, &a_extent));
        for (const iop_host_tensor *b = tensors; b < a; b++) {
            IOP_TRY(check_alone(b, &b_extent));
            IOP_REQUIRE(!(a->written || b->written) || !iop_share_memory(a->tensor, a_extent, b->tensor, b_extent),
                        "%s overlaps %s, expected separate memory", a->name, b->name);
        }
    }
    return IOP_OK;
}

iop_status iop_check_shape(const char *name, const iop_tensor *tensor, int32_t rank, const int64_t *shape) {
    IOP_REQUIRE(tensor->rank == rank && memcmp(tensor->shape, shape, (size_t)rank * sizeof *shape) == 0,
                "%s has shape %s, expected %s", name, iop_format_shape(tensor->rank, tensor->shape).text,
                iop_format_shape(rank, shape).text);
    return IOP_OK;
}

iop_status iop_describe_part(const iop_weight_part *part, int32_t format, const int64_t *scale_block,
                             iop_weight *weight, iop_weight_piece *piece) {
    IOP_TRY(iop_start_weight(format, scale_block, weight));
    IOP_TRY(iop_describe_piece(&(iop_part_names){"part.weight", "part.scale", "part.zero"}, part, weight, piece));
    iop_finish_weight(weight, piece, 1, 0);
    return IOP_OK;
}

iop_status iop_check_no_origin(const iop_weight_part *part) {
    IOP_REQUIRE(!part->scale_origin[0] && !part->scale_origin[1],
                "part.scale_origin is [%" PRId64 ", %" PRId64 "], expected [0, 0] in a part that is written",
                part->scale_origin[0], part->scale_origin[1]);
    return IOP_OK;
}
