/* Routing and experts on inputs whose results can be worked out by hand, and at their extremes. */
#include <sys/mman.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

enum { MOST = 400, MOST_EXPERTS = 4099 };

typedef struct routing {
    int32_t ids[MOST];
    float weights[MOST];
} routing;

static routing route(const test_env *env, iop_moe_route_args a) {
    routing r = {0};
    a.struct_size = sizeof a;
    a.expert_ids = VIEW(r.ids, IOP_I32, a.logits.shape[0], a.top_k);
    a.expert_weights = F32(r.weights, a.logits.shape[0], a.top_k);
    EXPECT_OK(iop_moe_route(env->ctx, &a, NULL));
    return r;
}

static void ids_are_distinct_whatever_the_logits(const test_env *env) {
    float logits[4][8] = {{0}, {0}, {0}, {0, 7, 1, 6, 2, 5, 3, 4}};
    fill_floats(logits[0], 8, NAN);
    fill_floats(logits[1], 8, -INFINITY);
    for (int options = 0; options < 4; options++) {
        const int64_t groups = options / 2 * 2;
        const routing r = route(env, (iop_moe_route_args){.logits = F32(logits, 4, 8),
                                                          .top_k = 4,
                                                          .score = options % 2,
                                                          .groups = groups,
                                                          .top_groups = groups,
                                                          .renormalize = 1});
        assert_memory_equal(r.ids, ((int32_t[]){0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 1, 3, 5, 7}), 16 * sizeof(int32_t));
        EXPECT_NEAR(r.weights[4], 0, 0);
        EXPECT_NEAR(r.weights[8], 0.25, 1e-7);
    }
}

static void bias_chooses_but_does_not_weigh(const test_env *env) {
    float logits[MOST] = {0}, bias[MOST];
    for (int i = 0; i < MOST; i++)
        bias[i] = (float)i;
    for (int64_t experts = 2; experts <= MOST; experts += 1 + experts / 3) {
        for (int64_t k = 1; k <= experts; k *= 3) {
            const routing r = route(env, (iop_moe_route_args){.logits = F32(logits, 1, experts),
                                                              .selection_bias = F32(bias, experts),
                                                              .top_k = k,
                                                              .score = IOP_SCORE_SIGMOID});
            for (int64_t i = 0; i < k; i++)
                assert_true(r.ids[i] == experts - 1 - i && r.weights[i] == 0.5f);
        }
    }
}

static void closed_groups_lose_to_negative_scores(const test_env *env) {
    iop_moe_route_args a = {.logits = ROWS(1, FLOATS(0, 0, 0, 0)),
                            .selection_bias = FLOATS(-1.5f, -2.5f, -3.5f, -4.5f),
                            .top_k = 2,
                            .groups = 2,
                            .top_groups = 1,
                            .score = IOP_SCORE_SIGMOID};
    routing r = route(env, a);
    assert_true(r.ids[0] == 0 && r.ids[1] == 1);

    a.selection_bias = FLOATS(5, 0, 3, 4);
    r = route(env, a);
    assert_true(r.ids[0] == 0 && r.ids[1] == 1);
    a.group_score = IOP_GROUP_TOP2_SUM;
    r = route(env, a);
    assert_true(r.ids[0] == 3 && r.ids[1] == 2);
    r = route(env, (iop_moe_route_args){.logits = a.logits, .selection_bias = a.selection_bias, .top_k = 2});
    assert_true(r.ids[0] == 0 && r.ids[1] == 3);
}

static void logits_keep_their_order_where_scores_underflow(const test_env *env) {
    const routing r = route(env, (iop_moe_route_args){.logits = ROWS(2, FLOATS(-3000, 0, -2000, 1, 2, 3)),
                                                      .token_mask = LIST(uint8_t, IOP_U8, 1, 0),
                                                      .top_k = 3});
    assert_memory_equal(r.ids, ((int32_t[]){1, 2, 0, -1, -1, -1}), 6 * sizeof(int32_t));
    assert_memory_equal(r.weights, ((float[]){1, 0, 0, 0, 0, 0}), 6 * sizeof(float));
}

static void expect_distinct_ids(const iop_moe_route_args *a, int64_t token) {
    const int32_t *ids = iop_at(&a->expert_ids, token * a->expert_ids.strides[0]);
    for (int64_t k = 0; k < a->top_k; k++) {
        assert_in_range(ids[k], 0, a->logits.shape[1] - 1);
        for (int64_t earlier = 0; earlier < k; earlier++)
            assert_int_not_equal(ids[k], ids[earlier]);
    }
}

static void expect_same_row(const iop_tensor *got, const iop_tensor *want, int64_t row) {
    assert_memory_equal(iop_at(got, row * got->strides[0]), iop_at(want, row * want->strides[0]),
                        (size_t)iop_row_length(want) * iop_dtype_size(want->dtype));
}

/* Every other token's logits get some NaNs and infinities. */
static void non_finite_logits_spoil_only_their_weights(const test_env *env) {
    static const float unusual[] = {NAN, -NAN, INFINITY, -INFINITY};
    FOR_EACH_SEED(seed, 300) {
        test_call call, clean;
        random_call(&call, "moe_route", seed, 0);
        iop_moe_route_args *a = &call.args.moe_route;
        a->token_mask = (iop_tensor){0};
        call_result(&call, env->ctx, NULL, &clean);
        for (int64_t t = 0; t < a->logits.shape[0]; t += 2) {
            const int64_t odds = RANDOM_CHOICE(&call.rng, 1, 2, 30), first = random_int(&call.rng, 0, 3);
            for (int64_t e = 0; e < a->logits.shape[1]; e++)
                if (one_in(&call.rng, odds))
                    iop_set_float(&a->logits, t * a->logits.strides[0] + e, unusual[random_int(&call.rng, first, 3)]);
        }
        EXPECT_OK(call_execute(&call, env->ctx, NULL));
        for (int64_t t = 0; t < a->logits.shape[0]; t++) {
            expect_distinct_ids(a, t);
            if (t % 2 == 0) continue;
            expect_same_row(&a->expert_ids, &clean.args.moe_route.expert_ids, t);
            expect_same_row(&a->expert_weights, &clean.args.moe_route.expert_weights, t);
        }
        call_free(&clean);
        call_free(&call);
    }
}

/* The other experts are empty. */
static void every_token_can_choose_one_expert(const test_env *env) {
    FOR_EACH_SEED(seed, 20) {
        test_call call;
        random_call(&call, "moe_experts", seed, CALL_QUANTIZED | (seed % 5 ? 0 : CALL_LARGE));
        iop_moe_experts_args *a = &call.args.moe_experts;
        const int64_t expert = random_int(&call.rng, 0, a->down.shape[0] - 1);
        a->expert_ids = integer_tensor(&call, IOP_I32, shape_of(&a->expert_ids), expert, expert);
        a->expert_map = (iop_tensor){0};
        EXPECT_OK(compare_with_reference(&call, env->reference, env->ctx, MATCH_TOLERANCE));
        call_free(&call);
    }
}

/* Experts of size 1 whose weights are zero, so that each returns its bias. */
static iop_moe_experts_args constant_experts(const float *returns, int64_t experts, float *out) {
    static const float zeros[2 * MOST_EXPERTS];
    return (iop_moe_experts_args){.struct_size = sizeof(iop_moe_experts_args),
                                  .x = F32(zeros, 1, 1),
                                  .gate_up = F32(zeros, experts, 2, 1),
                                  .down = F32(zeros, experts, 1, 1),
                                  .down_bias = F32(returns, experts, 1),
                                  .out = F32(out, 1, 1)};
}

static void routed_scale_applies_once(const test_env *env) {
    const routing r = route(
        env, (iop_moe_route_args){.logits = ROWS(1, FLOATS(1, 2, 3)), .top_k = 2, .scale = 2.5, .renormalize = 1});
    const float ones[] = {1, 1, 1};
    float out = NAN;
    iop_moe_experts_args a = constant_experts(ones, 3, &out);
    a.expert_ids = VIEW(r.ids, IOP_I32, 1, 2);
    a.expert_weights = F32(r.weights, 1, 2);
    EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
    EXPECT_NEAR(out, 2.5, 1e-6);
}

static void padding_ids_read_no_weights(const test_env *env) {
    float out = NAN, *inaccessible = reserve_pages(page_size());
    iop_moe_experts_args a = constant_experts(inaccessible, 3, &out);
    a.gate_up.data = a.down.data = inaccessible;
    a.expert_ids = ROWS(1, INDICES(-1, -1));
    a.expert_weights = ROWS(1, FLOATS(NAN, 1));
    EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
    EXPECT_NEAR(out, 0, 0);
    munmap(inaccessible, page_size());
}

static void ranks_sum_to_the_whole(const test_env *env) {
    enum { EXPERTS = 128, RANKS = 6 };
    float returns[EXPERTS], total = 0;
    for (int e = 0; e < EXPERTS; e++)
        returns[e] = (float)e;
    for (int rank = 0; rank < RANKS; rank++) {
        const int first = EXPERTS * rank / RANKS, end = EXPERTS * (rank + 1) / RANKS;
        int32_t map[EXPERTS];
        for (int e = 0; e < EXPERTS; e++)
            map[e] = e >= first && e < end ? e - first : -1;
        float out = NAN;
        iop_moe_experts_args a = constant_experts(returns + first, end - first, &out);
        a.expert_ids = ROWS(1, INDICES(127, 20, 21, 64));
        a.expert_weights = ROWS(1, FLOATS(1, 2, 4, 8));
        a.expert_map = VIEW(map, IOP_I32, EXPERTS);
        EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
        total += out;
    }
    EXPECT_NEAR(total, 127 + 2 * 20 + 4 * 21 + 8 * 64, 0);
}

/* More pairs than the cpu backend sorts at once. Expert e returns e, and token t prefers t and then t + 1. */
static void thousands_of_experts_serve_many_tokens(const test_env *env) {
    enum { TOKENS = 65539 };
    static float returns[MOST_EXPERTS], peaks[2 * MOST_EXPERTS], weights[TOKENS][2], out[TOKENS];
    static int32_t ids[TOKENS][2];
    for (int e = 0; e < MOST_EXPERTS; e++)
        returns[e] = (float)e;
    peaks[0] = peaks[MOST_EXPERTS] = 2;
    peaks[1] = peaks[MOST_EXPERTS + 1] = 1;
    iop_moe_route_args routing_args = {.struct_size = sizeof routing_args,
                                       .logits = F32(peaks + MOST_EXPERTS, MOST_EXPERTS, MOST_EXPERTS),
                                       .expert_ids = VIEW(ids, IOP_I32, MOST_EXPERTS, 2),
                                       .expert_weights = F32(weights, MOST_EXPERTS, 2),
                                       .top_k = 2,
                                       .renormalize = 1};
    routing_args.logits.strides[0] = -1;
    EXPECT_OK(iop_moe_route(env->ctx, &routing_args, NULL));
    for (int t = MOST_EXPERTS; t < TOKENS; t++) {
        memcpy(ids[t], ids[t % MOST_EXPERTS], sizeof ids[t]);
        memcpy(weights[t], weights[t % MOST_EXPERTS], sizeof weights[t]);
    }
    iop_moe_experts_args a = constant_experts(returns, MOST_EXPERTS, out);
    a.x.shape[0] = a.out.shape[0] = TOKENS;
    a.x.strides[0] = 0;
    a.expert_ids = VIEW(ids, IOP_I32, TOKENS, 2);
    a.expert_weights = F32(weights, TOKENS, 2);
    fill_floats(out, TOKENS, NAN);
    EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
    const double second = 1 / (1 + exp(1));
    for (int t = 0; t < TOKENS; t++)
        EXPECT_NEAR(out[t], (1 - second) * (t % MOST_EXPERTS) + second * ((t + 1) % MOST_EXPERTS), 0.01);
}

/* The first projection gives [1, 2, 3, 4], and the second is the identity. */
static void gate_and_up_follow_the_layout(const test_env *env) {
    static const double gates[2][2] = {{1, 2}, {1, 3}}, ups[2][2] = {{3, 4}, {2, 4}};
    for (int options = 0; options < 4; options++) {
        const int interleaved = options % 2, clamped = options / 2;
        float out[2] = {0};
        const iop_moe_experts_args a = {.struct_size = sizeof a,
                                        .x = ROWS(1, FLOATS(1, 0)),
                                        .expert_ids = ROWS(1, INDICES(0)),
                                        .expert_weights = ROWS(1, FLOATS(1)),
                                        .gate_up = ROWS(1, ROWS(4, FLOATS(1, 0, 2, 0, 3, 0, 4, 0))),
                                        .down = ROWS(1, ROWS(2, FLOATS(1, 0, 0, 1))),
                                        .out = F32(out, 1, 2),
                                        .interleaved = interleaved,
                                        .alpha = clamped,
                                        .limit = 2.5 * clamped,
                                        .activation = clamped ? IOP_ACTIVATION_SWIGLU_CLAMPED : IOP_ACTIVATION_SILU};
        EXPECT_OK(iop_moe_experts(env->ctx, &a, NULL));
        for (int i = 0; i < 2; i++) {
            const double limit = clamped ? 2.5 : INFINITY, gate = fmin(gates[interleaved][i], limit);
            EXPECT_NEAR(out[i], gate / (1 + exp(-gate)) * (fmin(ups[interleaved][i], limit) + clamped), 1e-5);
        }
    }
}

int main(int argc, char **argv) {
    ADD_TEST(ids_are_distinct_whatever_the_logits, ON_HOSTS);
    ADD_TEST(bias_chooses_but_does_not_weigh, ON_HOSTS);
    ADD_TEST(closed_groups_lose_to_negative_scores, ON_HOSTS);
    ADD_TEST(logits_keep_their_order_where_scores_underflow, ON_HOSTS);
    ADD_TEST(routed_scale_applies_once, ON_HOSTS);
    ADD_TEST(padding_ids_read_no_weights, ON_HOSTS);
    ADD_TEST(ranks_sum_to_the_whole, ON_HOSTS);
    ADD_TEST(gate_and_up_follow_the_layout, ON_HOSTS);
    ADD_TEST(non_finite_logits_spoil_only_their_weights, ON_HOSTS);
    ADD_TEST(every_token_can_choose_one_expert, ON_CPU_LEVELS);
    ADD_TEST(thousands_of_experts_serve_many_tokens, ON_HOSTS);
    return suite_run(argc, argv);
}
