/* From token ids, and from an encoder's rows, to the first layer's input. */
#include <math.h>

#include "pass.h"

static const iop_tensor absent;

/* Brings rows from the host into `stream`, as its new values or added to them. */
static void take_rows(const pass *p, iop_tensor host, iop_tensor stream, bool adds) {
    const iop_tensor arrived = iop_tensor_on_device(
        p->m->memory->ctx, iop_tensor_2d(p->m->buffers.media.data, host.dtype, host.shape[0], host.shape[1]));
    queue_copy(p->m, arrived.data, host, IOP_COPY_TO_DEVICE);
    RUN(p->m, scale_add, .a = arrived, .b = adds ? stream : absent, .out = stream, .out_dtype = stream.dtype);
}

/* For each span of the part, which starts at `first_row`, takes the rows of `all` that fall within the step. */
static void take_spans(const pass *p, const step_part *from, int64_t first_row, iop_tensor all, bool adds) {
    for (const media_span *span = from->media->spans; span < from->media->spans + from->media->span_count; span++) {
        const int64_t start = larger(span->start, from->cached);
        const int64_t count = smaller(span->start + span->count, from->cached + from->count) - start;
        if (count <= 0) continue;
        take_rows(p, iop_tensor_slice(all, 0, span->first_row + start - span->start, count),
                  iop_tensor_slice(p->residual, 0, first_row + start - from->cached, count), adds);
    }
}

/* Level 0 replaces the tokens' embeddings, and level n is added to the result of layer n - 1. */
static void take_media(const pass *p, int64_t level) {
    for (int64_t i = 0, row = 0; p->shape.media && i < p->shape.sequences; row += p->m->inputs.parts[i++]->count) {
        const step_part *from = p->m->inputs.parts[i];
        if (!from->media || level > from->media->deepstack.shape[0]) continue;
        take_spans(p, from, row, level ? entry(from->media->deepstack, level - 1) : from->media->embeddings, level > 0);
    }
}

void add_deepstack(const pass *p, int64_t layer) {
    take_media(p, layer + 1);
}

/* Each layer's own embedding of a token is half looked up, and half projected from the token's main embedding. */
static void embed_per_layer(const pass *p, iop_tensor token_ids) {
    const model_config *c = p->m->config;
    const model_weights *w = &p->m->weights;
    const iop_tensor looked_up = first_rows(p->m->buffers.per_layer_tokens, p->tokens);
    const iop_tensor by_layer = iop_tensor_split(p->per_layer, 1, p->m->share.layers.count);
    RUN(p->m, gather_rows, .table = w->per_layer_embedding, .ids = token_ids, .out = looked_up,
        .scale = iop_given_float(sqrt((double)c->per_layer_size)));
    project(p, p->residual, &w->per_layer_projection, p->per_layer);
    scale_sum(p, 1 / sqrt((double)c->hidden), p->per_layer, absent, p->per_layer);
    normalize(p, by_layer, w->per_layer_norm, by_layer);
    scale_sum(p, sqrt(0.5), p->per_layer, looked_up, p->per_layer);
}

void embed(const pass *p) {
    const iop_tensor token_ids = first_rows(p->m->inputs.token_ids.device, p->tokens);
    RUN(p->m, gather_rows, .table = p->m->weights.embedding, .ids = token_ids, .out = p->residual,
        .scale = iop_given_float(p->m->config->embedding_scale));
    take_media(p, 0);
    if (p->m->config->per_layer_size) embed_per_layer(p, token_ids);
}
