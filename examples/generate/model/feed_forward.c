/* A layer's second block: a dense MLP, a mixture of experts, or the sum of both. */
#include <math.h>

#include "parallel/exchange.h"

static const iop_tensor absent;

static void run_dense(const pass *p, const layer_weights *w) {
    const int64_t width = w->down.weight.shape[1];
    const iop_tensor gate_up = cut(p, p->m->buffers.gate_up, 2 * width), inner = cut(p, p->m->buffers.inner, width);
    project(p, p->normed, &w->gate_up, gate_up);
    RUN(p->m, gated_activation, .gate = iop_tensor_slice(gate_up, 1, 0, width),
        .up = iop_tensor_slice(gate_up, 1, width, width), .out = inner, .activation = p->m->config->activation);
    project(p, inner, &w->down, p->delta);
}

static void route(const pass *p, const expert_weights *w) {
    const expert_config *c = &p->m->config->experts;
    RUN(p->m, moe_route, .x = p->normed, .gate_weight = w->router.weight, .gate_bias = w->router.bias,
        .selection_bias = w->selection_bias, .expert_scale = w->expert_scale, .token_mask = p->in.token_mask,
        .expert_ids = first_rows(p->m->buffers.expert_ids, p->tokens),
        .expert_weights = first_rows(p->m->buffers.expert_weights, p->tokens), .top_k = c->top_k, .groups = c->groups,
        .top_groups = c->top_groups, .scale = c->scale, .score = c->score, .group_score = c->group_score,
        .renormalize = c->renormalize);
}

static void run_experts(const pass *p, const expert_weights *w, iop_tensor add, iop_tensor out) {
    const expert_config *c = &p->m->config->experts;
    RUN(p->m, moe_experts, .x = p->normed, .expert_ids = first_rows(p->m->buffers.expert_ids, p->tokens),
        .expert_weights = first_rows(p->m->buffers.expert_weights, p->tokens), .expert_map = w->map,
        .gate_up = w->gate_up.weight, .gate_up_bias = w->gate_up.bias, .down = w->down.weight,
        .down_bias = w->down.bias, .add = add, .out = out, .alpha = c->alpha, .limit = c->limit,
        .activation = c->activation, .interleaved = c->layout == EXPERTS_GPT_OSS,
        .activations = w->gate_up.activations);
}

/* The router and the experts each normalise the residual stream anew, and both results are normalised before the sum.
 */
static void add_gemma_experts(const pass *p, const expert_weights *w) {
    const iop_tensor routed = first_rows(p->m->buffers.routed, p->tokens);
    normalize(p, p->residual, w->router_norm, p->normed);
    scale_sum(p, 1 / sqrt((double)p->m->config->hidden), p->normed, absent, p->normed);
    route(p, w);
    normalize(p, p->residual, w->input_norm, p->normed);
    run_experts(p, w, absent, routed);
    sum_parts(p, routed);
    normalize(p, routed, w->output_norm, routed);
    normalize(p, p->delta, w->dense_output_norm, p->delta);
    scale_sum(p, 1, p->delta, routed, p->delta);
}

void feed_forward(const pass *p, int64_t layer) {
    const layer_config *c = &p->m->config->layers[layer];
    const layer_weights *w = &p->m->weights.layers[layer];
    if (c->inner) run_dense(p, w);
    if (p->m->config->output_norms) sum_parts(p, p->delta);
    if (!c->has_experts) return;
    if (p->m->config->experts.layout == EXPERTS_GEMMA) {
        add_gemma_experts(p, &w->experts);
        return;
    }
    route(p, &w->experts);
    run_experts(p, &w->experts, c->inner ? p->delta : absent, p->delta);
}
