#include <inttypes.h>
#include <string.h>

#include "buffers.h"
#include "pass.h"

#define PADDING (-1) /* as a token it embeds to zeros, as a slot it is not written, as a position not rotated */

static mirror new_indices(const model *m, int64_t count) {
    return new_mirror(m, iop_tensor_1d(NULL, IOP_I32, count));
}

static mirror new_table(const model *m, int64_t rows, int64_t width) {
    return new_mirror(m, iop_tensor_2d(NULL, IOP_I32, rows, width));
}

static row_inputs new_row_inputs(const model *m, int64_t rows) {
    return (row_inputs){.positions = new_table(m, m->config->mrope ? MROPE_AXES : 1, rows),
                        .q_starts = new_indices(m, m->limits.sequences + 1),
                        .last_visible = new_indices(m, rows),
                        .draft_mask = new_mirror(m, iop_tensor_2d(NULL, IOP_U8, rows, m->limits.tree_size))};
}

void allocate_inputs(model *m) {
    const model_limits *most = &m->limits;
    step_inputs *in = &m->inputs;
    in->all = new_row_inputs(m, most->tokens);
    in->wanted = new_row_inputs(m, most->logit_rows);
    in->token_ids = new_indices(m, most->tokens);
    in->token_mask = new_mirror(m, iop_tensor_1d(NULL, IOP_U8, most->tokens));
    in->kv_lens = new_indices(m, most->sequences);
    in->draft_lens = new_indices(m, most->sequences);
    in->wanted_rows = new_indices(m, most->logit_rows);
    for (cache_kind kind = 0; kind < cache_kinds(m); kind++) {
        in->slots[kind] = new_indices(m, most->tokens);
        in->block_table[kind] = new_table(m, most->sequences, blocks_for(most->positions, most->block_size));
    }
    const int64_t expanded = smaller(most->sequences, most_expanded(m));
    /* The workspace is sized on a prefix of two chunks. */
    in->prefix_slots = new_table(m, expanded, larger(most->positions, 2 * most->tokens));
    in->chunk_starts = new_mirror(m, iop_tensor_3d(NULL, IOP_I32, expanded, STARTS_COUNT, 2));
    in->parts = arena_host(m->memory, (size_t)most->sequences, sizeof(step_part *));
}

static bool is_expanded(const model *m, const step_part *p) {
    return !p->parents && most_expanded(m) > 0 && p->count >= m->options.expand_from;
}

static bool has_media(const step_part *p) {
    return p->media && p->cached < p->media->length;
}

static bool check_limit(const model *m, const char *what, int64_t count, int64_t most) {
    return (count >= 0 && count <= most) ||
           FAIL(m->memory->why, "a step has %" PRId64 " %s, but the model has room for %" PRId64, count, what, most);
}

bool measure_step(const model *m, const step_part *parts, int64_t count, step_shape *shape) {
    const model_limits *most = &m->limits;
    const int64_t cached_most = blocks_for(most->positions, most->block_size) * most->block_size;
    *shape = (step_shape){.sequences = count};
    for (const step_part *p = parts; p < parts + count; p++) {
        shape->tokens += p->count;
        shape->wanted += p->wanted;
        shape->expanded += is_expanded(m, p);
        shape->trees |= p->parents != NULL;
        shape->media |= has_media(p);
        check_limit(m, "wanted rows in one part", p->wanted, p->count);
        check_limit(m, "cached tokens in one part", p->cached, smaller(most->positions, cached_most - p->count));
        if (p->parents) check_limit(m, "tokens in one tree", p->count, most->tree_size);
    }
    check_limit(m, "sequences", count, most->sequences);
    check_limit(m, "tokens", shape->tokens, most->tokens);
    check_limit(m, "wanted rows", shape->wanted, most->logit_rows);
    check_limit(m, "prompts with media", shape->media, most->media);
    return !failed(m->memory->why);
}

/* The span that holds the sequence's token `index`, or NULL. */
static const media_span *span_at(const step_part *p, int64_t index) {
    for (int64_t i = 0; has_media(p) && i < p->media->span_count; i++) {
        const media_span *span = &p->media->spans[i];
        if (index >= span->start && index < span->start + span->count) return span;
    }
    return NULL;
}

static int32_t position_of(const media *given, int64_t axis, int64_t index) {
    if (!given || !given->positions) return (int32_t)index;
    return index < given->length ? given->positions[axis * given->length + index] : (int32_t)(index + given->shift);
}

/* A token of a tree sees itself and its ancestors. Returns how many ancestors it has. */
static int64_t write_ancestors(uint8_t *mask, const int32_t *parents, int64_t token) {
    int64_t depth = -1;
    for (; token >= 0; token = parents[token], depth++)
        mask[token] = 1;
    return depth;
}

/* Without a part, the row is padding. */
static void write_row(const model *m, const row_inputs *to, int64_t row, const step_part *p, int64_t token) {
    const int64_t width = m->limits.tree_size;
    int64_t index = p ? p->cached + token : PADDING; /* in its sequence; in a tree, as if it had been accepted */
    if (width > 0) {
        uint8_t *mask = memset((uint8_t *)to->draft_mask.host.data + row * width, 0, (size_t)width);
        if (p && p->parents) index = p->cached + write_ancestors(mask, p->parents, token);
    }
    const iop_tensor *positions = &to->positions.host;
    for (int64_t axis = 0; axis < positions->shape[0]; axis++)
        host_values(&to->positions)[axis * positions->strides[0] + row] = position_of(p ? p->media : NULL, axis, index);
    if (!p) return;
    const media_span *span = span_at(p, index);
    const bool two_way = span && is_two_way(m->config, span);
    host_values(&to->last_visible)[row] = (int32_t)(two_way ? span->start + span->count - 1 : p->cached + token);
}

static void write_token(const model *m, int64_t row, const step_part *p, int64_t token) {
    const step_inputs *in = &m->inputs;
    int32_t id = p ? p->tokens[token] : PADDING;
    if (p && span_at(p, p->cached + token)) id = (int32_t)m->config->media_token;
    host_values(&in->token_ids)[row] = id < m->config->vocabulary ? id : PADDING; /* a drafter may know fewer */
    ((uint8_t *)in->token_mask.host.data)[row] = p != NULL;
    for (cache_kind kind = 0; kind < cache_kinds(m); kind++) {
        host_values(&in->slots[kind])[row] =
            p ? own_slot(&m->share, slot_of(p->blocks[kind], m->limits.block_size, p->cached + token)) : PADDING;
    }
    write_row(m, &in->all, row, p, token);
}

static void write_sequence(const model *m, int64_t sequence, step_part *p) {
    const step_inputs *in = &m->inputs;
    const int64_t first = host_values(&in->all.q_starts)[sequence];
    const int64_t first_wanted = host_values(&in->wanted.q_starts)[sequence];
    host_values(&in->all.q_starts)[sequence + 1] = (int32_t)(first + p->count);
    host_values(&in->wanted.q_starts)[sequence + 1] = (int32_t)(first_wanted + p->wanted);
    host_values(&in->kv_lens)[sequence] = (int32_t)(p->cached + p->count);
    host_values(&in->draft_lens)[sequence] = p->parents ? (int32_t)p->count : 0;
    const size_t used = (size_t)blocks_for(p->cached + p->count, m->limits.block_size);
    for (cache_kind kind = 0; p->count > 0 && kind < cache_kinds(m); kind++)
        memcpy(entry(in->block_table[kind].host, sequence).data, p->blocks[kind], used * sizeof(int32_t));
    for (int64_t token = 0; token < p->count; token++)
        write_token(m, first + token, p, token);
    for (int64_t i = 0, token = p->count - p->wanted; i < p->wanted; i++, token++) {
        host_values(&in->wanted_rows)[first_wanted + i] = (int32_t)(first + token);
        write_row(m, &in->wanted, first_wanted + i, p, token);
    }
    p->logits = iop_tensor_slice(m->logits.host, 0, first_wanted, p->wanted).data;
    p->hidden_states = iop_tensor_slice(m->hidden_states.host, 0, first, p->count).data;
}

/* Queues a copy of the first `count` rows. */
static void send(const model *m, mirror of, int64_t count) {
    queue_copy(m, of.device.data, first_rows(of.host, count), IOP_COPY_TO_DEVICE);
}

static void send_row_inputs(const model *m, const row_inputs *of, int64_t rows, const step_shape *shape) {
    for (int64_t axis = 0; axis < of->positions.host.shape[0]; axis++)
        send(m, mirror_entry(of->positions, axis), rows);
    send(m, of->q_starts, shape->sequences + 1);
    if (shape->media) send(m, of->last_visible, rows);
    if (shape->trees) send(m, of->draft_mask, rows);
}

/* The prefix is expanded in chunks as long as the largest step, so that memory does not grow with the context. */
static void send_prefix(const model *m, int64_t index, const step_part *p) {
    const mirror slots = mirror_entry(m->inputs.prefix_slots, index);
    const mirror starts = mirror_entry(m->inputs.chunk_starts, index);
    for (int64_t i = 0; i < p->cached; i++)
        host_values(&slots)[i] = slot_of(p->blocks[CACHE_FULL], m->limits.block_size, i);
    const int32_t ends[STARTS_COUNT][2] = {
        {0, (int32_t)p->count}, {0, (int32_t)m->limits.tokens}, {0, (int32_t)(p->cached % m->limits.tokens)}};
    memcpy(starts.host.data, ends, sizeof ends);
    send(m, slots, p->cached);
    send(m, starts, STARTS_COUNT);
}

static void write_inputs(const model *m, step_part *parts, int64_t count, const step_shape *shape) {
    const step_inputs *in = &m->inputs;
    host_values(&in->all.q_starts)[0] = host_values(&in->wanted.q_starts)[0] = 0;
    for (int64_t i = 0, ordinary = 0, expanded = count - shape->expanded; i < count; i++)
        in->parts[is_expanded(m, &parts[i]) ? expanded++ : ordinary++] = &parts[i];
    for (int64_t sequence = 0; sequence < shape->sequences; sequence++)
        write_sequence(m, sequence, sequence < count ? in->parts[sequence] : &(step_part){0});
    for (int64_t row = host_values(&in->all.q_starts)[count]; row < shape->tokens; row++)
        write_token(m, row, NULL, 0);
}

void send_inputs(model *m, step_part *parts, int64_t count, const step_shape *shape) {
    const step_inputs *in = &m->inputs;
    write_inputs(m, parts, count, shape);
    send(m, in->token_ids, shape->tokens);
    send(m, in->kv_lens, shape->sequences);
    for (cache_kind kind = 0; kind < cache_kinds(m); kind++) {
        send(m, in->slots[kind], shape->tokens);
        send(m, in->block_table[kind], shape->sequences);
    }
    if (shape->padded) send(m, in->token_mask, shape->tokens);
    if (shape->trees) send(m, in->draft_lens, shape->sequences);
    send_row_inputs(m, &in->all, shape->tokens, shape);
    if (shape->wanted < shape->tokens) {
        send(m, in->wanted_rows, shape->wanted);
        send_row_inputs(m, &in->wanted, shape->wanted, shape);
    }
    for (int64_t i = 0; i < shape->expanded; i++)
        send_prefix(m, i, in->parts[count - shape->expanded + i]);
}
