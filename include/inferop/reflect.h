/* The operators as data, for bindings and tools that handle any call without knowing its struct. */
#ifndef INFEROP_REFLECT_H
#define INFEROP_REFLECT_H

#include "context.h"

typedef enum iop_arg_kind {
    IOP_ARG_TENSOR = 1,
    IOP_ARG_WEIGHT = 2, /* a tensor or a handle; its scales, if it has any, are NAME_scale and NAME_zero */
    IOP_ARG_INT = 3,    /* `count` of int64_t */
    IOP_ARG_FLOAT = 4,  /* double */
    IOP_ARG_FLAG = 5,   /* int32_t, 0 or 1 */
    IOP_ARG_ENUM = 6,   /* int32_t, an index into `choices` */
    IOP_ARG_OPTIONAL_INT = 7,
    IOP_ARG_OPTIONAL_FLOAT = 8
} iop_arg_kind;

typedef enum iop_arg_flags {
    IOP_ARG_READ = 1,
    IOP_ARG_WRITTEN = 2,
    IOP_ARG_OPTIONAL = 4,   /* absent in some valid calls */
    IOP_ARG_ON_HOST = 8,    /* lies on the host whatever the backend */
    IOP_ARG_IN_PLACE = 16,  /* an input and an output that both have this flag may be the same view */
    IOP_ARG_ROW_SCALES = 32 /* written only if it has a scale for each cache row */
} iop_arg_flags;

/* The library owns these descriptions; they are reached one at a time, because they can grow. */
typedef struct iop_arg {
    size_t struct_size;
    const char *name;
    size_t offset;              /* in the operator's argument struct */
    const char *shape;          /* of a tensor, as the docs write it */
    const char *selects;        /* for an index tensor, the argument that it selects from; else NULL */
    const char *const *choices; /* an enum's names, by value */
    int32_t kind;               /* iop_arg_kind */
    int32_t flags;              /* iop_arg_flags */
    uint32_t dtypes;            /* bit 1 << dtype is set for each type that a tensor may have */
    int32_t count;              /* of an array's elements, or of `choices` */
} iop_arg;

typedef struct iop_operator {
    size_t struct_size;
    const char *name;
    size_t args_size;
} iop_operator;

/* Each returns NULL past the last index, or for an unknown name. */
IOP_API const iop_operator *iop_operator_at(int32_t index);
IOP_API const iop_operator *iop_operator_find(const char *name);
IOP_API const iop_arg *iop_operator_arg_at(const iop_operator *op, int32_t index);
IOP_API const iop_arg *iop_operator_arg_find(const iop_operator *op, const char *name);

/* Gives each absent output that the call can have, optional ones too, its type, shape and dense strides, on the
 * context's device and without data. Zero the optional ones that are not wanted. Reads no data. */
IOP_API iop_status iop_operator_describe_outputs(iop_context *ctx, const iop_operator *op, void *args);

/* The same as the operator's own two functions. */
IOP_API iop_status iop_operator_run(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec);
IOP_API iop_status iop_operator_query(iop_context *ctx, const iop_operator *op, const void *args, const iop_exec *exec,
                                      iop_op_info *info);

#endif
