/* aclnnMoeGatingTopK. Its page does not say how ties fall; here the lower index wins. */
#include "ascend/stub/stub.h"

enum { MAX_EXPERTS = 2048 };
enum { LOGITS, BIAS, WEIGHTS, IDS, SCORES };
enum { TOP_GROUPS, GROUPS, BY_TOP_TWO, RENORMALIZES, SIGMOID, KEEPS_SCORES };

static void score(const stub_task *task, float *values, int64_t count) {
    float largest = -INFINITY;
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, values[i]);
    for (int64_t i = 0; i < count; i++) {
        values[i] = task->ints[SIGMOID] ? 1 / (1 + expf(-values[i])) : expf(values[i] - largest);
        total += values[i];
    }
    for (int64_t i = 0; !task->ints[SIGMOID] && i < count; i++)
        values[i] = (float)(values[i] / total);
}

static int64_t take_best(const float *values, bool *taken, int64_t count) {
    int64_t best = -1;
    for (int64_t i = 0; i < count; i++) {
        if (!taken[i] && (best < 0 || values[i] > values[best])) best = i;
    }
    best = iop_max(best, 0);
    taken[best] = true;
    return best;
}

static void exclude_groups(const stub_task *task, const float *preferences, int64_t experts, bool *excluded) {
    const int64_t groups = task->ints[GROUPS], size = experts / groups;
    IOP_ASSUME(size >= 1);
    float ranks[MAX_EXPERTS] = {0};
    bool seen[MAX_EXPERTS] = {0}, kept[MAX_EXPERTS] = {0};
    for (int64_t group = 0; group < groups; group++) {
        const float *members = preferences + group * size;
        for (int64_t i = 0; i <= task->ints[BY_TOP_TWO]; i++)
            ranks[group] += members[take_best(members, seen + group * size, size)];
    }
    for (int64_t i = 0; i < task->ints[TOP_GROUPS]; i++)
        take_best(ranks, kept, groups);
    for (int64_t expert = 0; expert < experts; expert++)
        excluded[expert] = !kept[expert / size];
}

static void route_token(const stub_task *task, const iop_tensor *t, int64_t token) {
    const int64_t experts = t[LOGITS].shape[1], k = t[IDS].shape[1];
    float scores[MAX_EXPERTS], preferences[MAX_EXPERTS] = {0}, total = 0;
    bool taken[MAX_EXPERTS] = {0};
    stub_read_row(&t[LOGITS], token * experts, experts, scores);
    score(task, scores, experts);
    for (int64_t i = 0; i < experts; i++) {
        preferences[i] = scores[i] + (iop_present(&t[BIAS]) ? iop_float_at(&t[BIAS], i) : 0);
        if (task->ints[KEEPS_SCORES]) iop_set_float(&t[SCORES], token * experts + i, scores[i]);
    }
    exclude_groups(task, preferences, experts, taken);
    int32_t *ids = iop_at(&t[IDS], token * k);
    for (int64_t i = 0; i < k; i++) {
        ids[i] = (int32_t)take_best(preferences, taken, experts);
        total += scores[ids[i]];
    }
    const float divisor = task->ints[SIGMOID] || task->ints[RENORMALIZES] ? total + (float)task->floats[1] : 1;
    for (int64_t i = 0; i < k; i++)
        iop_set_float(&t[WEIGHTS], token * k + i, scores[ids[i]] / divisor * (float)task->floats[0]);
}

static const char *route(const stub_task *task, const iop_tensor *t) {
    for (int64_t token = 0; token < t[LOGITS].shape[0]; token++)
        route_token(task, t, token);
    return NULL;
}

int aclnnMoeGatingTopKGetWorkspaceSize(CANN_GATING_PARAMETERS, CANN_PLAN) {
    ENTER();
    REQUIRE(is_float(x) && is_dense(x) && x->view.rank == 2);
    const int64_t tokens = x->view.shape[0], experts = x->view.shape[1];
    REQUIRE((uint64_t)group_mode <= 1 && (uint64_t)renorm <= 1 && (uint64_t)norm_type <= 1);
    REQUIRE(groups >= 1 && experts % groups == 0 && experts / groups > group_mode);
    REQUIRE(iop_round_up(experts / groups, 32) * groups <= MAX_EXPERTS);
    REQUIRE(top_groups >= 1 && top_groups <= groups && k >= 1 && k <= experts / groups * top_groups);
    REQUIRE(!bias || is_exactly(bias, x->view.dtype, ACC_SHAPE(experts)));
    REQUIRE(is_exactly(weights, x->view.dtype, ACC_SHAPE(tokens, k)) && is_exactly(ids, IOP_I32, ACC_SHAPE(tokens, k)));
    REQUIRE(is_exactly(scores, IOP_F32, ACC_SHAPE(tokens, experts)));
    return PLAN(
        route,
        SCALARS(.ints = {top_groups, groups, group_mode, renorm, norm_type, with_scores}, .floats = {scale, eps}),
        x->view, view_of(bias), weights->view, ids->view, scores->view);
}
