#include "ops/table.h"

#define ARGS iop_rms_norm_args
static const iop_arg arguments[] = {
    TENSOR(x, IN | IN_PLACE, IOP_FLOATS, "[..., N]"),
    TENSOR(residual, INOUT | OPTIONAL, IOP_FLOATS, "[..., N]"),
    TENSOR(weight, IN | OPTIONAL, IOP_FLOATS, "[N]"),
    TENSOR(bias, IN | OPTIONAL, IOP_FLOATS, "[N]"),
    TENSOR(out, OUT | IN_PLACE, IOP_FLOATS, "[..., N]"),
    FLOAT(eps),
    FLOAT(weight_offset),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->rms_norm;
    IOP_TRY(iop_expect_rows(v, &a->x));
    if (iop_present(&a->residual)) IOP_TRY(iop_expect_output(v, &a->residual, a->x.dtype, a->x.rank, a->x.shape));
    EXPECT_IF_PRESENT(a->weight, iop_row_length(&a->x));
    EXPECT_IF_PRESENT(a->bias, iop_row_length(&a->x));
    IOP_TRY(iop_expect_output(v, &a->out, a->x.dtype, a->x.rank, a->x.shape));
    return iop_expect_eps(a->eps);
}

DEFINE_OPERATOR(rms_norm, .validate = validate);
