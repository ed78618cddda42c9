/* moe_route and moe_experts. */
#include "operators.h"

/* One entry per expert, apart from `x` and `weight_row`. */
typedef struct route_scratch {
    double *logits;
    double *scores;
    double *preferences;
    double *open; /* 1 while an expert can be chosen */
    double *group_scores;
    double *open_groups;
    double *x;
    double *weight_row;
} route_scratch;

enum { ROUTE_ARRAYS = 6 };

static int64_t expert_count(const iop_moe_route_args *a) {
    return iop_present(&a->logits) ? a->logits.shape[1] : iop_weight_of(&a->gate_weight)->rows;
}

/* Returns the open entry with the highest value, and closes it. Ties go to the lower index, and NaN comes last. */
static int64_t take_best(const double *values, double *open, int64_t count) {
    int64_t best = -1;
    for (int64_t i = 0; i < count; i++) {
        if (open[i] == 0) continue;
        if (best < 0 || values[i] > values[best] || (isnan(values[best]) && !isnan(values[i]))) best = i;
    }
    open[best] = 0;
    return best;
}

static void set_all(double *values, int64_t count, double value) {
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

static void load_logits(const iop_moe_route_args *a, int64_t token, const route_scratch *s) {
    const int64_t experts = expert_count(a);
    if (iop_present(&a->logits)) {
        ref_load(&a->logits, ref_offset(&a->logits, token, 0), experts, s->logits);
        return;
    }
    ref_load(&a->x, ref_offset(&a->x, token, 0), a->x.shape[1], s->x);
    iop_ref_multiply(iop_weight_of(&a->gate_weight), 0, s->x, s->logits, s->weight_row);
    for (int64_t e = 0; e < experts; e++)
        s->logits[e] = (float)(s->logits[e] + ref_value_or(&a->gate_bias, e, 0));
}

static void score_experts(const iop_moe_route_args *a, const route_scratch *s) {
    const int64_t experts = expert_count(a);
    const double lse = ref_log_sum_exp(s->logits, experts);
    const bool by_logit = !iop_present(&a->selection_bias) && a->groups <= 1;
    for (int64_t e = 0; e < experts; e++) {
        const double softmax = lse == -INFINITY ? 0 : exp(s->logits[e] - lse);
        s->scores[e] = a->score == IOP_SCORE_SIGMOID ? ref_sigmoid(s->logits[e]) : softmax;
        s->preferences[e] = by_logit ? s->logits[e] : s->scores[e] + ref_value_or(&a->selection_bias, e, 0);
    }
}

static void open_best_groups(const iop_moe_route_args *a, const route_scratch *s) {
    const int64_t size = expert_count(a) / a->groups;
    const int64_t terms = a->group_score == IOP_GROUP_TOP2_SUM ? iop_min(2, size) : 1;
    for (int64_t g = 0; g < a->groups; g++) {
        const double *preferences = s->preferences + g * size;
        s->group_scores[g] = 0;
        for (int64_t term = 0; term < terms; term++)
            s->group_scores[g] += preferences[take_best(preferences, s->open + g * size, size)];
    }
    set_all(s->open, expert_count(a), 0);
    set_all(s->open_groups, a->groups, 1);
    for (int64_t kept = 0; kept < a->top_groups; kept++)
        set_all(s->open + take_best(s->group_scores, s->open_groups, a->groups) * size, size, 1);
}

static void route_token(const iop_moe_route_args *a, int64_t token, const route_scratch *s) {
    int32_t *ids = iop_at(&a->expert_ids, ref_offset(&a->expert_ids, token, 0));
    float *weights = iop_at(&a->expert_weights, ref_offset(&a->expert_weights, token, 0));
    for (int64_t k = 0; k < a->top_k; k++) {
        ids[k] = -1;
        weights[k] = 0;
    }
    if (ref_value_or(&a->token_mask, token, 1) == 0) return;

    load_logits(a, token, s);
    score_experts(a, s);
    set_all(s->open, expert_count(a), 1);
    if (a->groups > 1) open_best_groups(a, s);
    double sum = 0;
    for (int64_t k = 0; k < a->top_k; k++) {
        ids[k] = (int32_t)take_best(s->preferences, s->open, expert_count(a));
        sum += s->scores[ids[k]];
    }
    const double divisor = a->renormalize ? sum : 1;
    for (int64_t k = 0; k < a->top_k && divisor != 0; k++)
        weights[k] = (float)(s->scores[ids[k]] / divisor * a->scale * ref_value_or(&a->expert_scale, ids[k], 1));
}

static int64_t router_depth(const iop_moe_route_args *a) {
    return iop_present(&a->logits) ? 0 : a->x.shape[1];
}

iop_status iop_ref_moe_route_query(const iop_call *call, iop_op_info *info) {
    const iop_moe_route_args *a = call->args;
    return iop_ref_describe(info, "moe_route", ROUTE_ARRAYS * expert_count(a) + 2 * router_depth(a));
}

iop_status iop_ref_moe_route(const iop_call *call, iop_op_info *info) {
    const iop_moe_route_args *a = call->args;
    const int64_t experts = expert_count(a);
    route_scratch s = {.logits = call->workspace};
    s.scores = s.logits + experts;
    s.preferences = s.scores + experts;
    s.open = s.preferences + experts;
    s.group_scores = s.open + experts;
    s.open_groups = s.group_scores + experts;
    s.x = s.open_groups + experts;
    s.weight_row = s.x + router_depth(a);
    (void)info;
    for (int64_t t = 0; t < a->expert_ids.shape[0]; t++)
        route_token(a, t, &s);
    return IOP_OK;
}

/* Each array has room for the wider of the two products. */
typedef struct expert_scratch {
    double *x;
    double *sum;
    double *product;
    double *activated;
    double *weight_row;
} expert_scratch;

enum { EXPERT_ARRAYS = 5 };

static int64_t expert_array_length(const iop_moe_experts_args *a) {
    return iop_max(a->x.shape[1], iop_weight_of(&a->gate_up)->rows);
}

static void add_expert(const iop_moe_experts_args *a, int64_t expert, double weight, const expert_scratch *s) {
    const int64_t hidden = a->x.shape[1], inner = iop_weight_of(&a->down)->columns;
    iop_ref_multiply(iop_weight_of(&a->gate_up), expert, s->x, s->product, s->weight_row);
    ref_add(&a->gate_up_bias, ref_offset(&a->gate_up_bias, expert, 0), 2 * inner, s->product);
    for (int64_t i = 0; i < inner; i++) {
        const double gate = s->product[a->interleaved ? 2 * i : i];
        const double up = s->product[a->interleaved ? 2 * i + 1 : inner + i];
        s->activated[i] = iop_ref_activate(a->activation, gate, up, a->alpha, a->limit);
    }
    iop_ref_multiply(iop_weight_of(&a->down), expert, s->activated, s->product, s->weight_row);
    ref_add(&a->down_bias, ref_offset(&a->down_bias, expert, 0), hidden, s->product);
    for (int64_t i = 0; i < hidden; i++)
        s->sum[i] += weight * s->product[i];
}

iop_status iop_ref_moe_experts_query(const iop_call *call, iop_op_info *info) {
    const iop_moe_experts_args *a = call->args;
    return iop_ref_describe(info, "moe_experts", EXPERT_ARRAYS * expert_array_length(a));
}

iop_status iop_ref_moe_experts(const iop_call *call, iop_op_info *info) {
    const iop_moe_experts_args *a = call->args;
    const int64_t hidden = a->x.shape[1], length = expert_array_length(a);
    double *first = call->workspace;
    const expert_scratch s = {first, first + length, first + 2 * length, first + 3 * length, first + 4 * length};
    (void)info;
    for (int64_t t = 0; t < a->x.shape[0]; t++) {
        ref_load(&a->x, ref_offset(&a->x, t, 0), hidden, s.x);
        ref_clear(s.sum, hidden);
        for (int64_t k = 0; k < a->expert_ids.shape[1]; k++) {
            int64_t expert = iop_index_at(&a->expert_ids, ref_offset(&a->expert_ids, t, k));
            if (expert >= 0 && iop_present(&a->expert_map)) expert = iop_index_at(&a->expert_map, expert);
            if (expert < 0) continue;
            add_expert(a, expert, iop_float_at(&a->expert_weights, ref_offset(&a->expert_weights, t, k)), &s);
        }
        ref_add(&a->add, ref_offset(&a->add, t, 0), hidden, s.sum);
        ref_store(&a->out, ref_offset(&a->out, t, 0), hidden, s.sum);
    }
    return IOP_OK;
}
