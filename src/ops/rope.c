#include "ops/rotary_rules.h"
#include "ops/table.h"

#define ARGS iop_rope_args
static const iop_arg arguments[] = {
    TENSOR(q, INOUT, IOP_FLOATS, "[T, Hq, D]"),
    TENSOR(k, INOUT | OPTIONAL, IOP_FLOATS, "[T, Hkv, D]"),
    INDEX(positions, IN, "[T] or [3, T]", cos_sin_table),
    TENSOR(cos_sin_table, IN, IOP_FLOATS, "[max_positions, R]"),
    INTS(mrope_section, 3),
    ENUM(style, iop_style_names),
    FLAG(mrope_interleaved),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    const ARGS *a = &args->rope;
    EXPECT(a->q, ANY, SOME, SOME);
    const int64_t tokens = a->q.shape[0], head_size = a->q.shape[2];
    EXPECT_IF_PRESENT(a->k, tokens, SOME, head_size);
    IOP_TRY(iop_expect_dtype(v, &a->k, a->q.dtype));
    v->empty = tokens == 0;
    return iop_expect_rotary(v, &a->positions, &a->cos_sin_table, a->mrope_section, tokens, head_size);
}

static void normalize(iop_any_args *args) {
    iop_normalize_rotary(&args->rope.positions, args->rope.mrope_section);
}

static iop_status check_indices(const iop_any_args *args) {
    return iop_check_positions(&args->rope.positions, &args->rope.cos_sin_table);
}

DEFINE_OPERATOR(rope, .validate = validate, .normalize = normalize, .check_indices = check_indices);
