#include "cpu/attention/attend.h"

#include "cpu/attention/paired_step.h"
#include "cpu/words/engine.h"

typedef struct scratch {
    float *queries;
    float *partials;
    iop_view *views;
    iop_tile *tiles; /* this step's and the next one's */
    uint64_t *masks;
    iop_step_scratch step;
    iop_paired_scratch paired;
} scratch;

static scratch take_scratch(const iop_attention_plan *plan, iop_arena *arena) {
    const int64_t tiles = plan->may_pair ? 2 * IOP_MOST_RUN_TILES : 2;
    scratch s;
    s.queries = iop_take_floats(arena, plan->query_floats);
    s.views = iop_take(arena, plan->most_rows, sizeof(iop_view));
    s.tiles = iop_take(arena, tiles, sizeof(iop_tile));
    s.masks = iop_take(arena, tiles * plan->most_rows, sizeof(uint64_t));
    s.step = iop_take_step_scratch(plan, arena);
    s.paired = iop_take_paired_scratch(plan, arena);
    s.partials = iop_take_floats(arena, plan->tree_depth * plan->partial_floats);
    return s;
}

int64_t iop_attend_scratch_bytes(const iop_attention_plan *plan) {
    iop_arena arena = {0};
    take_scratch(plan, &arena);
    return arena.used;
}

static void load_scaled(const iop_kernels *k, const iop_tensor *q, iop_row_place place, double factor, float *to) {
    k->widen(q->dtype, q->shape[2], iop_query_at(q, place), to);
    k->scale(q->shape[2], (float)factor, to);
}

static void weave_query(const iop_step *step, int64_t row, const float *query, float *queries) {
    const int64_t rows = step->unit->rows, stride = iop_query_stride(step);
    float *to = queries + row / rows * rows * stride + row % rows * IOP_DOT_DEPTH;
    for (int64_t i = 0; i < stride; i += IOP_DOT_DEPTH)
        memcpy(to + i * rows, query + i, IOP_DOT_DEPTH * sizeof *to);
}

/* The queries carry every factor that all keys share, and the change to powers of two. */
static void load_queries(const iop_step *step, float *queries) {
    const iop_attention_plan *plan = step->plan;
    const iop_step_method *method = &step->method;
    const int64_t size = plan->key_size, padded = iop_round_up(size, IOP_DOT_DEPTH);
    const double scale = plan->a->scale * M_LOG2E * iop_operand_factor(method->key_dtype);
    for (int64_t row = 0; row < iop_unit_rows(step->unit); row++) {
        const iop_row_place place = iop_place_of_row(plan, step->unit, row);
        iop_prefetch_later_row(plan, step->unit, &plan->a->q, row);
        float *to = method->woven ? (float *)step->scratch.keys : queries + row * plan->query_stride;
        if (plan->latent) load_scaled(plan->k, &plan->latent->q_rope, place, scale, to + plan->keys.size);
        load_scaled(plan->k, &plan->a->q, place, iop_key_factor(plan, place, scale), to);
        if (padded > size) memset(to + size, 0, (size_t)(padded - size) * sizeof *to);
        if (method->keys_in_place) plan->k->reorder(method->key_dtype, padded, to);
        if (method->woven) weave_query(step, row, to, queries);
    }
}

/* Undoes the order, the factor and the overlap with which the kernels read the values. */
static void restore_values(const iop_step *step, float *partial, int64_t rows) {
    const iop_attention_plan *plan = step->plan;
    const int32_t dtype = step->method.value_dtype;
    const int64_t size = iop_round_up(plan->value_size, IOP_PANEL_COLUMNS), rest = plan->value_size % IOP_PANEL_COLUMNS;
    for (int64_t row = 0; row < rows; row++, partial += plan->out_stride) {
        plan->k->reorder(dtype, size, partial);
        if (iop_operand_factor(dtype) != 1) plan->k->scale(size, iop_operand_factor(dtype), partial);
        if (step->method.values_overlap)
            memmove(partial + size - IOP_PANEL_COLUMNS, partial + size - rest, (size_t)rest * sizeof *partial);
    }
}

/* Leaves the partial result of the keys from `first` to `end` in `result`. */
static void attend_to_keys(iop_step *step, const scratch *s, int64_t first, int64_t end, float *result) {
    const iop_attention_plan *plan = step->plan;
    const iop_unit *unit = step->unit;
    const int64_t rows = iop_unit_rows(unit), most = unit->paired ? IOP_MOST_RUN_TILES : 1;
    const iop_tile_reader reader = iop_start_reading(plan, unit, s->views, step->method.streams);
    for (int64_t i = 0; i < 2 * most; i++)
        s->tiles[i].masks = s->masks + i * plan->most_rows;
    iop_tile_run run = {s->tiles, 0}, next = {s->tiles + most, 0};
    iop_find_tiles(&reader, first, end, most, &run);

    iop_merge_tree tree = {.plan = plan, .rows = rows};
    if (run.count == 0) iop_clear_partial(plan, result, rows);
    for (int64_t segment_end = 0; run.count > 0;) {
        if (run.tiles->first_key >= segment_end) {
            const int64_t segment = run.tiles->first_key / unit->segment_keys;
            segment_end = (segment + 1) * unit->segment_keys;
            iop_tree_make_room(&tree, segment);
            step->partial = tree.depth == 0 ? result : s->partials + tree.depth * plan->partial_floats;
            iop_clear_partial(plan, step->partial, rows);
            iop_tree_push(&tree, step->partial, segment);
        }
        iop_find_tiles(&reader, run.tiles[run.count - 1].first_key + IOP_KEY_TILE, end, most, &next);
        if (unit->paired)
            iop_attend_to_pairs(step, &run, &next);
        else
            iop_attend_to_tile(step, run.tiles, next.tiles);
        const iop_tile_run done = run;
        run = next;
        next = done;
    }
    iop_tree_finish(&tree);
}

void iop_attend(void *job, int64_t task, int32_t worker) {
    const iop_attention_plan *plan = job;
    const iop_unit *unit = plan->tasks[task].unit;
    const int64_t piece = plan->tasks[task].piece, rows = iop_unit_rows(unit);
    iop_arena arena = iop_scratch_of(plan->call, plan->shared_bytes, worker);
    IOP_ASSUME(arena.memory);
    const scratch s = take_scratch(plan, &arena);
    iop_word_session session;
    iop_step step = {.plan = plan,
                     .unit = unit,
                     .method = iop_step_method_for(plan, unit),
                     .scratch = s.step,
                     .paired = s.paired,
                     .session = &session,
                     .views = s.views,
                     .queries = s.queries};
    const int64_t first = iop_max(unit->first_key, iop_piece_start(unit, piece));
    const int64_t end = iop_min(unit->end_key, iop_piece_start(unit, piece + 1));
    float *result =
        unit->pieces > 1 ? plan->partials + (unit->first_partial + piece) * plan->partial_floats : s.partials;
    if (unit->paired) {
        iop_load_paired_queries(&step, s.queries);
        iop_begin_session(plan->engine, &session);
        attend_to_keys(&step, &s, first, end, result);
        iop_end_session(plan->engine, &session);
    } else {
        load_queries(&step, s.queries);
        attend_to_keys(&step, &s, first, end, result);
        restore_values(&step, result, rows);
    }
    if (unit->pieces == 1) iop_store_results(plan, unit, 0, rows, result);
}
