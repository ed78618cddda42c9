#include "ops/table.h"

#define ARGS iop_moe_experts_args
static const iop_arg arguments[] = {
    TENSOR(x, IN, IOP_FLOATS, "[T, hidden]"),
    INDEX(expert_ids, IN, "[T, top_k]", gate_up),
    TENSOR(expert_weights, IN, IOP_FLOATS, "[T, top_k]"),
    INDEX(expert_map, IN | OPTIONAL, "[all experts]", gate_up),
    QUANTISED_WEIGHT(gate_up, "[E, 2 I, hidden]"),
    TENSOR(gate_up_bias, IN | OPTIONAL, IOP_FLOATS, "[E, 2 I]"),
    QUANTISED_WEIGHT(down, "[E, hidden, I]"),
    TENSOR(down_bias, IN | OPTIONAL, IOP_FLOATS, "[E, hidden]"),
    TENSOR(add, IN | OPTIONAL | IN_PLACE, IOP_FLOATS, "[T, hidden]"),
    TENSOR(out, OUT | IN_PLACE, IOP_FLOATS, "[T, hidden]"),
    INTS(scale_block, 2),
    FLOAT(alpha),
    FLOAT(limit),
    ENUM(activation, iop_activation_names),
    FLAG(interleaved),
    ENUM(format, iop_format_names),
    ENUM(activations, iop_activations_names),
    ENUM(out_dtype, iop_out_dtype_names),
};

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->moe_experts;
    EXPECT(a->x, ANY, SOME);
    const int64_t tokens = a->x.shape[0], hidden = a->x.shape[1];
    EXPECT(a->expert_ids, tokens, SOME);
    EXPECT(a->expert_weights, tokens, a->expert_ids.shape[1]);
    EXPECT_IF_PRESENT(a->expert_map, SOME);

    const iop_weight_args stored_gate_up = {&a->gate_up_scale, &a->gate_up_zero, a->format, a->scale_block, NULL};
    const iop_weight_args stored_down = {&a->down_scale, &a->down_zero, a->format, a->scale_block, NULL};
    const iop_weight *gate_up, *down;
    IOP_TRY(iop_expect_weight(v, &a->gate_up, &stored_gate_up, DIMS(SOME, SOME, hidden), &gate_up));
    IOP_REQUIRE(gate_up->rows % 2 == 0, "gate_up has %" PRId64 " rows, expected an even number", gate_up->rows);
    IOP_TRY(iop_expect_weight(v, &a->down, &stored_down, DIMS(gate_up->matrices, hidden, gate_up->rows / 2), &down));
    EXPECT_IF_PRESENT(a->gate_up_bias, gate_up->matrices, gate_up->rows);
    EXPECT_IF_PRESENT(a->down_bias, gate_up->matrices, hidden);
    EXPECT_IF_PRESENT(a->add, tokens, hidden);
    if (!a->out_dtype) a->out_dtype = a->x.dtype;
    OUTPUT(a->out, a->out_dtype, tokens, hidden);
    v->empty = tokens == 0;
    return iop_expect_activation(a->activation, a->alpha, a->limit);
}

static iop_status check_indices(const iop_any_args *args) {
    const ARGS *a = &args->moe_experts;
    const int64_t experts = a->gate_up.shape[0];
    if (!iop_present(&a->expert_map)) return iop_check_range("expert_ids", &a->expert_ids, -1, experts, "the experts");
    IOP_TRY(iop_check_range("expert_map", &a->expert_map, -1, experts, "the experts in gate_up"));
    return iop_check_range("expert_ids", &a->expert_ids, -1, a->expert_map.shape[0], "the length of expert_map");
}

DEFINE_OPERATOR(moe_experts, .validate = validate, .check_indices = check_indices);
