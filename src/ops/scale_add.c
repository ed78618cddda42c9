#include "ops/table.h"

#define ARGS iop_scale_add_args
static const iop_arg arguments[] = {
    TENSOR(a, IN | IN_PLACE, IOP_FLOATS, "[..., N]"),
    TENSOR(b, IN | IN_PLACE | OPTIONAL, IOP_FLOATS, "[..., N]"),
    TENSOR(out, OUT | IN_PLACE, IOP_FLOATS, "[..., N]"),
    OPTIONAL_FLOAT(alpha),
    OPTIONAL_FLOAT(beta),
    FLOAT(softcap),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->scale_add;
    IOP_TRY(iop_expect_rows(v, &a->a));
    if (iop_present(&a->b)) IOP_TRY(iop_expect_shape(v, &a->b, a->a.rank, a->a.shape));
    if (!a->out_dtype) a->out_dtype = a->a.dtype;
    IOP_TRY(iop_expect_output(v, &a->out, a->out_dtype, a->a.rank, a->a.shape));
    if (!a->alpha.given) a->alpha = iop_given_float(1);
    if (!a->beta.given) a->beta = iop_given_float(1);
    return iop_expect_softcap(a->softcap);
}

DEFINE_OPERATOR(scale_add, .validate = validate);
