#include "ops/table.h"

#define ARGS iop_merge_attention_args
static const iop_arg arguments[] = {
    TENSOR(outs, IN, IOP_FLOATS, "[P, T, H, Dv]"), TENSOR(lses, IN, IOP_TYPE(IOP_F32), "[P, T, H]"),
    TENSOR(out, OUT, IOP_FLOATS, "[T, H, Dv]"),    TENSOR(lse, OUT | OPTIONAL, IOP_TYPE(IOP_F32), "[T, H]"),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->merge_attention;
    EXPECT(a->outs, SOME, ANY, SOME, SOME);
    const int64_t tokens = a->outs.shape[1], heads = a->outs.shape[2];
    EXPECT(a->lses, a->outs.shape[0], tokens, heads);
    if (!a->out_dtype) a->out_dtype = a->outs.dtype;
    OUTPUT(a->out, a->out_dtype, tokens, heads, a->outs.shape[3]);
    OPTIONAL_OUTPUT(a->lse, IOP_F32, tokens, heads);
    v->empty = tokens == 0;
    return IOP_OK;
}

DEFINE_OPERATOR(merge_attention, .validate = validate);
