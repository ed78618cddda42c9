#include "cpu/attention/tile_step.h"

#include "cpu/attention/softmax.h"
#include "cpu/attention/staging.h"

#define MOST_RESIDENT_ROWS 6
#define BAND_ROWS INT64_C(48)         /* whose scores stay in the first-level cache */
#define RAGGED_ROWS INT64_C(6)        /* that are masked together at an edge */
#define STREAMING_BYTES INT64_C(8192) /* read in one pass over the results, and prefetched meanwhile */
#define CONFLICTING_BYTES 512         /* rows a multiple of this apart share too few cache sets */
#define DEALT_BYTES INT64_C(65536)    /* that may wait in the second-level cache */

/* The keys of a pass over the queries or the results, which with more rows outgrow the first-level cache. */
static int64_t least_pass(int64_t rows) {
    return rows <= MOST_RESIDENT_ROWS ? IOP_STREAMS : 2 * IOP_STREAMS;
}

/* Whether a latent cache already is what staging would make of it: joined rows of whole sixteens, in even runs. */
static bool is_as_staged(const iop_attention_plan *plan) {
    const iop_tensor *latent = plan->keys.tensor, *rotary = plan->values.tensor;
    return latent->dtype == rotary->dtype && plan->keys.piece_size == plan->keys.size &&
           plan->values.piece_size == plan->values.size && rotary->data == iop_at(latent, plan->keys.size) &&
           latent->strides[0] == rotary->strides[0] && plan->keys.row_bytes == plan->values.row_bytes &&
           plan->keys.row_bytes % CONFLICTING_BYTES != 0 && latent->shape[1] % IOP_EVEN_ROWS == 0 &&
           (plan->keys.size | plan->values.size) % IOP_PANEL_COLUMNS == 0;
}

iop_step_method iop_step_method_for(const iop_attention_plan *plan, const iop_unit *unit) {
    if (unit->paired) return (iop_step_method){.streams = 1};
    const int32_t key_dtype = plan->keys.tensor->dtype, value_dtype = plan->values.tensor->dtype;
    const int64_t sequence_rows = unit->sequence.q_len * plan->group;
    iop_step_method m = {.keys_in_place = iop_reads_keys_in_place(plan, &unit->sequence), .streams = 1};
    if (plan->latent) {
        /* Staging joins a key's two parts, and serves the values too. */
        m.stage_keys = !is_as_staged(plan);
        m.key_dtype = m.value_dtype = key_dtype == value_dtype ? key_dtype : IOP_F32;
        return m;
    }
    const bool few_rows = sequence_rows <= IOP_MOST_STREAMING_ROWS;
    m.stage_keys = iop_element_bytes(key_dtype) == 1 && (!m.keys_in_place || plan->key_size % IOP_DOT_DEPTH != 0);
    m.streaming = few_rows && m.keys_in_place && !m.stage_keys && plan->value_size >= IOP_PANEL_COLUMNS;
    m.values_overlap = m.streaming && plan->value_size % IOP_PANEL_COLUMNS != 0;
    m.woven = m.streaming && unit->rows <= plan->k->most_woven_rows;
    if (m.streaming && !iop_cpu_of(plan->call)->batch_invariant && !iop_present(&plan->a->alibi_slopes))
        m.streams = least_pass(sequence_rows);
    m.key_dtype = m.stage_keys ? IOP_F32 : key_dtype;
    m.value_dtype = !m.streaming && iop_element_bytes(value_dtype) == 1 ? IOP_F32 : value_dtype;
    return m;
}

iop_step_scratch iop_take_step_scratch(const iop_attention_plan *plan, iop_arena *arena) {
    iop_step_scratch s;
    s.scores = iop_take_floats(arena, plan->most_rows * IOP_KEY_TILE);
    s.panels = iop_take_floats(arena, IOP_KEY_TILE * iop_round_up(plan->key_size, IOP_PAIR_DEPTH));
    s.values = iop_take(arena, IOP_KEY_TILE * iop_staged_stride(plan->value_size), sizeof(float));
    s.keys = iop_take(arena, IOP_KEY_TILE * iop_staged_stride(plan->key_size), sizeof(float));
    return s;
}

static iop_product score_product(const iop_step *step, const iop_band *band, uint64_t seen) {
    const iop_attention_plan *plan = step->plan;
    const int64_t columns = IOP_KEY_TILE - __builtin_clzll(seen);
    return (iop_product){.heads = band->heads,
                         .rows = band->rows,
                         .columns = iop_round_up(columns, step->method.keys_in_place ? 4 : IOP_PANEL_COLUMNS),
                         .depth = plan->key_size,
                         .a = step->queries + iop_band_start(step->unit, band) * iop_query_stride(step),
                         .a_stride = iop_query_stride(step),
                         .c = band->scores,
                         .c_stride = IOP_KEY_TILE,
                         .b_dtype = step->method.key_dtype,
                         .woven = step->method.woven,
                         .b_head_bytes = plan->keys.head_bytes};
}

static iop_product value_product(const iop_step *step, const iop_band *band, const void *const *values) {
    const iop_attention_plan *plan = step->plan;
    return (iop_product){.heads = band->heads,
                         .rows = band->rows,
                         .columns = iop_round_up(plan->value_size, IOP_PANEL_COLUMNS) -
                                    (step->method.values_overlap ? IOP_PANEL_COLUMNS : 0),
                         .depth = IOP_KEY_TILE,
                         .a = band->scores,
                         .a_stride = IOP_KEY_TILE,
                         .c = step->partial + iop_band_start(step->unit, band) * plan->out_stride,
                         .c_stride = plan->out_stride,
                         .b_dtype = step->method.value_dtype,
                         .accumulate = true,
                         .b_rows = values,
                         .b_head_bytes = plan->values.head_bytes};
}

static void add_last_sixteen(const iop_step *step, iop_product last) {
    const int64_t offset = (step->plan->value_size - IOP_PANEL_COLUMNS) * iop_element_bytes(last.b_dtype);
    const void *rows[IOP_KEY_TILE];
    for (int64_t key = 0; key < last.depth; key++)
        rows[key] = (const char *)last.b_rows[key] + offset;
    last.b_rows = rows;
    last.ahead = NULL;
    last.c += last.columns;
    last.columns = IOP_PANEL_COLUMNS;
    step->plan->k->multiply_rows(&last);
}

/* Adds `rows` rows from `row`, and `keys` keys from `key`, of a product of all the tile's values. */
static void add_values(const iop_step *step, iop_product *all, int64_t row, int64_t rows, int64_t key, int64_t keys) {
    const iop_product whole = {.rows = all->rows, .a = all->a, .c = all->c, .b_rows = all->b_rows};
    all->rows = rows;
    all->depth = keys;
    all->a += row * all->a_stride + key;
    all->c += row * all->c_stride;
    all->b_rows += key;
    step->plan->k->multiply_rows(all);
    if (step->method.values_overlap) add_last_sixteen(step, *all);
    all->rows = whole.rows;
    all->a = whole.a;
    all->c = whole.c;
    all->b_rows = whole.b_rows;
}

/* A hidden value may be NaN, so it is left out rather than weighted by zero. Between two columns at which some row's
 * mask changes, each run of rows that sees the keys takes them together. */
static void add_ragged_values(const iop_step *step, iop_product *all, const uint64_t *masks, int64_t first,
                              int64_t end) {
    uint64_t edges = 0;
    for (int64_t row = first; row < end; row++)
        edges |= masks[row] ^ (masks[row] << 1);
    while (edges) {
        const int key = __builtin_ctzll(edges);
        edges &= edges - 1;
        const int keys = (edges ? __builtin_ctzll(edges) : IOP_KEY_TILE) - key;
        for (int64_t row = first, run_end; row < end; row = run_end + 1) {
            for (run_end = row; run_end < end && masks[run_end] >> key & 1;)
                run_end++;
            if (run_end > row) add_values(step, all, row, run_end - row, key, keys);
        }
    }
}

/* For one head. */
static void add_masked_values(const iop_step *step, iop_product *all, const uint64_t *masks) {
    for (int64_t row = 0; row < all->rows; row += RAGGED_ROWS)
        add_ragged_values(step, all, masks, row, iop_min(all->rows, row + RAGGED_ROWS));
}

/* Keys that must be added in their own order are one stream, so they are prefetched a group ahead, as several. */
static const void *const *deal_to_streams(const iop_tile *tile, int64_t key_bytes, const void **dealt) {
    const int64_t group = key_bytes * IOP_KEY_TILE > DEALT_BYTES ? IOP_KEY_TILE / 2 : IOP_KEY_TILE;
    const int64_t length = group / IOP_STREAMS;
    for (int64_t first = 0; first < 2 * (int64_t)IOP_KEY_TILE; first += group) {
        for (int64_t key = 0; key < length; key++) {
            for (int64_t stream = 0; stream < IOP_STREAMS; stream++)
                dealt[first + key * IOP_STREAMS + stream] = tile->rows[first + group + stream * length + key];
        }
    }
    return dealt;
}

/* Few rows wait on memory, so it is read once and in order: a few keys of every head, while the next few are fetched.
 */
static void stream_tile(const iop_step *step, const iop_tile *tile) {
    const iop_attention_plan *plan = step->plan;
    const iop_unit *unit = step->unit;
    const int64_t key_bytes = unit->heads * plan->value_size * iop_element_bytes(step->method.value_dtype);
    int64_t keys = least_pass(unit->rows);
    while (keys < IOP_KEY_TILE && 2 * keys * key_bytes <= STREAMING_BYTES)
        keys *= 2;

    iop_band band = {.heads = unit->heads, .rows = unit->rows, .tiles = 1, .scores = step->scratch.scores};
    iop_product scores = score_product(step, &band, tile->seen);
    scores.b_rows = tile->rows;
    const void *dealt[2 * IOP_KEY_TILE];
    const void *const *ahead = tile->rows + keys;
    if (step->method.streams == 1 && unit->rows <= MOST_RESIDENT_ROWS) ahead = deal_to_streams(tile, key_bytes, dealt);
    scores.ahead = ahead;
    plan->k->multiply_transposed(&scores);
    for (band.heads = 1; band.head < unit->heads; band.head++, band.scores += unit->rows * IOP_KEY_TILE)
        iop_weigh_keys(step, tile, &band);

    band = (iop_band){.heads = unit->heads, .rows = unit->rows, .tiles = 1, .scores = step->scratch.scores};
    bool same_masks = true;
    for (int64_t row = 0; row < unit->rows; row++)
        same_masks &= tile->masks[row] == tile->seen;
    const uint64_t from_first = tile->seen >> __builtin_ctzll(tile->seen);
    if (same_masks && (from_first & (from_first + 1)) == 0) {
        iop_product values = value_product(step, &band, tile->rows + IOP_KEY_TILE);
        const int64_t end = IOP_KEY_TILE - __builtin_clzll(tile->seen);
        for (int64_t key = __builtin_ctzll(tile->seen); key < end; key += keys) {
            values.ahead = ahead + IOP_KEY_TILE + key;
            add_values(step, &values, 0, unit->rows, key, iop_min(keys, end - key));
        }
        return;
    }
    for (band.heads = 1; band.head < unit->heads; band.head++, band.scores += unit->rows * IOP_KEY_TILE) {
        const void *rows[IOP_KEY_TILE];
        iop_rows_of_head(&plan->values, tile->rows + IOP_KEY_TILE, band.head, rows);
        iop_product values = value_product(step, &band, rows);
        add_masked_values(step, &values, tile->masks);
    }
}

/* The band of a head's rows from `row`. A short last one joins the one before. */
static iop_band band_at(const iop_step *step, int64_t head, int64_t row) {
    const int64_t left = step->unit->rows - row;
    iop_band band = {head, 1, row, left < BAND_ROWS + 2 * RAGGED_ROWS ? left : BAND_ROWS, 1, NULL};
    band.scores = step->scratch.scores + iop_band_start(step->unit, &band) * IOP_KEY_TILE;
    return band;
}

static void weigh_band(const iop_step *step, const iop_tile *tile, const iop_staged *keys, const iop_band *band,
                       const iop_upcoming *upcoming) {
    uint64_t seen_by_any = tile->whole ? IOP_ALL_KEYS : 0;
    for (int64_t row = 0; !tile->whole && row < band->rows; row++)
        seen_by_any |= tile->masks[band->row + row];
    if (!seen_by_any) return;
    iop_product scores = score_product(step, band, seen_by_any);
    scores.upcoming = iop_share_of(upcoming, band->row, band->rows, step->unit->rows);
    if (step->method.keys_in_place) {
        scores.b_rows = keys->rows;
        scores.ahead = keys->rows + IOP_KEYS_AHEAD;
        step->plan->k->multiply_transposed(&scores);
    } else {
        scores.panels = keys->panels;
        step->plan->k->multiply_panels(&scores);
    }
    iop_weigh_keys(step, tile, band);
}

static void add_band(const iop_step *step, const iop_tile *tile, const iop_staged *values, const iop_band *band,
                     const iop_upcoming *upcoming) {
    uint64_t seen_by_all = IOP_ALL_KEYS;
    for (int64_t row = 0; !tile->whole && row < band->rows; row++)
        seen_by_all &= tile->masks[band->row + row];
    iop_product product = value_product(step, band, values->rows);
    product.b_row_bytes = values->row_bytes;
    if (seen_by_all == IOP_ALL_KEYS) {
        if (step->plan->latent && !step->method.stage_keys) product.b_row_bytes = step->plan->keys.row_bytes;
        product.upcoming = iop_share_of(upcoming, band->row, band->rows, step->unit->rows);
        step->plan->k->multiply_rows(&product);
    } else {
        add_masked_values(step, &product, tile->masks + band->row);
    }
}

typedef void band_fn(const iop_step *step, const iop_tile *tile, const iop_staged *staged, const iop_band *band,
                     const iop_upcoming *upcoming);

static void run_bands(band_fn *run, const iop_step *step, const iop_tile *tile, const iop_staged *staged, int64_t head,
                      iop_upcoming upcoming) {
    for (int64_t row = 0; row < step->unit->rows;) {
        const iop_band band = band_at(step, head, row);
        run(step, tile, staged, &band, &upcoming);
        row += band.rows;
    }
}

/* All heads' keys are weighed while their values are fetched, and the values added while the next keys are. */
static void stage_tile(const iop_step *step, const iop_tile *tile, const iop_tile *next) {
    const iop_attention_plan *plan = step->plan;
    const int64_t heads = step->unit->heads;
    const void *runs[IOP_KEY_TILE];
    iop_staged staged;
    for (int64_t head = 0; head < heads; head++) {
        iop_stage_keys(step, tile, head, &staged);
        run_bands(weigh_band, step, tile, &staged, head,
                  iop_part_in_streams(&plan->values, tile->rows + IOP_KEY_TILE, head, heads, runs));
    }
    for (int64_t head = 0; head < heads; head++) {
        iop_stage_values(step, tile, head, &staged);
        run_bands(add_band, step, tile, &staged, head,
                  next->seen ? iop_part_in_streams(&plan->keys, next->rows, head, heads, runs)
                             : (iop_upcoming){runs, 0, 0});
    }
}

/* Both products fetch half of the next latent rows. Their short rotary parts are asked for at once. */
static void stage_latent_tile(const iop_step *step, const iop_tile *tile, const iop_tile *next) {
    const iop_upcoming upcoming = {next->rows, next->seen ? IOP_KEY_TILE : 0, iop_stored_bytes(&step->plan->keys)};
    iop_staged staged;
    iop_stage_keys(step, tile, 0, &staged);
    for (int64_t key = 0; key < upcoming.count; key++)
        __builtin_prefetch(next->rows[IOP_KEY_TILE + key]);
    run_bands(weigh_band, step, tile, &staged, 0, iop_share_of(&upcoming, 0, 1, 2));
    run_bands(add_band, step, tile, &staged, 0, iop_share_of(&upcoming, 1, 1, 2));
}

void iop_attend_to_tile(const iop_step *step, iop_tile *tile, const iop_tile *next) {
    if (step->method.streaming) {
        memcpy(tile->rows + 2 * (int64_t)IOP_KEY_TILE, next->seen ? next->rows : tile->rows + IOP_KEY_TILE,
               IOP_KEY_TILE * sizeof *tile->rows);
        stream_tile(step, tile);
    } else if (step->plan->latent) {
        stage_latent_tile(step, tile, next);
    } else {
        stage_tile(step, tile, next);
    }
}
