#include "ops/table.h"

#define ARGS iop_gated_activation_args
static const iop_arg arguments[] = {
    TENSOR(gate, IN | IN_PLACE, IOP_FLOATS, "[..., N]"),
    TENSOR(up, IN | IN_PLACE, IOP_FLOATS, "[..., N]"),
    TENSOR(out, OUT | IN_PLACE, IOP_FLOATS, "[..., N]"),
    FLOAT(alpha),
    FLOAT(limit),
    ENUM(activation, iop_activation_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->gated_activation;
    IOP_TRY(iop_expect_rows(v, &a->gate));
    IOP_TRY(iop_expect_shape(v, &a->up, a->gate.rank, a->gate.shape));
    IOP_TRY(iop_expect_dtype(v, &a->up, a->gate.dtype));
    IOP_TRY(iop_expect_output(v, &a->out, a->gate.dtype, a->gate.rank, a->gate.shape));
    return iop_expect_activation(a->activation, a->alpha, a->limit);
}

DEFINE_OPERATOR(gated_activation, .validate = validate);
