#include "cpu/attention/attend.h"

#include "cpu/attention/tile_step.h"

typedef struct scratch {
    float *queries;
    float *partials;
    iop_view *views;
    iop_tile *tiles; /* this one and the next */
    uint64_t *masks;
    iop_step_scratch step;
} scratch;

static scratch take_scratch(const iop_attention_plan *plan, iop_arena *arena) {
    scratch s;
    s.queries = iop_take_floats(arena, plan->query_floats);
    s.views = iop_take(arena, plan->most_rows, sizeof(iop_view));
    s.tiles = iop_take(arena, 2, sizeof(iop_tile));
    s.masks = iop_take(arena, 2 * plan->most_rows, sizeof(uint64_t));
    s.step = iop_take_step_scratch(plan, arena);
    s.partials = iop_take_floats(arena, plan->tree_depth * plan->partial_floats);
    return s;
}

int64_t iop_attend_scratch_bytes(const iop_attention_plan *plan) {
    iop_arena arena = {0};
    take_scratch(plan, &arena);
    return arena.used;
}

static void load_scaled(const iop_kernels *k, const iop_tensor *q, iop_row_place place, double factor, float *to) {
    k->widen(q->dtype, q->shape[2], iop_at(q, place.token * q->strides[0] + place.head * q->strides[1]), to);
    k->scale(q->shape[2], (float)factor, to);
}

/* The queries carry every factor that all keys share, and the change to powers of two. */
static void load_queries(const iop_attention_plan *plan, const iop_unit *unit, const iop_step_method *method,
                         float *to) {
    const iop_attention_args *a = plan->a;
    const int64_t size = plan->key_size, padded = iop_round_up(size, IOP_DOT_DEPTH);
    const double scale = a->scale * M_LOG2E * iop_operand_factor(method->key_dtype);
    for (int64_t row = 0; row < iop_unit_rows(unit); row++, to += plan->query_stride) {
        const iop_row_place place = iop_place_of_row(plan, unit, row);
        double factor = scale;
        if (a->k_scale.rank == 1) factor *= iop_float_at(&a->k_scale, iop_scale_offset(&a->k_scale, 0, place.key_head));
        if (plan->latent) {
            if (a->q.dtype == IOP_I8) factor /= iop_float_at(&plan->latent->q_latent_scale, place.head);
            load_scaled(plan->k, &plan->latent->q_rope, place, scale, to + plan->keys.size);
        }
        load_scaled(plan->k, &a->q, place, factor, to);
        if (padded > size) memset(to + size, 0, (size_t)(padded - size) * sizeof *to);
        if (method->keys_in_place) plan->k->reorder(method->key_dtype, padded, to);
    }
}

/* Undoes the order and the factor with which the kernels read the values. */
static void restore_values(const iop_attention_plan *plan, int32_t dtype, float *partial, int64_t rows) {
    const int64_t size = iop_round_up(plan->value_size, IOP_PANEL_COLUMNS);
    for (int64_t row = 0; row < rows; row++, partial += plan->out_stride) {
        plan->k->reorder(dtype, size, partial);
        if (iop_operand_factor(dtype) != 1) plan->k->scale(size, iop_operand_factor(dtype), partial);
    }
}

void iop_attend(void *job, int64_t task, int32_t worker) {
    const iop_attention_plan *plan = job;
    const iop_unit *unit = plan->tasks[task].unit;
    const int64_t piece = plan->tasks[task].piece, rows = iop_unit_rows(unit);
    iop_arena arena = iop_scratch_of(plan->call, plan->shared_bytes, worker);
    IOP_ASSUME(arena.memory);
    const scratch s = take_scratch(plan, &arena);
    iop_step step = {.plan = plan,
                     .unit = unit,
                     .method = iop_step_method_for(plan, unit),
                     .scratch = s.step,
                     .views = s.views,
                     .queries = s.queries};
    const iop_tile_reader reader = iop_start_reading(plan, unit, s.views, step.method.spread);
    const int64_t end = iop_min(unit->end_key, iop_piece_start(unit, piece + 1));
    iop_tile *tile = &s.tiles[0], *next = &s.tiles[1];
    tile->masks = s.masks;
    next->masks = s.masks + plan->most_rows;
    iop_find_tile(&reader, iop_max(unit->first_key, iop_piece_start(unit, piece)), end, tile);
    load_queries(plan, unit, &step.method, s.queries);

    float *result =
        unit->pieces > 1 ? plan->partials + (unit->first_partial + piece) * plan->partial_floats : s.partials;
    iop_merge_tree tree = {.plan = plan, .rows = rows};
    if (!tile->seen) iop_clear_partial(plan, result, rows);
    for (int64_t segment = -1; tile->seen;) {
        if (segment != tile->first_key / IOP_SEGMENT_KEYS) {
            segment = tile->first_key / IOP_SEGMENT_KEYS;
            iop_tree_make_room(&tree, segment);
            step.partial = tree.depth == 0 ? result : s.partials + tree.depth * plan->partial_floats;
            iop_clear_partial(plan, step.partial, rows);
            iop_tree_push(&tree, step.partial, segment);
        }
        iop_find_tile(&reader, tile->first_key + IOP_KEY_TILE, end, next);
        iop_attend_to_tile(&step, tile, next);
        iop_tile *done = tile;
        tile = next;
        next = done;
    }
    iop_tree_finish(&tree);
    restore_values(plan, step.method.value_dtype, result, rows);
    if (unit->pieces == 1) iop_store_results(plan, unit, 0, rows, result);
}
