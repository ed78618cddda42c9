#include "arguments.h"

#include <float.h>

#include "context.h"
#include "weight.h"

#define MAX_TENSORS 48

/* Leaves room in f32 for a product with a sum of ordinary values. */
#define LARGEST_FLOAT 1e30

/* The tensors of a running call that occupy memory. */
typedef struct footprints {
    int32_t count;
    struct footprint {
        const iop_arg *arg;
        const iop_tensor *tensor;
        iop_extent extent;
        bool written;
    } of[MAX_TENSORS];
} footprints;

static iop_status check_tensor(const iop_validation *v, const iop_arg *arg, const iop_tensor *tensor, footprints *all) {
    if (!iop_present(tensor)) {
        const bool to_describe = v->mode == IOP_DESCRIBING && !(arg->flags & IOP_ARG_READ);
        IOP_TRY(iop_check_absent(arg->name, tensor));
        IOP_REQUIRE(arg->flags & IOP_ARG_OPTIONAL || to_describe, "%s is absent, expected %s", arg->name, arg->shape);
        return IOP_OK;
    }
    const bool running = v->mode == IOP_RUNNING;
    if (arg->kind == IOP_ARG_WEIGHT && tensor->layout == IOP_LAYOUT_PACKED)
        return iop_check_handle(v->ctx, arg->name, tensor, running);

    iop_extent extent;
    IOP_TRY(iop_check_tensor(arg->name, tensor, arg->dtypes, running, &extent));
    if (extent.end == 0) return IOP_OK;
    if (arg->flags & IOP_ARG_ON_HOST) return iop_check_device(arg->name, tensor, IOP_DEVICE_HOST, 0);
    IOP_TRY(iop_check_device(arg->name, tensor, v->ctx->backend.device_kind, v->ctx->device_index));
    const bool written = arg->flags & IOP_ARG_WRITTEN && (!(arg->flags & IOP_ARG_ROW_SCALES) || tensor->rank > 1);
    all->of[all->count++] = (struct footprint){arg, tensor, extent, written};
    return IOP_OK;
}

static iop_status check_integer(const char *name, int64_t value) {
    IOP_REQUIRE(value >= 0, "%s is %" PRId64 ", expected at least 0", name, value);
    return IOP_OK;
}

static iop_status check_float(const char *name, double value) {
    IOP_REQUIRE(value == 0 || (fabs(value) >= FLT_MIN && fabs(value) <= LARGEST_FLOAT),
                "%s is %g, expected 0 or a magnitude from %g to %g", name, value, FLT_MIN, LARGEST_FLOAT);
    return IOP_OK;
}

static iop_status check_given(const char *name, int64_t given, bool has_value) {
    IOP_REQUIRE(given == 1 || (given == 0 && !has_value), "%s.given is %" PRId64 ", expected 1 with a value", name,
                given);
    return IOP_OK;
}

static iop_status check_parameter(const iop_arg *arg, const void *field) {
    const int32_t *small = field;
    const iop_optional_int *optional_int = field;
    const iop_optional_float *optional_float = field;
    switch (arg->kind) {
    case IOP_ARG_INT:
        for (int32_t i = 0; i < arg->count; i++)
            IOP_TRY(check_integer(arg->name, ((const int64_t *)field)[i]));
        return IOP_OK;
    case IOP_ARG_FLOAT: return check_float(arg->name, *(const double *)field);
    case IOP_ARG_FLAG:
        IOP_REQUIRE(*small == 0 || *small == 1, "%s is %d, expected 0 or 1", arg->name, *small);
        return IOP_OK;
    case IOP_ARG_ENUM:
        IOP_REQUIRE(*small >= 0 && *small < arg->count, "%s is %d, expected 0 (%s) to %d (%s)", arg->name, *small,
                    arg->choices[0], arg->count - 1, arg->choices[arg->count - 1]);
        return IOP_OK;
    case IOP_ARG_OPTIONAL_INT:
        IOP_TRY(check_given(arg->name, optional_int->given, optional_int->value != 0));
        return check_integer(arg->name, optional_int->value);
    default:
        IOP_TRY(check_given(arg->name, optional_float->given, optional_float->value != 0));
        return check_float(arg->name, optional_float->value);
    }
}

/* A struct whose last argument is a lone int32_t ends in a reserved one. */
static iop_status check_reserved(const iop_validation *v) {
    const iop_arg *last = &v->op->args[v->op->arg_count - 1];
    if ((last->kind != IOP_ARG_FLAG && last->kind != IOP_ARG_ENUM) || last->offset % sizeof(int64_t) != 0)
        return IOP_OK;
    int32_t reserved;
    memcpy(&reserved, (const char *)v->args + last->offset + sizeof reserved, sizeof reserved);
    IOP_REQUIRE(reserved == 0, "reserved is %d, expected 0", reserved);
    return IOP_OK;
}

static iop_status check_apart(const struct footprint *output, const struct footprint *other) {
    if (!iop_share_memory(output->tensor, output->extent, other->tensor, other->extent)) return IOP_OK;
    const bool in_place = output->arg->flags & other->arg->flags & IOP_ARG_IN_PLACE;
    IOP_REQUIRE(in_place && iop_same_view(output->tensor, other->tensor), "%s overlaps %s, expected %sseparate memory",
                output->arg->name, other->arg->name, in_place ? "the same view or " : "");
    return IOP_OK;
}

static iop_status check_overlaps(const footprints *all) {
    for (int32_t i = 0; i < all->count; i++) {
        if (all->of[i].written) IOP_TRY(iop_check_writable(all->of[i].arg->name, all->of[i].tensor));
    }
    for (int32_t i = 0; i < all->count; i++) {
        for (int32_t j = 0; all->of[i].written && j < all->count; j++) {
            if (j < i || (j > i && !all->of[j].written)) IOP_TRY(check_apart(&all->of[i], &all->of[j]));
        }
    }
    return IOP_OK;
}

iop_status iop_check_arguments(iop_validation *v) {
    footprints all;
    all.count = 0;
    for (const iop_arg *arg = v->op->args; arg < v->op->args + v->op->arg_count; arg++) {
        const iop_tensor *tensor = iop_tensor_argument(v->args, arg);
        IOP_TRY(tensor ? check_tensor(v, arg, tensor, &all) : check_parameter(arg, (char *)v->args + arg->offset));
    }
    IOP_TRY(check_reserved(v));
    IOP_TRY(v->op->validate(v, v->args));
    return check_overlaps(&all);
}
