#include "ops/table.h"

#define ARGS iop_linear_args
static const iop_arg arguments[] = {
    TENSOR(x, IN, IOP_FLOATS, "[M, K] or [M, H, K]"),
    QUANTISED_WEIGHT(weight, "[N, K] or [H, N, K]"),
    TENSOR(bias, IN | OPTIONAL, IOP_FLOATS, "[N] or [H, N]"),
    TENSOR(out, OUT, IOP_FLOATS, "[M, N] or [M, H, N]"),
    INTS(scale_block, 2),
    INTS(scale_origin, 2),
    ENUM(format, iop_format_names),
    ENUM(activations, iop_activations_names),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->linear;
    const iop_weight_args stored = {&a->weight_scale, &a->weight_zero, a->format, a->scale_block, a->scale_origin};
    const iop_weight *weight;
    const int64_t rows = a->x.shape[0];
    if (!a->out_dtype) a->out_dtype = a->x.dtype;
    if (a->x.rank == 3) {
        EXPECT(a->x, ANY, SOME, SOME);
        IOP_TRY(iop_expect_weight(v, &a->weight, &stored, DIMS(a->x.shape[1], SOME, a->x.shape[2]), &weight));
        OUTPUT(a->out, a->out_dtype, rows, weight->matrices, weight->rows);
    } else {
        EXPECT(a->x, ANY, SOME);
        IOP_TRY(iop_expect_weight(v, &a->weight, &stored, DIMS(SOME, a->x.shape[1]), &weight));
        OUTPUT(a->out, a->out_dtype, rows, weight->rows);
    }
    if (a->x.rank == 3 && a->bias.rank == 2)
        EXPECT(a->bias, weight->matrices, weight->rows);
    else
        EXPECT_IF_PRESENT(a->bias, weight->rows);
    v->empty = rows == 0;
    return IOP_OK;
}

static void normalize(iop_any_args *args) {
    ARGS *a = &args->linear;
    if (a->x.rank == 2) {
        iop_insert_axis(&a->x, 1, 1);
        iop_insert_axis(&a->out, 1, 1);
    }
    if (a->bias.rank == 1) iop_insert_axis(&a->bias, 0, a->x.shape[1]);
}

DEFINE_OPERATOR(linear, .validate = validate, .normalize = normalize);
