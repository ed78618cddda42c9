#include "loader.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MAX_PARTS 3
#define INT4_GROUP 32
#define FP8_BLOCK 128

tensor_name full_name(const loader *l, const char *module, const char *suffix) {
    tensor_name name;
    snprintf(name.text, sizeof name.text, "%s%s%s", l->prefix, module, suffix);
    return name;
}

iop_tensor take(const loader *l, const char *module, const char *suffix, iop_tensor like) {
    return checkpoint_take(l->source, full_name(l, module, suffix).text, like, l->memory->why);
}

static iop_tensor take_vector(const loader *l, const char *module, const char *suffix, int64_t size) {
    return take(l, module, suffix, iop_tensor_1d(NULL, IOP_F32, size));
}

stored_matrix take_matrix(const loader *l, const char *module, int64_t rows, int64_t columns) {
    const model_config *config = &l->source->config;
    const char *scales = ".weight_scale_inv"; /* which multiplies, despite its name */
    if (config->stored_format != IOP_FORMAT_FP8 || !checkpoint_has(l->source, full_name(l, module, scales).text)) {
        return (stored_matrix){.weight = take(l, module, ".weight", iop_tensor_2d(NULL, IOP_F32, rows, columns))};
    }
    const int64_t *block = config->stored_block;
    const iop_tensor blocks = iop_tensor_2d(NULL, IOP_F32, (rows - 1) / block[0] + 1, (columns - 1) / block[1] + 1);
    const iop_tensor codes = take(l, module, ".weight", iop_tensor_2d(NULL, IOP_FP8_E4M3, rows, columns));
    return (stored_matrix){.weight = codes, .scale = take(l, module, scales, blocks)};
}

stored_matrix slice_matrix(const loader *l, stored_matrix matrix, int32_t axis, range kept) {
    if (failed(l->memory->why)) return matrix;
    matrix.weight = iop_tensor_slice(matrix.weight, axis, kept.first, kept.count);
    if (!matrix.scale.dtype) return matrix;
    const int64_t block = l->source->config.stored_block[axis], first = kept.first / block;
    matrix.scale = iop_tensor_slice(matrix.scale, axis, first, (end_of(kept) - 1) / block + 1 - first);
    matrix.scale_origin[axis] = kept.first % block;
    return matrix;
}

/* Most writers pad the header so that tensors are aligned, but the format does not ask for it. */
static bool is_aligned(iop_tensor tensor) {
    return !tensor.data || (uintptr_t)tensor.data % iop_dtype_size(tensor.dtype) == 0;
}

/* Row by row, since it may be some of a matrix's columns. */
static iop_tensor aligned_matrix(iop_tensor matrix, arena *scratch) {
    if (is_aligned(matrix)) return matrix;
    iop_tensor copy = iop_tensor_2d(NULL, matrix.dtype, matrix.shape[0], matrix.shape[1]);
    const size_t row_bytes = (size_t)matrix.shape[1] * iop_dtype_size(matrix.dtype);
    copy.data = arena_host(scratch, tensor_bytes(&copy), 1);
    for (int64_t row = 0; copy.data && row < matrix.shape[0]; row++)
        memcpy(iop_tensor_slice(copy, 0, row, 1).data, iop_tensor_slice(matrix, 0, row, 1).data, row_bytes);
    return copy;
}

static iop_weight_part as_part(stored_matrix matrix) {
    return (iop_weight_part){.struct_size = sizeof(iop_weight_part),
                             .weight = matrix.weight,
                             .scale = matrix.scale,
                             .scale_origin = {matrix.scale_origin[0], matrix.scale_origin[1]}};
}

static iop_weight_part aligned_part(stored_matrix matrix, arena *scratch) {
    matrix.weight = aligned_matrix(matrix.weight, scratch);
    matrix.scale = aligned_matrix(matrix.scale, scratch);
    return as_part(matrix);
}

static void give_memory(iop_tensor *tensor, arena *scratch) {
    if (tensor->dtype) tensor->data = arena_host(scratch, tensor_bytes(tensor), 1);
}

static bool is_quantised(stored_matrix matrix) {
    return matrix.scale.dtype != IOP_DTYPE_NONE;
}

/* The shape and type of matrix_values. */
static iop_tensor describe_values(const loader *l, stored_matrix matrix) {
    const int64_t *shape = matrix.weight.shape;
    return iop_tensor_2d(NULL, is_quantised(matrix) ? l->options.dtype : matrix.weight.dtype, shape[matrix.transposed],
                         shape[!matrix.transposed]);
}

static iop_tensor dequantize(const loader *l, stored_matrix matrix, iop_tensor like, arena *scratch) {
    const model_config *config = &l->source->config;
    const iop_weight_part stored = aligned_part(matrix, scratch);
    iop_dequantize_args args = {
        .struct_size = sizeof args, .part = &stored, .out = like, .transposed = matrix.transposed};
    if (is_quantised(matrix)) {
        args.format = config->stored_format;
        args.scale_block[0] = config->stored_block[0];
        args.scale_block[1] = config->stored_block[1];
    }
    give_memory(&args.out, scratch);
    const bool done = !failed(scratch->why) && succeeded(scratch->why, iop_dequantize(scratch->ctx, &args, NULL));
    return done ? args.out : (iop_tensor){0};
}

iop_tensor matrix_values(const loader *l, stored_matrix matrix, arena *scratch) {
    if (!is_quantised(matrix) && !matrix.transposed) return aligned_part(matrix, scratch).weight;
    return dequantize(l, matrix, describe_values(l, matrix), scratch);
}

iop_tensor load_rows(const loader *l, const char *module, const char *suffix, iop_tensor like, range kept) {
    return arena_upload(l->memory, iop_tensor_slice(take(l, module, suffix, like), 0, kept.first, kept.count));
}

iop_tensor load_vector(const loader *l, const char *module, const char *suffix, int64_t size) {
    return arena_upload(l->memory, take_vector(l, module, suffix, size));
}

/* On the host; NULL after a failure. */
static const float *vector_values(const loader *l, const char *name, int64_t size) {
    const stored_matrix stored = {.weight = iop_tensor_split(take_vector(l, name, "", size), 0, 1)};
    return dequantize(l, stored, iop_tensor_2d(NULL, IOP_F32, 1, size), l->memory).data;
}

float load_scalar(const loader *l, const char *name) {
    const float *value = vector_values(l, name, 1);
    return value ? *value : 0;
}

float largest_magnitude(const loader *l, const char *name, int64_t size) {
    const float *values = vector_values(l, name, size);
    float largest = 0;
    for (int64_t i = 0; values && i < size; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    return largest;
}

iop_tensor load_table(const loader *l, const char *module, int64_t rows, int64_t columns) {
    const iop_tensor table = take(l, module, ".weight", iop_tensor_2d(NULL, IOP_F32, rows, columns));
    const bool on_host = describe_context(l->memory->ctx).device_kind == IOP_DEVICE_HOST;
    return on_host && is_aligned(table) ? table : arena_upload(l->memory, table);
}

/* The format and scale block of a handle that starts with this matrix. */
static iop_pack_args choose_format(const loader *l, stored_matrix first) {
    const model_config *config = &l->source->config;
    const int64_t *block = config->stored_block;
    if (is_quantised(first))
        return (iop_pack_args){.format = config->stored_format, .scale_block = {block[0], block[1]}};
    if (l->options.format != IOP_FORMAT_DENSE && l->options.group_size)
        return (iop_pack_args){.format = l->options.format, .scale_block = {1, l->options.group_size}};
    switch (l->options.format) {
    case IOP_FORMAT_INT8:
        return (iop_pack_args){.format = IOP_FORMAT_INT8, .scale_block = {1, describe_values(l, first).shape[1]}};
    case IOP_FORMAT_FP8: return (iop_pack_args){.format = IOP_FORMAT_FP8, .scale_block = {FP8_BLOCK, FP8_BLOCK}};
    case IOP_FORMAT_INT4: return (iop_pack_args){.format = IOP_FORMAT_INT4, .scale_block = {1, INT4_GROUP}};
    default: return (iop_pack_args){.format = l->options.format};
    }
}

static iop_quantize_args quantize_args(const iop_pack_args *pack, iop_tensor values, const iop_weight_part *out) {
    return (iop_quantize_args){.struct_size = sizeof(iop_quantize_args),
                               .values = values,
                               .part = out,
                               .scale_block = {pack->scale_block[0], pack->scale_block[1]},
                               .format = pack->format};
}

/* The part that the matrix will become, without data. */
static iop_weight_part describe_part(const loader *l, const iop_pack_args *pack, stored_matrix matrix) {
    iop_weight_part made = as_part(matrix);
    made.weight.data = made.scale.data = NULL;
    if (is_quantised(matrix)) return made;
    made.weight = describe_values(l, matrix);
    if (pack->format == IOP_FORMAT_DENSE) return made;
    const iop_quantize_args args = quantize_args(pack, made.weight, NULL);
    succeeded(l->memory->why, iop_quantize_describe(&args, &made));
    if (pack->format == IOP_FORMAT_INT4 || l->options.group_size) made.scale.dtype = IOP_F16;
    if (pack->format == IOP_FORMAT_INT4) {
        made.zero = made.scale;
        made.zero.dtype = IOP_U8;
    }
    return made;
}

static iop_weight_part make_part(const loader *l, const iop_pack_args *pack, stored_matrix matrix, arena *scratch) {
    if (is_quantised(matrix)) return aligned_part(matrix, scratch);
    const iop_tensor values = matrix_values(l, matrix, scratch);
    if (pack->format == IOP_FORMAT_DENSE)
        return (iop_weight_part){.struct_size = sizeof(iop_weight_part), .weight = values};
    iop_weight_part made = describe_part(l, pack, matrix);
    give_memory(&made.weight, scratch);
    give_memory(&made.scale, scratch);
    give_memory(&made.zero, scratch);
    const iop_quantize_args args = quantize_args(pack, values, &made);
    if (!failed(scratch->why)) succeeded(scratch->why, iop_quantize(scratch->ctx, &args, NULL));
    return made;
}

/* A handle that awaits its parts. */
static iop_tensor create_handle(const loader *l, iop_pack_args pack, const stored_matrix *matrices) {
    arena scratch = {.ctx = l->memory->ctx, .why = l->memory->why};
    iop_weight_part *described = arena_host(&scratch, (size_t)pack.part_count, sizeof *described);
    for (int64_t i = 0; described && i < pack.part_count; i++)
        described[i] = describe_part(l, &pack, matrices[i]);
    pack.parts = described;
    const iop_tensor handle = arena_pack(l->memory, pack);
    arena_release(&scratch);
    return handle;
}

projection pack_matrices(const loader *l, const char *module, const stored_matrix *matrices, int64_t count,
                         int64_t stack) {
    problem *why = l->memory->why;
    if (failed(why)) return (projection){0};
    iop_pack_args pack = choose_format(l, matrices[0]);
    pack.part_count = count;
    pack.stack = stack;
    const projection packed = {.weight = create_handle(l, pack, matrices),
                               .activations = pack.format == IOP_FORMAT_DENSE ? 0 : l->options.activations};
    for (int64_t i = 0; i < count && !failed(why); i++) {
        arena scratch = {.ctx = l->memory->ctx, .why = why};
        const iop_weight_part made = make_part(l, &pack, matrices[i], &scratch);
        if (!failed(why)) succeeded(why, iop_pack_part(scratch.ctx, &packed.weight, i, &made, NULL));
        arena_release(&scratch);
    }
    problem_locate(why, full_name(l, module, "").text);
    return packed;
}

static iop_tensor load_bias(const loader *l, const projection_part *parts, size_t count, int64_t rows) {
    const int32_t dtype = take_vector(l, parts[0].name, ".bias", parts[0].rows).dtype;
    const iop_tensor joined = arena_tensor(l->memory, iop_tensor_1d(NULL, dtype, rows));
    char *next = joined.data;
    for (size_t i = 0; i < count; i++) {
        const iop_tensor all = take_vector(l, parts[i].name, ".bias", parts[i].rows);
        const iop_tensor bias = iop_tensor_slice(all, 0, parts[i].kept.first, parts[i].kept.count);
        if (failed(l->memory->why)) break;
        if (bias.dtype != dtype) {
            problem_record(l->memory->why, IOP_ERR_INVALID, "%s%s.bias is %s, expected %s like %s.bias", l->prefix,
                           parts[i].name, iop_dtype_name(bias.dtype), iop_dtype_name(dtype), parts[0].name);
        }
        if (!arena_copy(l->memory, next, bias.data, tensor_bytes(&bias), IOP_COPY_TO_DEVICE)) break;
        next += tensor_bytes(&bias);
    }
    return joined;
}

projection load_projection(const loader *l, const projection_part *parts, size_t count, int64_t columns,
                           bool has_bias) {
    stored_matrix matrices[MAX_PARTS] = {0};
    for (size_t i = 0; i < count; i++)
        matrices[i] = slice_matrix(l, take_matrix(l, parts[i].name, parts[i].rows, columns), 0, parts[i].kept);
    projection joined = pack_matrices(l, parts[0].name, matrices, (int64_t)count, 0);
    if (has_bias) joined.bias = load_bias(l, parts, count, joined.weight.shape[0]);
    return joined;
}

projection load_columns(const loader *l, const char *module, int64_t rows, int64_t columns, range kept, bool has_bias) {
    const stored_matrix matrix = slice_matrix(l, take_matrix(l, module, rows, columns), 1, kept);
    projection part = pack_matrices(l, module, &matrix, 1, 0);
    if (!has_bias) return part;
    const iop_tensor bias = take_vector(l, module, ".bias", rows);
    if (l->share->part == 0) part.bias = arena_upload(l->memory, bias);
    return part;
}
