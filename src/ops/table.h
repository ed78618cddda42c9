/* The rows of an argument table. A file defines ARGS as its operator's struct before it uses them. */
#ifndef IOP_OPS_TABLE_H
#define IOP_OPS_TABLE_H

#include "ops/validation.h"

#define IN IOP_ARG_READ
#define OUT IOP_ARG_WRITTEN
#define INOUT (IOP_ARG_READ | IOP_ARG_WRITTEN)
#define OPTIONAL IOP_ARG_OPTIONAL
#define IN_PLACE IOP_ARG_IN_PLACE
#define WRITTEN_SCALES (INOUT | OPTIONAL | IOP_ARG_ROW_SCALES)

#define ARG(field, arg_kind, ...)                                                                                      \
    { .struct_size = sizeof(iop_arg), .name = #field, .offset = offsetof(ARGS, field), .kind = (arg_kind), __VA_ARGS__ }

#define TENSOR(field, use, types, dims) ARG(field, IOP_ARG_TENSOR, .flags = (use), .dtypes = (types), .shape = (dims))
#define INDEX(field, use, dims, source)                                                                                \
    ARG(field, IOP_ARG_TENSOR, .flags = (use), .dtypes = IOP_INDICES, .shape = (dims), .selects = #source)
#define WEIGHT(field, use, types, dims) ARG(field, IOP_ARG_WEIGHT, .flags = (use), .dtypes = (types), .shape = (dims))
#define QUANTISED_WEIGHT(field, dims)                                                                                  \
    WEIGHT(field, IN, IOP_WEIGHT_TYPES, dims),                                                                         \
        TENSOR(field##_scale, IN | OPTIONAL, IOP_WEIGHT_SCALE_TYPES, "[..., row blocks, column blocks]"),              \
        TENSOR(field##_zero, IN | OPTIONAL, IOP_TYPE(IOP_U8), "[..., row blocks, column blocks]")

#define PARAMETER(field, arg_kind, length) ARG(field, arg_kind, .flags = IN | OPTIONAL, .count = (length))
#define INTS(field, length) PARAMETER(field, IOP_ARG_INT, length)
#define INT(field) INTS(field, 1)
#define FLOAT(field) PARAMETER(field, IOP_ARG_FLOAT, 1)
#define FLAG(field) PARAMETER(field, IOP_ARG_FLAG, 1)
#define OPTIONAL_INT(field) PARAMETER(field, IOP_ARG_OPTIONAL_INT, 1)
#define OPTIONAL_FLOAT(field) PARAMETER(field, IOP_ARG_OPTIONAL_FLOAT, 1)
#define ENUM(field, names)                                                                                             \
    ARG(field, IOP_ARG_ENUM, .flags = IN | OPTIONAL, .choices = (names), .count = (int32_t)IOP_COUNT(names))

#define CACHE_SCALE_SHAPES "[1], [Hkv] or [blocks, block_size, Hkv]"

extern const char *const iop_out_dtype_names[4];
extern const char *const iop_format_names[5];
extern const char *const iop_activations_names[2];
extern const char *const iop_activation_names[4];
extern const char *const iop_style_names[2];
extern const char *const iop_cache_layout_names[2];

/* Needs a table named `arguments`; the rest of the definition follows the name. */
#define DEFINE_OPERATOR(op, ...)                                                                                       \
    const iop_definition iop_##op##_definition = {                                                                     \
        .public = {.struct_size = sizeof(iop_operator), .name = #op, .args_size = sizeof(ARGS)},                       \
        .id = IOP_OPERATOR_##op,                                                                                       \
        .args = arguments,                                                                                             \
        .arg_count = (int32_t)IOP_COUNT(arguments),                                                                    \
        __VA_ARGS__}

#endif
