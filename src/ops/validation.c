#include "ops/validation.h"

#include <float.h>

#include "weight.h"

static const iop_arg *arg_of(const iop_validation *v, const iop_tensor *tensor) {
    const iop_arg *arg = v->op->args;
    while ((const char *)v->args + arg->offset != (const char *)tensor)
        arg++;
    return arg;
}

const char *iop_name_of(const iop_validation *v, const iop_tensor *tensor) {
    return arg_of(v, tensor)->name;
}

/* `found` is `tensor`, or its logical shape. */
static iop_status match_shape(const iop_validation *v, const iop_tensor *tensor, const iop_tensor *found, int32_t rank,
                              const int64_t *shape) {
    IOP_REQUIRE(iop_present(found), "%s is absent, expected %s", iop_name_of(v, tensor), arg_of(v, tensor)->shape);
    bool matches = found->rank == rank;
    for (int32_t axis = 0; matches && axis < rank; axis++) {
        matches = shape[axis] < 0 || found->shape[axis] == shape[axis];
        IOP_REQUIRE(shape[axis] != SOME || found->shape[axis] > 0, "%s.shape[%d] is 0, expected at least 1",
                    iop_name_of(v, tensor), axis);
    }
    IOP_REQUIRE(matches, "%s has shape %s, expected %s, as %s", iop_name_of(v, tensor),
                iop_format_shape(found->rank, found->shape).text, iop_format_shape(rank, shape).text,
                arg_of(v, tensor)->shape);
    return IOP_OK;
}

iop_status iop_expect_shape(const iop_validation *v, const iop_tensor *tensor, int32_t rank, const int64_t *shape) {
    return match_shape(v, tensor, tensor, rank, shape);
}

iop_status iop_expect_dtype(const iop_validation *v, const iop_tensor *tensor, int32_t dtype) {
    IOP_REQUIRE(!iop_present(tensor) || tensor->dtype == dtype, "%s has dtype %s, expected %s", iop_name_of(v, tensor),
                iop_dtype_name(tensor->dtype), iop_dtype_name(dtype));
    return IOP_OK;
}

iop_status iop_expect_output(const iop_validation *v, iop_tensor *tensor, int32_t dtype, int32_t rank,
                             const int64_t *shape) {
    if (v->mode == IOP_DESCRIBING && !iop_present(tensor))
        *tensor = iop_tensor_on_device(v->ctx, iop_tensor_nd(NULL, dtype, rank, shape, NULL));
    IOP_TRY(iop_expect_shape(v, tensor, rank, shape));
    return iop_expect_dtype(v, tensor, dtype);
}

iop_status iop_expect_absent(const iop_validation *v, const iop_tensor *tensor, const char *when) {
    IOP_REQUIRE(!tensor || !iop_present(tensor), "%s is given, expected none %s", iop_name_of(v, tensor), when);
    return IOP_OK;
}

iop_status iop_expect_rows(iop_validation *v, const iop_tensor *tensor) {
    IOP_REQUIRE(iop_row_length(tensor) > 0, "%s.shape[%d] is 0, expected at least 1", iop_name_of(v, tensor),
                tensor->rank - 1);
    v->empty = iop_row_count(tensor) == 0;
    return IOP_OK;
}

iop_status iop_expect_eps(double eps) {
    IOP_REQUIRE(eps >= FLT_MIN, "eps is %g, expected at least %g", eps, FLT_MIN);
    return IOP_OK;
}

iop_status iop_expect_softcap(double softcap) {
    IOP_REQUIRE(softcap == 0 || (softcap >= 1e-30 && softcap <= 1e30),
                "softcap is %g, expected 1e-30 to 1e30, or 0 for none", softcap);
    return IOP_OK;
}

iop_status iop_expect_activation(int32_t activation, double alpha, double limit) {
    if (activation == IOP_ACTIVATION_SWIGLU_CLAMPED) {
        IOP_REQUIRE(alpha > 0, "alpha is %g, expected a positive value for swiglu_clamped", alpha);
        IOP_REQUIRE(limit > 0, "limit is %g, expected a positive value for swiglu_clamped", limit);
    } else {
        IOP_REQUIRE(alpha == 0 && limit == 0, "alpha is %g and limit is %g, but only swiglu_clamped takes them", alpha,
                    limit);
    }
    return IOP_OK;
}

static iop_status expect_bare_handle(const iop_validation *v, const iop_tensor *tensor, const iop_weight_args *stored) {
    const iop_weight *weight = iop_weight_of(tensor);
    const int64_t *block = stored->scale_block, *origin = stored->scale_origin;
    IOP_TRY(iop_expect_absent(v, stored->scale, "with a handle, which has its own"));
    IOP_TRY(iop_expect_absent(v, stored->zero, "with a handle, which has its own"));
    IOP_REQUIRE(!stored->format || stored->format == weight->format, "format is %d, but the handle %s has format %d",
                stored->format, iop_name_of(v, tensor), weight->format);
    IOP_REQUIRE(!block || (!block[0] && !block[1]) || memcmp(block, weight->scale_block, 2 * sizeof *block) == 0,
                "scale_block is %s, but the handle %s has %s", iop_format_shape(2, block).text, iop_name_of(v, tensor),
                iop_format_shape(2, weight->scale_block).text);
    IOP_REQUIRE(!origin || (!origin[0] && !origin[1]), "scale_origin is given, but the handle %s has its own",
                iop_name_of(v, tensor));
    return IOP_OK;
}

iop_status iop_expect_weight(iop_validation *v, iop_tensor *tensor, const iop_weight_args *stored, int32_t rank,
                             const int64_t *shape, const iop_weight **weight) {
    if (tensor->layout == IOP_LAYOUT_PACKED) {
        *weight = iop_weight_of(tensor);
        IOP_TRY(expect_bare_handle(v, tensor, stored));
        return iop_expect_shape(v, tensor, rank, shape);
    }
    iop_tensor logical = *tensor;
    if (iop_present(tensor)) logical.shape[logical.rank - 1] *= iop_values_per_element(stored->format);
    IOP_TRY(match_shape(v, tensor, &logical, rank, shape));

    iop_weight_part part = {.weight = *tensor};
    if (stored->scale) part.scale = *stored->scale;
    if (stored->zero) part.zero = *stored->zero;
    if (stored->scale_origin) memcpy(part.scale_origin, stored->scale_origin, sizeof part.scale_origin);
    iop_plain_weight *plain = &v->plain_weights[v->plain_weight_count++];
    plain->field = tensor;
    IOP_TRY(iop_start_weight(stored->format, stored->scale_block, &plain->weight));
    const iop_part_names names = {iop_name_of(v, tensor), stored->scale ? iop_name_of(v, stored->scale) : "scale",
                                  stored->zero ? iop_name_of(v, stored->zero) : "zero"};
    IOP_TRY(iop_describe_piece(&names, &part, &plain->weight, &plain->piece));
    iop_finish_weight(&plain->weight, &plain->piece, 1, 0);
    *weight = &plain->weight;
    return IOP_OK;
}

int32_t iop_gathered_dtype(const iop_tensor *out, const iop_tensor *source) {
    if (iop_present(out)) return out->dtype;
    return IOP_TYPE(source->dtype) & IOP_FLOATS ? source->dtype : IOP_F32;
}

void iop_insert_axis(iop_tensor *tensor, int32_t axis, int64_t size) {
    for (int32_t moved = tensor->rank++; moved > axis; moved--) {
        tensor->shape[moved] = tensor->shape[moved - 1];
        tensor->strides[moved] = tensor->strides[moved - 1];
    }
    tensor->shape[axis] = size;
    tensor->strides[axis] = 0;
}

iop_status iop_check_range(const char *name, const iop_tensor *indices, int64_t lowest, int64_t end,
                           const char *bound) {
    if (!iop_present(indices)) return IOP_OK;
    const int64_t rows = indices->rank == 2 ? indices->shape[0] : 1, columns = iop_row_length(indices);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            const int64_t value = iop_index_at(indices, row * indices->strides[0] + column);
            if (value >= lowest && value < end) continue;
            const int64_t place[] = {row, column};
            const iop_shape_text where = iop_format_shape(indices->rank, place + 2 - indices->rank);
            IOP_REQUIRE(value >= lowest, "%s%s is %" PRId64 ", expected at least %" PRId64, name, where.text, value,
                        lowest);
            return iop_fail(IOP_ERR_INVALID, "%s%s is %" PRId64 ", expected less than %" PRId64 ", %s", name,
                            where.text, value, end, bound);
        }
    }
    return IOP_OK;
}

iop_status iop_check_given_scale(const char *name, const iop_tensor *scale) {
    for (int64_t i = 0; scale->rank == 1 && i < scale->shape[0]; i++) {
        const float value = iop_float_at(scale, i * scale->strides[0]);
        IOP_REQUIRE(value > 0 && value <= FLT_MAX, "%s[%" PRId64 "] is %g, expected a positive scale", name, i, value);
    }
    return IOP_OK;
}
