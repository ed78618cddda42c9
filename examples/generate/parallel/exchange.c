/* Several ranks run only on host backends, so tensors here can be read directly. */
#include "exchange.h"

#include <string.h>

/* Calls iop_comm_CALL with the given fields, unless the workspace is only being sized. */
#define EXCHANGE(m, call, ...)                                                                                         \
    do {                                                                                                               \
        const iop_comm_##call##_args args = {.struct_size = sizeof args, __VA_ARGS__};                                 \
        if ((m)->sizing || failed((m)->memory->why)) break;                                                            \
        const double called = clock_seconds();                                                                         \
        succeeded((m)->memory->why, iop_comm_##call((m)->options.group.comm, &args, &(m)->exec));                      \
        (m)->operator_seconds += clock_seconds() - called;                                                             \
    } while (0)

static iop_tensor new_vector(const model *m, int32_t dtype, int64_t count) {
    return arena_tensor(m->memory, iop_tensor_1d(NULL, dtype, count));
}

void allocate_exchange_buffers(model *m) {
    const model_config *c = m->config;
    exchange_buffers *b = &m->exchange;
    if (m->share.parts > 1) b->logits = new_vector(m, IOP_F32, m->limits.logit_rows * c->vocabulary);
    if (m->share.shards == 1) return;
    int64_t width = 0;
    for (int64_t i = 0; i < c->layer_count; i++)
        width = larger(width, c->latent.rank + c->layers[i].head_size);
    const int64_t rows = m->limits.tokens * c->q_heads;
    b->queries = new_vector(m, m->options.load.dtype, rows * width);
    b->outs = new_vector(m, IOP_F32, rows * width);
    b->lses = new_vector(m, IOP_F32, rows);
}

void sum_parts(const pass *p, iop_tensor x) {
    if (p->m->share.parts > 1) EXCHANGE(p->m, all_reduce, .x = x, .out = x);
}

/* The fused call needs the workspace of the plain one. */
void add_and_normalize(const pass *p, bool part, iop_tensor weight) {
    const double eps = p->m->config->norm_eps;
    if (part && p->m->share.parts > 1 && !p->m->sizing) {
        EXCHANGE(p->m, all_reduce_rms_norm, .x = p->delta, .residual = p->residual, .weight = weight, .out = p->normed,
                 .eps = eps);
    } else {
        RUN(p->m, rms_norm, .x = p->delta, .residual = p->residual, .weight = weight, .out = p->normed, .eps = eps);
    }
}

static queries view_queries(iop_tensor by_head, queries like) {
    const iop_tensor joined = iop_tensor_transpose(by_head, 0, 1);
    queries parts = {.main = iop_tensor_slice(joined, 2, 0, like.main.shape[2])};
    if (like.rotary.dtype) parts.rotary = iop_tensor_slice(joined, 2, like.main.shape[2], like.rotary.shape[2]);
    return parts;
}

static iop_tensor own_heads(const model *m, iop_tensor by_head) {
    return iop_tensor_slice(by_head, 0, m->share.q_heads.first, m->share.q_heads.count);
}

/* The queries lie head by head, so that each rank's are one run of memory and gather in place. */
attention_views view_attention(const pass *p, queries unsharded, iop_tensor result) {
    const model *m = p->m;
    if (m->share.shards == 1) return (attention_views){.own = unsharded, .all = unsharded, .out = result};
    const int64_t tokens = result.shape[0], heads = m->config->q_heads;
    const int64_t width = unsharded.main.shape[2] + unsharded.rotary.shape[2];
    const iop_tensor by_head = iop_tensor_3d(m->exchange.queries.data, unsharded.main.dtype, heads, tokens, width);
    return (attention_views){.own = view_queries(own_heads(m, by_head), unsharded),
                             .all = view_queries(by_head, unsharded),
                             .out = iop_tensor_3d(m->exchange.outs.data, IOP_F32, tokens, heads, result.shape[2]),
                             .lse = iop_tensor_2d(m->exchange.lses.data, IOP_F32, tokens, heads),
                             .by_head = by_head,
                             .result = result};
}

void gather_queries(const pass *p, const attention_views *views) {
    if (p->m->share.shards == 1) return;
    EXCHANGE(p->m, all_gather, .x = own_heads(p->m, views->by_head), .out = views->by_head,
             .counts = p->m->share.head_counts);
}

void merge_shards(const pass *p, const attention_views *views) {
    if (p->m->share.shards == 1) return;
    EXCHANGE(p->m, merge_attention, .partial_out = views->out, .partial_lse = views->lse, .out = views->result,
             .head_counts = p->m->share.head_counts);
}

void receive_from_earlier_stage(const pass *p) {
    EXCHANGE(p->m, receive, .out = p->residual, .peer = p->m->options.group.rank - 1);
}

void send_to_later_stage(const pass *p) {
    EXCHANGE(p->m, send, .x = p->residual, .peer = p->m->options.group.rank + 1);
}

/* Each part's columns are gathered as a matrix of their own, and then put side by side. */
void project_to_vocabulary(const pass *p, iop_tensor logits) {
    model *m = p->m;
    const model_share *share = &m->share;
    if (share->parts == 1) {
        project(p, p->normed, &m->weights.head, logits);
        return;
    }
    const int64_t rows = p->tokens, vocabulary = m->config->vocabulary;
    const iop_tensor all = first_rows(m->exchange.logits, rows * vocabulary);
    const iop_tensor own = iop_tensor_slice(all, 0, rows * share->vocabulary.first, rows * share->vocabulary.count);
    int64_t counts[IOP_COMM_MAX_RANKS];
    for (int64_t part = 0; part < share->parts; part++)
        counts[part] = rows * even_part(vocabulary, part, share->parts).count;
    project(p, p->normed, &m->weights.head, iop_tensor_split(own, 0, rows));
    EXCHANGE(m, all_gather, .x = own, .out = all, .counts = counts);
    for (int64_t part = 0; part < share->parts; part++) {
        const range columns = even_part(vocabulary, part, share->parts);
        const iop_tensor from = iop_tensor_split(iop_tensor_slice(all, 0, rows * columns.first, counts[part]), 0, rows);
        RUN(m, scale_add, .a = from, .out = iop_tensor_slice(logits, 1, columns.first, columns.count));
    }
}

void share_results(model *m, const step_shape *shape) {
    const rank_group *group = &m->options.group;
    if (!group->comm || group->mode != SPLIT_PIPELINE) return;
    /* A chunk of a prompt needs no answer, so the early stages go on to the next while the late ones work. */
    if (shape->wanted > 0)
        EXCHANGE(m, broadcast, .out = first_rows(m->logits.host, shape->wanted), .root = group->ranks - 1);
    if (m->options.tap_count == 0) return;
    const int64_t hidden = m->config->hidden;
    const iop_tensor states = first_rows(m->hidden_states.host, shape->tokens);
    for (int64_t i = 0; i < shape->tokens * m->options.tap_count; i++) {
        if (!holds(m->share.layers, m->options.taps[i % m->options.tap_count]))
            memset((float *)states.data + i * hidden, 0, (size_t)hidden * sizeof(float));
    }
    EXCHANGE(m, all_reduce, .x = states, .out = states);
}
