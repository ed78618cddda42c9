#include "cpu/attention/plan.h"

#include <stdlib.h>

#include "cpu/words/engine.h"

#define LEAST_ROWS INT64_C(48)
#define MOST_ROWS_IN_PLACE 10
#define VALUES_FOR_A_ROW_IN_PLACE 10 /* packing this many of a key costs what adding up one row's lanes does */
#define TASKS_PER_THREAD 12
#define LEAST_TASKS_PER_THREAD 2
#define WORTHWHILE_KEYS 1024
#define PARTIALS_PER_THREAD 16
#define ROW_PADDING 16 /* keeps rows out of each other's cache sets */
#define LOAD_COST 4    /* reading a key takes about as long as this many rows' products with it */

#define SCARCE_TASKS_PER_THREAD 4 /* with fewer, the rows are cut as the threads need */
#define FEW_THREADS 8             /* among more, some thread would get several of the longest tasks */
#define FEW_SEQUENCES 8
#define LEAST_SHARED_ROWS 2 /* of a unit that is cut for that reason */

#define LEAST_PAIRED_ROWS 128 /* that repay packing a key */
#define LEAST_UNITS_PER_THREAD 4
#define LEAST_PREFILL_TOKENS 128 /* beyond one for each sequence, which make a batch of decodes a mixed one */
#define LONG_SEGMENT_ROWS 256    /* of a sequence: with this many, merging short segments would show */

/* A unit's queries and results together stay in the second-level cache. */
typedef struct unit_limits {
    int64_t most_rows;
    int64_t floats;
    int64_t rows_bound; /* on the rows that a unit has however long they are */
} unit_limits;

static const unit_limits vector_limits = {192, 49152, LEAST_ROWS}, paired_limits = {512, 147456, 2 * LEAST_ROWS};

static iop_kv_source source_of(const iop_tensor *tensor, bool headless) {
    const int32_t heads = tensor->rank - 2;
    const int64_t bytes = iop_element_bytes(tensor->dtype), piece = iop_row_length(tensor);
    return (iop_kv_source){tensor, headless ? tensor->shape[heads] * piece : piece, piece,
                           tensor->shape[heads - 1] > 1 ? tensor->strides[heads - 1] * bytes : 0,
                           tensor->shape[heads] > 1 ? tensor->strides[heads] * bytes : 0};
}

static int64_t tile_rows(const iop_attention_plan *plan, bool paired) {
    return paired ? plan->engine->tile_rows : plan->k->tile_rows;
}

static int64_t rows_per_unit(const iop_attention_plan *plan, bool paired) {
    const unit_limits *limits = paired ? &paired_limits : &vector_limits;
    int64_t rows = iop_min(limits->most_rows, limits->floats / (plan->key_size + plan->value_size));
    if (paired && plan->call->threads > 1) {
        const int64_t all_rows = plan->a->q.shape[0] * plan->a->q.shape[1];
        rows = iop_min(rows, iop_max(LEAST_PAIRED_ROWS, all_rows / (LEAST_UNITS_PER_THREAD * plan->call->threads)));
    }
    const int64_t tile = tile_rows(plan, paired);
    return iop_max(iop_round_up(LEAST_ROWS, tile), rows / tile * tile);
}

static const unit_limits *widest_limits(const iop_attention_plan *plan) {
    return plan->may_pair ? &paired_limits : &vector_limits;
}

/* A bound on a unit's floats in rows of this stride that, unlike rows_per_unit, never falls as a size grows. */
static int64_t floats_bound(const iop_attention_plan *plan, int64_t stride) {
    const unit_limits *limits = widest_limits(plan);
    return iop_min(plan->most_rows * stride,
                   iop_max(limits->floats + limits->most_rows * 2 * ROW_PADDING, limits->rows_bound * stride));
}

/* From the types and sizes alone, since the query names the kernel. */
static void choose_engine(iop_attention_plan *plan) {
    const iop_cpu *cpu = iop_cpu_of(plan->call);
    const iop_attention_args *a = plan->a;
    const iop_word_engine *pairs = &plan->k->words.pairs;
    plan->may_pair = iop_may_pair(cpu, plan->latent ? plan->latent->q_rope.dtype : a->q.dtype) &&
                     iop_may_pair(cpu, plan->keys.tensor->dtype) && iop_may_pair(cpu, plan->values.tensor->dtype);
    const int64_t tokens = a->q.shape[0], sequences = a->q_starts.shape[0] - 1;
    if (plan->may_pair && (cpu->batch_invariant || tokens * plan->group >= pairs->least_queries * sequences ||
                           tokens - sequences >= LEAST_PREFILL_TOKENS))
        plan->engine = pairs;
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
    choose_engine(&plan);
    plan.most_rows = iop_min(widest_limits(&plan)->most_rows, all_rows);
    plan.query_stride = iop_round_up(plan.key_size, IOP_DOT_DEPTH) + ROW_PADDING;
    plan.query_floats = floats_bound(&plan, plan.query_stride);
    if (plan.may_pair) plan.query_floats += plan.most_rows * ROW_PADDING; /* for very short rows in whole steps */
    plan.out_stride = iop_round_up(plan.value_size, IOP_PANEL_COLUMNS) + ROW_PADDING;
    plan.partial_floats = floats_bound(&plan, plan.out_stride);
    plan.most_partials = call->threads > 1 && a->max_kv_len > IOP_KEY_TILE ? PARTIALS_PER_THREAD * call->threads : 0;
    plan.tree_depth = 2; /* one more for short segments */
    for (int64_t keys = IOP_SEGMENT_KEYS; keys < a->max_kv_len; keys *= 2)
        plan.tree_depth++;

    const int64_t most_units = all_rows / LEAST_ROWS + iop_min(tokens, a->q_starts.shape[0] - 1) * plan.key_heads +
                               iop_min(all_rows, 2 * SCARCE_TASKS_PER_THREAD * call->threads);
    iop_arena shared = {call->workspace, 0};
    plan.units = iop_take(&shared, most_units, sizeof(iop_unit));
    plan.tasks = iop_take(&shared, most_units + plan.most_partials, sizeof(iop_attention_task));
    plan.split_units = iop_take(&shared, plan.most_partials, sizeof(const iop_unit *));
    plan.partials = iop_take_floats(&shared, plan.most_partials * plan.partial_floats);
    plan.shared_bytes = shared.used;
    return plan;
}

bool iop_reads_keys_in_place(const iop_attention_plan *plan, const iop_sequence *sequence) {
    return iop_cpu_of(plan->call)->batch_invariant ||
           sequence->q_len * plan->group <= iop_max(MOST_ROWS_IN_PLACE, plan->key_size / VALUES_FOR_A_ROW_IN_PLACE);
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

/* The rows with which a sequence is paired. An engine that the query has named runs, for the longest sequences if for
 * no others. */
static int64_t least_paired_rows(const iop_attention_plan *plan) {
    if (!plan->engine) return INT64_MAX;
    if (iop_cpu_of(plan->call)->batch_invariant) return 1;
    const iop_tensor *starts = &plan->a->q_starts;
    int64_t longest = 0;
    for (int64_t index = 0; index + 1 < starts->shape[0]; index++)
        longest = iop_max(longest, iop_index_at(starts, index + 1) - iop_index_at(starts, index));
    return iop_min(plan->engine->least_queries, longest * plan->group);
}

static int64_t block_rows(const iop_attention_plan *plan, int64_t rows, bool paired, int64_t parts) {
    const int64_t blocks = iop_ceil_div(rows, rows_per_unit(plan, paired));
    const int64_t usual = iop_round_up(iop_ceil_div(rows, blocks), tile_rows(plan, paired));
    /* With fewer rows, an engine would spend nearly all its time on packing the keys. */
    const int64_t least = iop_max(LEAST_SHARED_ROWS, paired ? plan->engine->expansion_rows / 4 : 0);
    return parts ? iop_min(usual, iop_max(least, iop_ceil_div(rows, parts))) : usual;
}

/* A few short decodes get short segments, so that threads share them by keys: see heads_per_unit. */
static int64_t segment_keys(const iop_attention_plan *plan, const iop_sequence *sequence, bool paired) {
    const int64_t rows = sequence->q_len * plan->group, sequences = plan->a->q_starts.shape[0] - 1;
    if (iop_cpu_of(plan->call)->batch_invariant) return IOP_SEGMENT_KEYS;
    if (rows >= LONG_SEGMENT_ROWS) return WORTHWHILE_KEYS;
    if (paired || rows > IOP_MOST_STREAMING_ROWS || sequences > FEW_SEQUENCES || sequence->kv_len > WORTHWHILE_KEYS)
        return IOP_SEGMENT_KEYS;
    return sequence->kv_len > IOP_SEGMENT_KEYS / 2 ? IOP_SEGMENT_KEYS / 2 : IOP_KEY_TILE;
}

/* One unit for each block of rows, still with all heads. Later tokens see more keys, so theirs come first.
 * With `parts` above 0, each sequence has that many equal blocks, unless that makes them too tall or too short. */
static int64_t cut_rows(const iop_attention_plan *plan, int64_t parts) {
    const int64_t least_paired = least_paired_rows(plan);
    iop_unit *unit = plan->units;
    for (int64_t index = 0; index + 1 < plan->a->q_starts.shape[0]; index++) {
        const iop_sequence sequence = iop_sequence_at(plan->a, index);
        const int64_t rows = sequence.q_len * plan->group;
        if (rows == 0) continue;
        const bool paired = rows >= least_paired;
        const int64_t each = block_rows(plan, rows, paired, parts);
        for (int64_t first = (rows - 1) / each * each; first >= 0; first -= each, unit++) {
            *unit = (iop_unit){.sequence = sequence,
                               .first_row = first,
                               .rows = iop_min(each, rows - first),
                               .heads = plan->key_heads,
                               .paired = paired,
                               .segment_keys = segment_keys(plan, &sequence, paired)};
            find_keys(plan, unit);
        }
    }
    return unit - plan->units;
}

/* The units, if they were cut into single heads and segments. */
typedef struct finest_cut {
    int64_t tasks;
    double longest; /* the work of the thread with the most, if all were as long as the longest */
} finest_cut;

static finest_cut finest_cut_of(const iop_attention_plan *plan, int64_t count) {
    finest_cut cut = {0};
    for (const iop_unit *unit = plan->units; unit < plan->units + count; unit++) {
        const int64_t keys = iop_min(unit->segment_keys, unit->end_key - unit->first_key);
        cut.tasks += unit->heads * count_pieces(unit, unit->segment_keys);
        cut.longest = fmax(cut.longest, (double)((unit->rows + LOAD_COST) * keys));
    }
    cut.longest *= (double)iop_ceil_div(cut.tasks, plan->threads);
    return cut;
}

/* Where heads and segments are too few for the threads, shorter blocks of rows make up for them, though each reads the
 * keys again. Doubling `parts` at most doubles the tasks, which bounds the units. */
static int64_t cut_rows_for_threads(const iop_attention_plan *plan, int64_t count) {
    const int64_t enough = SCARCE_TASKS_PER_THREAD * plan->threads;
    finest_cut cut = finest_cut_of(plan, count);
    if (plan->threads == 1 || cut.tasks >= enough) return count;
    double shortest = cut.longest;
    int64_t best = 0;
    for (int64_t parts = 2; parts <= enough && count * plan->key_heads < enough; parts *= 2) {
        count = cut_rows(plan, parts);
        cut = finest_cut_of(plan, count);
        if (cut.longest >= shortest) continue;
        shortest = cut.longest;
        best = parts;
    }
    return cut_rows(plan, best);
}

/* Heads that lie side by side in memory are best read together, as far as there is other work for the threads: the
 * hardware prefetches the other heads too, which halves the speed of few rows. */
static int64_t heads_per_unit(const iop_attention_plan *plan, const iop_unit *unit, int64_t segments) {
    const bool side_by_side = llabs(plan->keys.head_bytes) < llabs(plan->keys.row_bytes);
    const int64_t most = side_by_side ? iop_max(1, rows_per_unit(plan, unit->paired) / unit->rows) : 1;
    const int64_t tasks_per_thread = side_by_side && unit->rows <= IOP_MOST_STREAMING_ROWS ? 1 : 2;
    const int64_t wanted_groups = plan->threads > 1 ? iop_ceil_div(tasks_per_thread * plan->threads, segments) : 1;
    const int64_t groups = iop_max(wanted_groups, iop_ceil_div(plan->key_heads, most));
    int64_t heads = iop_ceil_div(plan->key_heads, groups);
    if (plan->threads > 1 && groups * segments < SCARCE_TASKS_PER_THREAD * plan->threads) {
        while (plan->key_heads % heads) /* so few tasks must be equal */
            heads--;
    }
    return heads;
}

/* Expands the units in place, from the last. */
static int64_t cut_heads(const iop_attention_plan *plan, int64_t count) {
    int64_t segments = 0, total = 0;
    for (int64_t i = 0; i < count; i++)
        segments += count_pieces(&plan->units[i], plan->units[i].segment_keys);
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
    const int64_t least = plan->threads > FEW_THREADS ? SCARCE_TASKS_PER_THREAD : LEAST_TASKS_PER_THREAD;
    return plan->threads == 1 || share * TASKS_PER_THREAD < 1 ||
           (unit->piece_keys < WORTHWHILE_KEYS && share * 2 * (double)least <= 1);
}

static void cut_keys(iop_attention_plan *plan, int64_t count, double work) {
    int64_t partials = 0;
    for (iop_unit *unit = plan->units; unit < plan->units + count; unit++) {
        unit->piece_keys = unit->segment_keys;
        while ((unit->pieces = count_pieces(unit, unit->piece_keys)) > 1 &&
               (is_too_short(plan, unit, work) || partials + unit->pieces > plan->most_partials))
            unit->piece_keys *= 2;
        if (unit->pieces > 1) {
            unit->first_partial = partials;
            partials += unit->pieces;
            plan->most_split_rows = iop_max(plan->most_split_rows, iop_unit_rows(unit));
            plan->split_units[plan->split_unit_count++] = unit;
        }
        for (int64_t piece = 0; piece < unit->pieces; piece++)
            plan->tasks[plan->task_count++] = (iop_attention_task){unit, piece};
    }
}

void iop_plan_attention(iop_attention_plan *plan) {
    const int64_t blocks = cut_rows(plan, 0);
    double work = 0;
    for (int64_t i = 0; i < blocks; i++)
        work += work_of(plan, &plan->units[i]);
    plan->threads = iop_useful_threads(plan->call, work);
    cut_keys(plan, cut_heads(plan, cut_rows_for_threads(plan, blocks)), work);
}
