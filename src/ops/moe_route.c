#include "ops/table.h"

static const char *const score_names[] = {"softmax", "sigmoid"};
static const char *const group_score_names[] = {"max", "top2_sum"};

#define ARGS iop_moe_route_args
static const iop_arg arguments[] = {
    TENSOR(logits, IN | OPTIONAL, IOP_FLOATS, "[T, E]"),
    TENSOR(x, IN | OPTIONAL, IOP_FLOATS, "[T, hidden]"),
    WEIGHT(gate_weight, IN | OPTIONAL, IOP_FLOATS, "[E, hidden]"),
    TENSOR(gate_bias, IN | OPTIONAL, IOP_FLOATS, "[E]"),
    TENSOR(selection_bias, IN | OPTIONAL, IOP_FLOATS, "[E]"),
    TENSOR(expert_scale, IN | OPTIONAL, IOP_FLOATS, "[E]"),
    TENSOR(token_mask, IN | OPTIONAL, IOP_TYPE(IOP_U8), "[T]"),
    TENSOR(expert_ids, OUT, IOP_TYPE(IOP_I32), "[T, top_k]"),
    TENSOR(expert_weights, OUT, IOP_TYPE(IOP_F32), "[T, top_k]"),
    INT(top_k),
    INT(groups),
    INT(top_groups),
    FLOAT(scale),
    ENUM(score, score_names),
    ENUM(group_score, group_score_names),
    FLAG(renormalize),
};

static iop_status validate_source(iop_validation *v, ARGS *a, int64_t *tokens, int64_t *experts) {
    if (iop_present(&a->logits)) {
        IOP_TRY(iop_expect_absent(v, &a->x, "with logits"));
        IOP_TRY(iop_expect_absent(v, &a->gate_weight, "with logits"));
        IOP_TRY(iop_expect_absent(v, &a->gate_bias, "with logits"));
        EXPECT(a->logits, ANY, SOME);
        *tokens = a->logits.shape[0];
        *experts = a->logits.shape[1];
        return IOP_OK;
    }
    IOP_REQUIRE(iop_present(&a->x), "logits and x are both absent, expected one of them");
    EXPECT(a->x, ANY, SOME);
    const iop_weight *gate;
    IOP_TRY(iop_expect_weight(v, &a->gate_weight, &(iop_weight_args){0}, DIMS(SOME, a->x.shape[1]), &gate));
    IOP_REQUIRE(gate->format == IOP_FORMAT_DENSE, "gate_weight has format %s, expected dense",
                iop_format_names[gate->format]);
    EXPECT_IF_PRESENT(a->gate_bias, gate->rows);
    *tokens = a->x.shape[0];
    *experts = gate->rows;
    return IOP_OK;
}

static iop_status validate_choice(const ARGS *a, int64_t experts) {
    IOP_REQUIRE(experts <= INT32_MAX, "there are %" PRId64 " experts, expected ids that fit in i32", experts);
    int64_t eligible = experts;
    if (a->groups) {
        IOP_REQUIRE(experts % a->groups == 0, "groups is %" PRId64 ", expected a divisor of the %" PRId64 " experts",
                    a->groups, experts);
        IOP_REQUIRE(a->top_groups >= 1 && a->top_groups <= a->groups,
                    "top_groups is %" PRId64 ", expected 1 to groups %" PRId64, a->top_groups, a->groups);
        IOP_REQUIRE(a->group_score != IOP_GROUP_TOP2_SUM || experts / a->groups >= 2,
                    "group_score is top2_sum, but %" PRId64 " groups have one expert each", a->groups);
        eligible = experts / a->groups * a->top_groups;
    } else {
        IOP_REQUIRE(a->top_groups == 0, "top_groups is %" PRId64 ", but there are no groups", a->top_groups);
    }
    IOP_REQUIRE(a->top_k >= 1 && a->top_k <= eligible, "top_k is %" PRId64 ", expected 1 to the %" PRId64 " experts %s",
                a->top_k, eligible, a->groups ? "in top_groups groups" : "that there are");
    return IOP_OK;
}

static iop_status validate(iop_validation *v, iop_any_args *args) {
    ARGS *a = &args->moe_route;
    int64_t tokens, experts;
    IOP_TRY(validate_source(v, a, &tokens, &experts));
    IOP_TRY(validate_choice(a, experts));
    EXPECT_IF_PRESENT(a->selection_bias, experts);
    EXPECT_IF_PRESENT(a->expert_scale, experts);
    EXPECT_IF_PRESENT(a->token_mask, tokens);
    OUTPUT(a->expert_ids, IOP_I32, tokens, a->top_k);
    OUTPUT(a->expert_weights, IOP_F32, tokens, a->top_k);
    if (a->scale == 0) a->scale = 1;
    v->empty = tokens == 0;
    return IOP_OK;
}

DEFINE_OPERATOR(moe_route, .validate = validate);
