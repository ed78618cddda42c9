#include "weights.h"

#include <stdio.h>

static iop_tensor *companion(const test_call *call, const char *name, const char *suffix) {
    char full_name[64];
    (void)snprintf(full_name, sizeof full_name, "%s_%s", name, suffix);
    return call_field(call, full_name);
}

/* A weight that has no argument for its scales is dense, whatever the call's other weights are. */
static int32_t format_of(const test_call *call, const char *name) {
    return companion(call, name, "scale") ? *(const int32_t *)call_field(call, "format") : IOP_FORMAT_DENSE;
}

static int64_t origin_of(const test_call *call, int axis) {
    const int64_t *origin = call_field(call, "scale_origin");
    return origin ? origin[axis] : 0;
}

int64_t set_random_format(test_call *call, bool quantized) {
    rng *r = &call->rng;
    call->weights = (weight_form)RANDOM_CHOICE(r, WEIGHTS_STORED, WEIGHTS_BORROWED, WEIGHTS_PACKED, WEIGHTS_PACKED);
    const int32_t format = quantized ? (int32_t)random_int(r, IOP_FORMAT_DENSE, IOP_FORMAT_MXFP4) : IOP_FORMAT_DENSE;
    if (format == IOP_FORMAT_DENSE) return 1;
    int64_t *block = call_field(call, "scale_block"), *origin = call_field(call, "scale_origin");
    *(int32_t *)call_field(call, "format") = format;
    block[0] = format == IOP_FORMAT_MXFP4 ? 1 : RANDOM_CHOICE(r, 1, 1, 1, 5, 128, 100000);
    block[1] = format == IOP_FORMAT_MXFP4 ? 32 : RANDOM_CHOICE(r, 6, 32, 64, 128, 256, 100000);
    if (origin && one_in(r, 4)) {
        origin[0] = random_int(r, 0, block[0] - 1);
        origin[1] = 2 * random_int(r, 0, block[1] / 2 - 1);
    }
    return format >= IOP_FORMAT_INT4 ? 2 : 1;
}

void set_random_weight(test_call *call, const char *name, shape s) {
    rng *r = &call->rng;
    iop_tensor *weight = call_field(call, name);
    const int32_t format = format_of(call, name), last = s.rank - 1;
    const double deviation = 1 / sqrt((double)s.sizes[last]);
    if (format == IOP_FORMAT_DENSE) {
        *weight = bell_tensor(call, one_in(r, 2) ? call->dtype : random_float_type(r), s, deviation);
        return;
    }
    const int64_t *block = call_field(call, "scale_block");
    shape blocks = s, bytes = s;
    for (int axis = 0; axis < 2; axis++)
        blocks.sizes[last - 1 + axis] = iop_ceil_div(s.sizes[last - 1 + axis] + origin_of(call, axis), block[axis]);
    bytes.sizes[last] /= 2;

    if (format == IOP_FORMAT_INT8)
        *weight = integer_tensor(call, IOP_I8, s, -128, 127);
    else if (format == IOP_FORMAT_FP8)
        *weight = bell_tensor(call, IOP_FP8_E4M3, s, 75);
    else
        *weight = integer_tensor(call, IOP_U8, bytes, 0, 255);

    const double scale = deviation / (format >= IOP_FORMAT_INT4 ? 5 : 75);
    const int64_t exponent = 127 + ilogb(scale);
    *companion(call, name, "scale") = format == IOP_FORMAT_MXFP4
                                          ? integer_tensor(call, IOP_U8, blocks, exponent, exponent + 2)
                                          : uniform_tensor(call, random_float_type(r), blocks, scale / 2, 1.5 * scale);
    if (format == IOP_FORMAT_INT4 && one_in(r, 2))
        *companion(call, name, "zero") = integer_tensor(call, IOP_U8, blocks, 0, 15);
}

/* `matrix` is -1 to keep them all. */
static iop_weight_part part_of(const test_call *call, const char *name, int64_t matrix, int64_t row, int64_t rows) {
    iop_weight_part part = {.struct_size = sizeof part, .weight = *(iop_tensor *)call_field(call, name)};
    const int32_t axis = part.weight.rank - 2;
    part.weight = iop_tensor_slice(part.weight, axis, row, rows);
    if (format_of(call, name) != IOP_FORMAT_DENSE) {
        const int64_t height = *(const int64_t *)call_field(call, "scale_block"), first = row + origin_of(call, 0);
        const int64_t blocks = iop_ceil_div(first % height + rows, height);
        const iop_tensor *zero = companion(call, name, "zero");
        part.scale_origin[0] = first % height;
        part.scale_origin[1] = origin_of(call, 1);
        part.scale = iop_tensor_slice(*companion(call, name, "scale"), axis, first / height, blocks);
        if (iop_present(zero)) part.zero = iop_tensor_slice(*zero, axis, first / height, blocks);
    }
    iop_tensor *const tensors[] = {&part.weight, &part.scale, &part.zero};
    for (size_t i = 0; matrix >= 0 && i < IOP_COUNT(tensors); i++)
        if (iop_present(tensors[i])) *tensors[i] = iop_tensor_select(*tensors[i], 0, matrix);
    return part;
}

void cut_weight(test_call *call, const char *name, weight_parts *cut) {
    const iop_tensor *weight = call_field(call, name);
    const int64_t rows = weight->shape[weight->rank - 2], count = iop_min(rows, random_int(&call->rng, 1, 3));
    int64_t starts[4] = {0};
    for (int64_t i = 1; i <= count; i++)
        starts[i] = i == count ? rows : random_int(&call->rng, starts[i - 1] + 1, rows - (count - i));

    cut->args = (iop_pack_args){.struct_size = sizeof cut->args, .parts = cut->parts, .format = format_of(call, name)};
    if (cut->args.format) memcpy(cut->args.scale_block, call_field(call, "scale_block"), sizeof cut->args.scale_block);
    if (weight->rank == 3 && weight->shape[0] * count <= MAX_PARTS && one_in(&call->rng, 2))
        cut->args.stack = weight->shape[0];
    for (int64_t matrix = cut->args.stack ? 0 : -1; matrix < cut->args.stack; matrix++)
        for (int64_t i = 0; i < count; i++)
            cut->parts[cut->args.part_count++] = part_of(call, name, matrix, starts[i], starts[i + 1] - starts[i]);
}

static iop_status pack_with_late_parts(test_call *call, iop_context *ctx, const weight_parts *cut, iop_tensor *handle,
                                       void **memory) {
    weight_parts early = *cut;
    early.args.parts = early.parts;
    for (int64_t i = 0; i < cut->args.part_count; i++)
        if (one_in(&call->rng, 4))
            early.parts[i].weight.data = early.parts[i].scale.data = early.parts[i].zero.data = NULL;

    iop_status status = IOP_OK;
    if (one_in(&call->rng, 3)) {
        const size_t offset = (size_t)random_int(&call->rng, 0, 300);
        status = iop_pack_query(ctx, &early.args, &early.args.memory_size);
        if (status == IOP_OK) status = iop_device_alloc(ctx, early.args.memory_size + offset, memory);
        if (status == IOP_OK) early.args.memory = (char *)*memory + offset;
    }
    if (status == IOP_OK) status = iop_pack(ctx, &early.args, NULL, handle);
    for (int64_t i = cut->args.part_count - 1; i >= 0 && status == IOP_OK; i--)
        if (!early.parts[i].weight.data) status = iop_pack_part(ctx, handle, i, &cut->parts[i], NULL);
    return status;
}

iop_status replace_with_handle(test_call *call, iop_context *ctx, const char *name, void **memory) {
    weight_parts cut;
    cut_weight(call, name, &cut);
    cut.args.borrow = call->weights == WEIGHTS_BORROWED;
    iop_tensor *handle = call_field(call, name);
    if (cut.args.format != IOP_FORMAT_DENSE)
        *companion(call, name, "scale") = *companion(call, name, "zero") = (iop_tensor){0};
    int64_t *origin = call_field(call, "scale_origin");
    if (origin) origin[0] = origin[1] = 0;
    return cut.args.borrow ? iop_pack(ctx, &cut.args, NULL, handle)
                           : pack_with_late_parts(call, ctx, &cut, handle, memory);
}
