/* moe_route as aclnnMoeGatingTopK, in f32. */
#include "ascend/launch.h"

enum { MAX_EXPERTS = 2048, GROUP_ALIGNMENT = 32 };

static iop_tensor logits_of(acc_job *job, const iop_moe_route_args *a, int64_t tokens, int64_t experts) {
    if (iop_present(&a->logits)) return acc_dense(job, a->logits, IOP_F32);
    const iop_tensor logits = acc_scratch(job, IOP_F32, ACC_SHAPE(tokens, experts));
    iop_linear_args gate = {.x = acc_repeat(a->x, 1, 1), .weight = a->gate_weight, .out = acc_repeat(logits, 1, 1)};
    if (iop_present(&a->gate_bias)) gate.bias = acc_repeat(a->gate_bias, 0, 1);
    acc_project(job, &gate, IOP_F32);
    return logits;
}

/* CANN always renormalises sigmoids, so the plain ones are picked from all the scores. */
static void pick_scores(acc_job *job, iop_tensor weights, iop_tensor scores, iop_tensor ids, double scale) {
    const iop_tensor places = acc_duplicate(job, ids, IOP_I64);
    ascend_add(job, places, places, acc_repeat(ascend_count_up(job, IOP_I64, ids.shape[0], scores.shape[1]), 1, 1));
    const acc_shape flat = ACC_SHAPE(acc_count(ids));
    ascend_select_rows(job, acc_reshape(weights, flat), acc_reshape(scores, ACC_SHAPE(acc_count(scores))),
                       acc_reshape(places, flat));
    ascend_scale(job, weights, scale);
}

void ascend_moe_route(acc_job *job, const void *args) {
    static const double eps = 1e-37; /* makes zeros of a sum of 0 */
    const iop_moe_route_args *a = args;
    const int64_t tokens = a->expert_ids.shape[0], groups = iop_max(a->groups, 1);
    const int64_t experts = iop_present(&a->logits) ? a->logits.shape[1] : a->gate_weight.shape[0];
    acc_needs(job, !iop_present(&a->expert_scale), "a call without expert_scale");
    if (!acc_needs(job, iop_round_up(experts / groups, GROUP_ALIGNMENT) * groups <= MAX_EXPERTS,
                   "at most %d experts, with each group rounded up to %d", MAX_EXPERTS, GROUP_ALIGNMENT))
        return;
    const iop_tensor logits = logits_of(job, a, tokens, experts), scores = acc_scratch_like(job, logits, IOP_F32);
    const iop_tensor bias =
        iop_present(&a->selection_bias) ? acc_dense(job, a->selection_bias, IOP_F32) : (iop_tensor){0};
    const iop_tensor ids = acc_result(job, a->expert_ids, IOP_I32),
                     weights = acc_result(job, a->expert_weights, IOP_F32);
    const bool sigmoid = a->score == IOP_SCORE_SIGMOID, picks = sigmoid && !a->renormalize;
    ACLNN(job, MoeGatingTopK, TENSOR(logits), TENSOR(bias), a->top_k, iop_max(a->top_groups, 1), groups,
          groups > 1 && a->group_score == IOP_GROUP_TOP2_SUM, !sigmoid && a->renormalize, sigmoid, picks, a->scale, eps,
          TENSOR(weights), TENSOR(ids), TENSOR(scores));
    if (picks) pick_scores(job, weights, scores, ids, a->scale);
    if (iop_present(&a->token_mask)) {
        const iop_tensor masked = acc_repeat(ascend_below(job, acc_duplicate(job, a->token_mask, IOP_I32), 1), 1, 1);
        ascend_fill_where(job, ids, masked, -1);
        ascend_fill_where(job, weights, masked, 0);
    }
    acc_deliver(job, a->expert_ids, ids);
    acc_deliver(job, a->expert_weights, weights);
}
