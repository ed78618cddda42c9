#include "cpu/attention/plan.h"

#include <stdlib.h>

#define MOST_ROWS INT64_C(192)
#define LEAST_ROWS INT64_C(48)
#define UNIT_FLOATS INT64_C(49152) /* a unit's queries and results together stay in the second-level cache */
#define TILE_ROWS 6
#define MOST_ROWS_IN_PLACE 10
#define TASKS_PER_THREAD 12
#define LEAST_TASKS_PER_THREAD 2
#define WORTHWHILE_KEYS 1024
#define PARTIALS_PER_THREAD 16
#define ROW_PADDING 16 /* keeps rows out of each other's cache sets */
#define LOAD_COST 4    /* reading a key takes about as long as this many rows' products with it */

static iop_kv_source source_of(const iop_tensor *tensor, bool headless) {
    const int32_t heads = tensor->rank - 2;
    const int64_t bytes = iop_element_bytes(tensor->dtype), piece = iop_row_length(tensor);
    return (iop_kv_source){tensor, headless ? tensor->shape[heads] * piece : piece, piece,
                           tensor->shape[heads - 1] > 1 ? tensor->strides[heads - 1] * bytes : 0,
                           tensor->shape[heads] > 1 ? tensor->strides[heads] * bytes : 0};
}

static int64_t rows_per_unit(const iop_attention_plan *plan) {
    const int64_t fitting = UNIT_FLOATS / (plan->key_size + plan->value_size) / TILE_ROWS * TILE_ROWS;
    return iop_max(LEAST_ROWS, iop_min(MOST_ROWS, fitting));
}

/* A bound on a unit's floats in rows of this stride that, unlike rows_per_unit, never falls as a size grows. */
static int64_t floats_bound(const iop_attention_plan *plan, int64_t stride) {
    return iop_min(plan->most_rows * stride, iop_max(UNIT_FLOATS + MOST_ROWS * 2 * ROW_PADDING, LEAST_ROWS * stride));
}

iop_attention_plan iop_size_attention(const iop_call *call, const iop_attention_args *a,
                                      const iop_mla_attention_args *latent) {
    const bool paged = iop_present(&a->k_cache);
    iop_attention_plan plan = {
        .call = call,
        .a = a,
        .k = iop_kernels_of(call),
        .latent = latent,
        .keys = source_of(paged ? &a->k_cache : &a->k, latent),
        .values = source_of(latent  ? &latent->rope_cache
                            : paged ? &a->v_cache
                                    : &a->v,
                            latent),
        .key_heads = latent  ? 1
                     : paged ? a->k_cache.shape[2]
                             : a->k.shape[1],
    };
    plan.key_size = plan.keys.size + (latent ? plan.values.size : 0);
    plan.value_size = latent ? plan.keys.size : plan.values.size;
    const int64_t tokens = a->q.shape[0], all_rows = tokens * a->q.shape[1];
    plan.group = a->q.shape[1] / plan.key_heads;
    plan.most_rows = iop_min(MOST_ROWS, all_rows);
    plan.query_stride = iop_round_up(plan.key_size, IOP_DOT_DEPTH) + ROW_PADDING;
    plan.query_floats = floats_bound(&plan, plan.query_stride);
    plan.out_stride = iop_round_up(plan.value_size, IOP_PANEL_COLUMNS) + ROW_PADDING;
    plan.partial_floats = floats_bound(&plan, plan.out_stride);
    plan.most_partials =
        call->threads > 1 && a->max_kv_len > IOP_SEGMENT_KEYS ? PARTIALS_PER_THREAD * call->threads : 0;
    plan.tree_depth = 1;
    for (int64_t keys = IOP_SEGMENT_KEYS; keys < a->max_kv_len; keys *= 2)
        plan.tree_depth++;

    const int64_t most_units = all_rows / LEAST_ROWS + iop_min(tokens, a->q_starts.shape[0] - 1) * plan.key_heads;
    iop_arena shared = {call->workspace, 0};
    plan.units = iop_take(&shared, most_units, sizeof(iop_unit));
    plan.tasks = iop_take(&shared, most_units + plan.most_partials, sizeof(iop_attention_task));
    plan.split_units = iop_take(&shared, plan.most_partials, sizeof(const iop_unit *));
    plan.partials = iop_take_floats(&shared, plan.most_partials * plan.partial_floats);
    plan.shared_bytes = shared.used;
    return plan;
}

bool iop_reads_keys_in_place(const iop_attention_plan *plan, const iop_sequence *sequence) {
    return iop_cpu_of(plan->call)->batch_invariant || sequence->q_len * plan->group <= MOST_ROWS_IN_PLACE;
}

static void find_keys(const iop_attention_plan *plan, iop_unit *unit) {
    unit->first_key = INT64_MAX;
    unit->end_key = 0;
    for (int64_t query = unit->first_row / plan->group; query * plan->group < unit->first_row + unit->rows; query++) {
        const iop_view view = iop_view_of(plan->a, &unit->sequence, query);
        if (view.first >= view.end) continue;
        unit->first_key = iop_min(unit->first_key, view.first);
        unit->end_key = iop_max(unit->end_key, view.end);
    }
    unit->first_key = iop_min(unit->first_key, unit->end_key);
}

static int64_t count_pieces(const iop_unit *unit, int64_t piece_keys) {
    return iop_max(1, iop_ceil_div(unit->end_key, piece_keys) - unit->first_key / piece_keys);
}

/* In the bytes of runner.h. */
static double work_per_key(const iop_attention_plan *plan, const iop_unit *unit) {
    const int64_t products = unit->heads * (unit->rows + LOAD_COST) * (plan->key_size + plan->value_size);
    return (double)products / IOP_PRODUCTS_PER_BYTE;
}

static double work_of(const iop_attention_plan *plan, const iop_unit *unit) {
    return work_per_key(plan, unit) * (double)(unit->end_key - unit->first_key);
}

/* One unit for each block of rows, still with all heads. Later tokens see more keys, so theirs come first. */
static int64_t cut_rows(const iop_attention_plan *plan) {
    iop_unit *unit = plan->units;
    for (int64_t index = 0; index + 1 < plan->a->q_starts.shape[0]; index++) {
        const iop_sequence sequence = iop_sequence_at(plan->a, index);
        const int64_t rows = sequence.q_len * plan->group;
        if (rows == 0) continue;
        const int64_t each = iop_round_up(iop_ceil_div(rows, iop_ceil_div(rows, rows_per_unit(plan))), TILE_ROWS);
        for (int64_t first = (rows - 1) / each * each; first >= 0; first -= each, unit++) {
            *unit = (iop_unit){.sequence = sequence,
                               .first_row = first,
                               .rows = iop_min(each, rows - first),
                               .heads = plan->key_heads};
            find_keys(plan, unit);
        }
    }
    return unit - plan->units;
}

/* Heads that lie side by side in memory are best read together, as far as there is other work for the threads. */
static int64_t heads_per_unit(const iop_attention_plan *plan, const iop_unit *unit, int64_t segments) {
    const bool side_by_side = llabs(plan->keys.head_bytes) < llabs(plan->keys.row_bytes);
    const int64_t most = side_by_side ? iop_max(1, rows_per_unit(plan) / unit->rows) : 1;
    const int64_t wanted_groups = plan->threads > 1 ? iop_ceil_div(2 * plan->threads, segments) : 1;
    return iop_ceil_div(plan->key_heads, iop_max(wanted_groups, iop_ceil_div(plan->key_heads, most)));
}

/* Expands the units in place, from the last. */
static int64_t cut_heads(const iop_attention_plan *plan, int64_t count) {
    int64_t segments = 0, total = 0;
    for (int64_t i = 0; i < count; i++)
        segments += count_pieces(&plan->units[i], IOP_SEGMENT_KEYS);
    for (int64_t i = 0; i < count; i++)
        total += iop_ceil_div(plan->key_heads, heads_per_unit(plan, &plan->units[i], segments));
    for (int64_t i = count - 1, end = total; i >= 0; i--) {
        iop_unit unit = plan->units[i];
        const int64_t each = heads_per_unit(plan, &unit, segments);
        for (unit.first_head = (plan->key_heads - 1) / each * each; unit.first_head >= 0; unit.first_head -= each) {
            unit.heads = iop_min(each, plan->key_heads - unit.first_head);
            plan->units[--end] = unit;
        }
    }
    return total;
}

/* A piece pays for its queries, a cold start and its merge, so short ones are used only where threads would go idle. */
static bool is_too_short(const iop_attention_plan *plan, const iop_unit *unit, double work) {
    const double share = work_per_key(plan, unit) * (double)(unit->piece_keys * plan->threads) / work;
    return plan->threads == 1 || share * TASKS_PER_THREAD < 1 ||
           (unit->piece_keys < WORTHWHILE_KEYS && share * 2 * LEAST_TASKS_PER_THREAD <= 1);
}

static void cut_keys(iop_attention_plan *plan, int64_t count, double work) {
    int64_t partials = 0;
    for (iop_unit *unit = plan->units; unit < plan->units + count; unit++) {
        unit->piece_keys = IOP_SEGMENT_KEYS;
        while ((unit->pieces = count_pieces(unit, unit->piece_keys)) > 1 &&
               (is_too_short(plan, unit, work) || partials + unit->pieces > plan->most_partials))
            unit->piece_keys *= 2;
        if (unit->pieces > 1) {
            unit->first_partial = partials;
            partials += unit->pieces;
            plan->split_units[plan->split_unit_count++] = unit;
        }
        for (int64_t piece = 0; piece < unit->pieces; piece++)
            plan->tasks[plan->task_count++] = (iop_attention_task){unit, piece};
    }
}

void iop_plan_attention(iop_attention_plan *plan) {
    const int64_t blocks = cut_rows(plan);
    double work = 0;
    for (int64_t i = 0; i < blocks; i++)
        work += work_of(plan, &plan->units[i]);
    plan->threads = iop_useful_threads(plan->call, work);
    cut_keys(plan, cut_heads(plan, blocks), work);
}
