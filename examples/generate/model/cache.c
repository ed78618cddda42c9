/* The layers' paged caches. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "buffers.h"
#include "pass.h"

#define LARGEST_FP8 448
#define LARGEST_I8 127

static bool has_8_bits(int32_t dtype) {
    return iop_dtype_size(dtype) == 1;
}

static int64_t rows_in_block(const model *m) {
    return m->limits.block_size / m->share.shards;
}

/* Each 8-bit row has a scale of its own, which the write finds, so nothing needs calibrating. */
static cache_half new_heads_cache(const model *m, const layer_config *layer, int64_t blocks) {
    const int32_t dtype = m->options.cache_dtype;
    const int64_t size = rows_in_block(m), heads = kv_heads_of(&m->share, m->config, layer).count;
    cache_half made = {.rows =
                           arena_tensor(m->memory, iop_tensor_4d(NULL, dtype, blocks, size, heads, layer->head_size))};
    if (has_8_bits(dtype)) made.scale = arena_tensor(m->memory, iop_tensor_3d(NULL, IOP_F32, blocks, size, heads));
    return made;
}

static iop_tensor new_latent_rows(const model *m, int32_t dtype, int64_t width) {
    return arena_tensor(m->memory, iop_tensor_3d(NULL, dtype, m->limits.blocks[CACHE_FULL], rows_in_block(m), width));
}

/* 8-bit latents share one scale, chosen so that none can saturate. The rotary keys stay floats. */
static void allocate_latent_cache(const model *m, int64_t layer, layer_state *state) {
    const int32_t dtype = m->options.cache_dtype;
    state->keys.rows =
        new_latent_rows(m, has_8_bits(dtype) ? m->options.load.dtype : dtype, m->config->latent.rotary_size);
    state->values.rows = new_latent_rows(m, dtype, m->config->latent.rank);
    if (!has_8_bits(dtype)) return;
    const float largest = m->weights.layers[layer].latent.largest_latent;
    const float scale = fmaxf(largest / (dtype == IOP_I8 ? LARGEST_I8 : LARGEST_FP8), FLT_MIN);
    state->values.scale = arena_upload(m->memory, iop_tensor_1d(&scale, IOP_F32, 1));
}

void allocate_caches(model *m) {
    m->moved_from = arena_tensor(m->memory, iop_tensor_1d(NULL, IOP_I32, m->limits.moves));
    m->moved_to = arena_tensor(m->memory, m->moved_from);
    for (int64_t i = m->share.layers.first; i < end_of(m->share.layers); i++) {
        const layer_config *layer = &m->config->layers[i];
        layer_state *state = &m->layers[i];
        state->kind = layer->window && m->limits.blocks[CACHE_WINDOW] ? CACHE_WINDOW : CACHE_FULL;
        if (m->config->latent.rank) {
            allocate_latent_cache(m, i, state);
        } else if (layer->cache_owner == i) {
            state->keys = new_heads_cache(m, layer, m->limits.blocks[state->kind]);
            state->values = new_heads_cache(m, layer, m->limits.blocks[state->kind]);
        }
    }
}

/* Puts this rank's moves in `moved_from` and `moved_to`, and returns their number. Shards run on the host. */
static int64_t send_moves(const model *m, const slot_moves *moves) {
    if (m->share.shards == 1 || m->sizing) {
        queue_copy(m, m->moved_from.data, iop_tensor_1d(moves->from, IOP_I32, moves->count), IOP_COPY_TO_DEVICE);
        queue_copy(m, m->moved_to.data, iop_tensor_1d(moves->to, IOP_I32, moves->count), IOP_COPY_TO_DEVICE);
        return moves->count;
    }
    int32_t *from = m->moved_from.data, *to = m->moved_to.data;
    int64_t count = 0;
    for (int64_t i = 0; i < moves->count; i++) {
        from[count] = own_slot(&m->share, moves->from[i]);
        to[count] = own_slot(&m->share, moves->to[i]);
        if ((from[count] < 0) != (to[count] < 0))
            problem_record(m->memory->why, IOP_ERR_INVALID, "a slot cannot move to another rank's shard of the cache");
        count += from[count] >= 0;
    }
    return count;
}

static void move_in_layers(model *m, cache_kind kind, const slot_moves *moves) {
    const int64_t count = send_moves(m, moves);
    const iop_tensor from = first_rows(m->moved_from, count), to = first_rows(m->moved_to, count);
    for (const layer_state *s = m->layers; s < m->layers + m->config->layer_count; s++) {
        if (s->kind != kind || !s->keys.rows.dtype) continue;
        RUN(m, cache_copy, .cache = s->keys.rows, .cache_scale = s->keys.scale, .src_slots = from, .dst_slots = to);
        RUN(m, cache_copy, .cache = s->values.rows, .cache_scale = s->values.scale, .src_slots = from, .dst_slots = to);
    }
}

bool model_move_slots(model *m, const slot_moves moves[CACHE_KINDS]) {
    for (cache_kind kind = 0; kind < cache_kinds(m); kind++) {
        if (moves[kind].count > m->limits.moves) {
            return FAIL(m->memory->why, "%" PRId64 " slots are to be moved, but the model has room for %" PRId64,
                        moves[kind].count, m->limits.moves);
        }
        if (moves[kind].count > 0) move_in_layers(m, kind, &moves[kind]);
    }
    return finish(m);
}
