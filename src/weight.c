#include "weight.h"

#include "context.h"
#include "error.h"
#include "ops/table.h"

#define MXFP4_BLOCK 32

iop_status iop_start_weight(int32_t format, const int64_t *scale_block, iop_weight *weight) {
    IOP_REQUIRE(format >= IOP_FORMAT_DENSE && format <= IOP_FORMAT_MXFP4, "format is %d, expected an iop_format",
                format);
    int64_t rows = scale_block ? scale_block[0] : 0, columns = scale_block ? scale_block[1] : 0;
    const bool given = rows != 0 || columns != 0;
    if (format == IOP_FORMAT_DENSE) {
        IOP_REQUIRE(!given, "scale_block is given, expected none for format dense");
    } else if (format == IOP_FORMAT_MXFP4) {
        IOP_REQUIRE(!given || (rows == 1 && columns == MXFP4_BLOCK),
                    "scale_block is [%" PRId64 ", %" PRId64 "], expected [1, %d] for mxfp4", rows, columns,
                    MXFP4_BLOCK);
        rows = 1;
        columns = MXFP4_BLOCK;
    } else {
        IOP_REQUIRE(rows >= 1 && columns >= 1,
                    "scale_block is [%" PRId64 ", %" PRId64 "], expected at least [1, 1] for format %s", rows, columns,
                    iop_format_names[format]);
    }
    *weight = (iop_weight){.struct_size = sizeof *weight, .format = format, .scale_block = {rows, columns}};
    return IOP_OK;
}

static iop_status check_stored_type(const char *name, const iop_tensor *stored, int32_t format) {
    static const int32_t dtypes[] = {IOP_DTYPE_NONE, IOP_I8, IOP_FP8_E4M3, IOP_U8, IOP_U8};
    const bool dense = format == IOP_FORMAT_DENSE;
    IOP_REQUIRE(dense ? (IOP_TYPE(stored->dtype) & IOP_FLOATS) != 0 : stored->dtype == dtypes[format],
                "%s has dtype %s, expected %s for format %s", name, iop_dtype_name(stored->dtype),
                dense ? "f32, f16 or bf16" : iop_dtype_name(dtypes[format]), iop_format_names[format]);
    return IOP_OK;
}

/* The shape that the part's scales must have. */
static iop_status scale_shape(const iop_weight_part *part, const iop_weight *weight, iop_tensor *blocks) {
    *blocks = part->weight;
    int64_t *sizes = blocks->shape + blocks->rank - 2;
    sizes[1] *= iop_values_per_element(weight->format);
    for (int axis = 0; axis < 2; axis++) {
        const int64_t origin = part->scale_origin[axis], block = weight->scale_block[axis];
        IOP_REQUIRE(origin >= 0 && origin < iop_min(block, IOP_MAX_ELEMENTS),
                    "scale_origin[%d] is %" PRId64 ", expected 0 to %" PRId64 ", within its scale block", axis, origin,
                    iop_min(block, IOP_MAX_ELEMENTS) - 1);
        sizes[axis] = iop_ceil_div(origin + sizes[axis], block);
    }
    return IOP_OK;
}

static iop_status check_blocks(const char *name, const iop_tensor *found, const iop_tensor *blocks,
                               const iop_weight *weight) {
    IOP_REQUIRE(iop_same_shape(found, blocks), "%s has shape %s, expected %s for scale_block %s", name,
                iop_format_shape(found->rank, found->shape).text, iop_format_shape(blocks->rank, blocks->shape).text,
                iop_format_shape(2, weight->scale_block).text);
    return IOP_OK;
}

static iop_status check_scales(const iop_part_names *names, const iop_weight_part *part, const iop_weight *weight) {
    const char *format = iop_format_names[weight->format];
    IOP_REQUIRE(!iop_present(&part->zero) || weight->format == IOP_FORMAT_INT4,
                "%s is given, expected none for format %s", names->zero, format);
    if (weight->format == IOP_FORMAT_DENSE) {
        IOP_REQUIRE(!iop_present(&part->scale), "%s is given, expected none for format dense", names->scale);
        IOP_REQUIRE(!part->scale_origin[0] && !part->scale_origin[1],
                    "scale_origin is given, expected none for format dense");
        return IOP_OK;
    }
    IOP_REQUIRE(iop_present(&part->scale), "%s is absent, but format %s needs it", names->scale, format);
    const bool exponents = weight->format == IOP_FORMAT_MXFP4;
    IOP_REQUIRE((part->scale.dtype == IOP_U8) == exponents, "%s has dtype %s, expected %s for format %s", names->scale,
                iop_dtype_name(part->scale.dtype), exponents ? "u8" : "f32, f16 or bf16", format);
    iop_tensor blocks;
    IOP_TRY(scale_shape(part, weight, &blocks));
    IOP_TRY(check_blocks(names->scale, &part->scale, &blocks, weight));
    return iop_present(&part->zero) ? check_blocks(names->zero, &part->zero, &blocks, weight) : IOP_OK;
}

static iop_tensor with_matrix_axis(iop_tensor tensor) {
    if (tensor.rank == 2) iop_insert_axis(&tensor, 0, 1);
    return tensor;
}

iop_status iop_describe_piece(const iop_part_names *names, const iop_weight_part *part, const iop_weight *weight,
                              iop_weight_piece *piece) {
    const iop_tensor *stored = &part->weight;
    IOP_REQUIRE((stored->rank == 2 || stored->rank == 3) && iop_row_count(stored) > 0 && iop_row_length(stored) > 0,
                "%s has shape %s, expected [N, K] or [H, N, K] with no size of 0", names->weight,
                iop_format_shape(stored->rank, stored->shape).text);
    IOP_TRY(check_stored_type(names->weight, stored, weight->format));
    IOP_TRY(check_scales(names, part, weight));
    *piece = (iop_weight_piece){
        .weight = with_matrix_axis(*stored),
        .scale = with_matrix_axis(part->scale),
        .zero = with_matrix_axis(part->zero),
        .scale_origin = {part->scale_origin[0], part->scale_origin[1]},
    };
    return IOP_OK;
}

void iop_finish_weight(iop_weight *weight, iop_weight_piece *pieces, int64_t count, int64_t stack) {
    weight->pieces = pieces;
    weight->dtype = pieces[0].weight.dtype;
    weight->matrices = stack ? stack : pieces[0].weight.shape[0];
    weight->columns = pieces[0].weight.shape[2] * iop_values_per_element(weight->format);
    weight->pieces_per_matrix = stack ? count / stack : count;
    weight->piece_step = stack ? weight->pieces_per_matrix : 0;
    for (int64_t i = 0; i < count; i++) {
        if (i % weight->pieces_per_matrix == 0) weight->rows = 0;
        pieces[i].first_matrix = i / weight->pieces_per_matrix;
        pieces[i].first_row = weight->rows;
        weight->rows += pieces[i].weight.shape[1];
    }
}

static bool can_read(const iop_context *ctx, const iop_handle *handle) {
    if (!handle->weight.packed)
        return !handle->preparer || !ctx->cpu || strcmp(handle->backend, ctx->backend.name) == 0;
    if (ctx->cpu) ctx = ctx->cpu;
    return strcmp(handle->backend, ctx->backend.name) == 0 && strcmp(handle->isa, ctx->instance.isa) == 0;
}

iop_status iop_check_handle(const iop_context *ctx, const char *name, const iop_tensor *tensor, bool complete) {
    const iop_handle *handle = tensor->data;
    IOP_REQUIRE(tensor->layout == IOP_LAYOUT_PACKED && handle && (uintptr_t)handle % _Alignof(iop_handle) == 0 &&
                    handle->magic == IOP_HANDLE_MAGIC,
                "%s is not a handle from iop_pack", name);
    IOP_REQUIRE(memcmp(tensor, &handle->tensor, sizeof *tensor) == 0, "%s is a handle, but its fields were changed",
                name);
    IOP_TRY(iop_check_device(name, tensor, ctx->backend.device_kind, ctx->device_index));
    if (!can_read(ctx, handle))
        return iop_fail(IOP_ERR_UNSUPPORTED, "%s was packed for backend %s (%s), not for %s (%s)", name,
                        handle->backend, handle->isa, ctx->backend.name, ctx->instance.isa);
    IOP_REQUIRE(!complete || handle->missing_parts == 0, "%s still lacks %" PRId64 " of its parts: see iop_pack_part",
                name, handle->missing_parts);
    return IOP_OK;
}
