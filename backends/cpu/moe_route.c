/* With a gate, the tokens go in batches: one phase makes their logits, and the next routes them. */
#include "cpu/product_plan.h"

#define BATCH_TOKENS INT64_C(1536)
#define TOKENS_PER_TASK INT64_C(32)
#define WORK_PER_EXPERT 48 /* in the bytes of runner.h */

/* Each has a float or an index for every expert, in whole tiles. */
typedef struct buffers {
    float *logits;
    float *scores;
    float *preferences;
    float *bias;
    float *candidates;
    int32_t *groups;
    int32_t *ranks;
    iop_gemm_scratch gemm;
} buffers;

typedef struct routing {
    const iop_call *call;
    const iop_moe_route_args *a;
    const iop_kernels *k;
    int64_t experts;
    int64_t shared_bytes;
    float *gate_logits; /* [batch, experts] */
    iop_span batch;
    iop_product_plan gate;
} routing;

static routing start_routing(const iop_call *call) {
    const iop_moe_route_args *a = call->args;
    const bool gated = iop_present(&a->x);
    routing r = {.call = call,
                 .a = a,
                 .k = iop_kernels_of(call),
                 .experts = gated ? a->gate_weight.shape[0] : a->logits.shape[1]};
    iop_arena shared = {call->workspace, 0};
    r.gate_logits = iop_take_floats(&shared, gated ? iop_min(BATCH_TOKENS, a->x.shape[0]) * r.experts : 0);
    r.shared_bytes = shared.used;
    return r;
}

static buffers take_buffers(const routing *r, iop_arena *arena) {
    const int64_t padded = iop_round_up(r->experts, IOP_KEY_TILE);
    buffers b = {0};
    b.logits = iop_take_floats(arena, padded);
    b.scores = iop_take_floats(arena, padded);
    b.preferences = iop_take_floats(arena, padded);
    b.bias = iop_take_floats(arena, padded);
    b.candidates = iop_take_floats(arena, padded);
    b.groups = iop_take(arena, padded, sizeof(int32_t));
    b.ranks = iop_take(arena, padded, sizeof(int32_t));
    if (iop_present(&r->a->x))
        b.gemm = iop_take_gemm_scratch(iop_cpu_of(r->call), arena, r->a->x.shape[0], r->a->x.shape[1]);
    return b;
}

static void compute_logits(void *job, int64_t task, int32_t worker) {
    const routing *r = job;
    const iop_tensor *x = &r->a->x;
    iop_arena arena = iop_scratch_of(r->call, r->shared_bytes, worker);
    const buffers b = take_buffers(r, &arena);
    iop_span rows;
    iop_gemm_block block = iop_product_block(&r->gate, task, &rows);
    const void *list[IOP_GEMM_MAX_ROWS];
    iop_set_block_rows(&block, &(iop_rows){x->data, x->strides[0], x->dtype}, NULL, r->batch.first + rows.first, list);
    iop_gemm(iop_cpu_of(r->call), &block, &b.gemm);
    iop_add_bias(r->k, &r->a->gate_bias, 0, &block, b.gemm.sums);
    iop_copy_sums(&block, b.gemm.sums, r->gate_logits + rows.first * r->experts, r->experts);
}

static void softmax(const iop_kernels *k, int64_t n, float *x) {
    const int64_t padded = iop_round_up(n, IOP_KEY_TILE);
    float largest = -INFINITY, total = 0;
    for (int64_t first = 0; first < padded; first += IOP_KEY_TILE) {
        const uint64_t present = UINT64_MAX >> iop_max(0, first + IOP_KEY_TILE - n);
        float tile_largest;
        k->mask_scores(1, x + first, &present, &tile_largest);
        largest = tile_largest > largest ? tile_largest : largest;
    }
    const float shift = largest == -INFINITY ? 0 : largest, no_shift = 0;
    for (int64_t i = 0; i < padded; i++) /* subtracted before it is scaled, so that large logits lose nothing */
        x[i] = (x[i] - shift) * (float)M_LOG2E;
    for (int64_t first = 0; first < padded; first += IOP_KEY_TILE) {
        float sum;
        k->exponentiate(1, x + first, &no_shift, &sum);
        total += sum;
    }
    if (total != 0) k->scale(padded, 1 / total, x);
}

/* Leaves the best groups in b->groups, in rising order so that ties still go to the lower expert. */
static void choose_groups(const routing *r, const buffers *b, const float *preferences) {
    const iop_moe_route_args *a = r->a;
    const int64_t size = r->experts / a->groups, terms = a->group_score == IOP_GROUP_TOP2_SUM ? 2 : 1;
    for (int64_t group = 0; group < a->groups; group++, preferences += size) {
        int32_t best[2];
        r->k->top_k(size, preferences, terms, best, b->ranks);
        b->candidates[group] = preferences[best[0]] + (terms == 2 ? preferences[best[1]] : 0);
    }
    r->k->top_k(a->groups, b->candidates, a->top_groups, b->groups, b->ranks);
    memset(b->ranks, 0, (size_t)a->groups * sizeof *b->ranks);
    for (int64_t i = 0; i < a->top_groups; i++)
        b->ranks[b->groups[i]] = 1;
    for (int32_t group = 0, kept = 0; group < a->groups; group++) {
        b->groups[kept] = group;
        kept += b->ranks[group];
    }
}

static void choose_experts(const routing *r, const buffers *b, const float *preferences, int32_t *ids) {
    const iop_moe_route_args *a = r->a;
    if (a->top_groups == a->groups) {
        r->k->top_k(r->experts, preferences, a->top_k, ids, b->ranks);
        return;
    }
    const int32_t size = (int32_t)(r->experts / a->groups);
    choose_groups(r, b, preferences);
    for (int64_t i = 0; i < a->top_groups; i++)
        memcpy(b->candidates + i * size, preferences + (int64_t)b->groups[i] * size,
               (size_t)size * sizeof *preferences);
    r->k->top_k(a->top_groups * size, b->candidates, a->top_k, ids, b->ranks);
    for (int64_t i = 0; i < a->top_k; i++)
        ids[i] = b->groups[ids[i] / size] * size + ids[i] % size;
}

static void weigh_experts(const iop_moe_route_args *a, const float *scores, const int32_t *ids, float *weights) {
    double total = 0;
    for (int64_t i = 0; i < a->top_k; i++)
        total += scores[ids[i]];
    const double factor = !a->renormalize ? a->scale : total == 0 ? 0 : a->scale / total;
    for (int64_t i = 0; i < a->top_k; i++) {
        const double own = iop_present(&a->expert_scale) ? iop_float_at(&a->expert_scale, ids[i]) : 1;
        weights[i] = (float)(scores[ids[i]] * factor * own);
    }
}

static void route_token(const routing *r, const buffers *b, const float *bias, int64_t token) {
    const iop_moe_route_args *a = r->a;
    int32_t *ids = iop_at(&a->expert_ids, token * a->expert_ids.strides[0]);
    float *weights = iop_at(&a->expert_weights, token * a->expert_weights.strides[0]);
    if (iop_present(&a->token_mask) && iop_float_at(&a->token_mask, token) == 0) {
        memset(ids, 0xff, (size_t)a->top_k * sizeof *ids);
        memset(weights, 0, (size_t)a->top_k * sizeof *weights);
        return;
    }
    const float *logits = iop_present(&a->x)
                              ? r->gate_logits + (token - r->batch.first) * r->experts
                              : iop_floats_of(r->k, &a->logits, token * a->logits.strides[0], r->experts, b->logits);
    memcpy(b->scores, logits, (size_t)r->experts * sizeof *logits);
    if (a->score == IOP_SCORE_SIGMOID)
        r->k->sigmoid(r->experts, b->scores);
    else
        softmax(r->k, r->experts, b->scores);

    const float *preferences = a->groups > 1 ? b->scores : logits;
    if (bias) {
        preferences = memcpy(b->preferences, b->scores, (size_t)r->experts * sizeof *logits);
        r->k->blend(r->experts, 1, bias, 1, b->preferences);
    }
    choose_experts(r, b, preferences, ids);
    weigh_experts(a, b->scores, ids, weights);
}

static void route_tokens(void *job, int64_t task, int32_t worker) {
    const routing *r = job;
    iop_arena arena = iop_scratch_of(r->call, r->shared_bytes, worker);
    const buffers b = take_buffers(r, &arena);
    const iop_tensor *selection_bias = &r->a->selection_bias;
    const float *bias = iop_present(selection_bias) ? iop_floats_of(r->k, selection_bias, 0, r->experts, b.bias) : NULL;
    for (int64_t i = task * TOKENS_PER_TASK; i < iop_min(r->batch.count, (task + 1) * TOKENS_PER_TASK); i++)
        route_token(r, &b, bias, r->batch.first + i);
}

iop_status iop_cpu_moe_route_query(const iop_call *call, iop_op_info *info) {
    const routing r = start_routing(call);
    iop_arena arena = {0};
    take_buffers(&r, &arena);
    return iop_answer(call, info, "moe_route", r.shared_bytes, arena.used);
}

iop_status iop_cpu_moe_route(const iop_call *call, iop_op_info *info) {
    (void)info;
    routing r = start_routing(call);
    const int64_t tokens = r.a->expert_ids.shape[0];
    const bool gated = iop_present(&r.a->x);
    for (; r.batch.first < tokens; r.batch.first += r.batch.count) {
        r.batch.count = gated ? iop_min(BATCH_TOKENS, tokens - r.batch.first) : tokens;
        if (gated) {
            const iop_weight *gate = iop_weight_of(&r.a->gate_weight);
            r.gate = iop_plan_product(call, gate, iop_vector_method_for(iop_cpu_of(call), gate, r.batch.count),
                                      r.batch.count);
        }
        const double work = r.gate.work + (double)(r.batch.count * r.experts) * WORK_PER_EXPERT;
        const iop_phase phases[] = {{compute_logits, r.gate.tasks},
                                    {route_tokens, iop_ceil_div(r.batch.count, TOKENS_PER_TASK)}};
        iop_run_phases(call, iop_useful_threads(call, work), &r, phases, IOP_COUNT(phases));
    }
    return IOP_OK;
}
