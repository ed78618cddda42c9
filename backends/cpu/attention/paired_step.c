#include "cpu/attention/paired_step.h"

#include "cpu/attention/softmax.h"
#include "cpu/attention/staging.h"

#define LEAST_BAND_ROWS INT64_C(32)
#define RUN_KEYS (IOP_MOST_RUN_TILES * IOP_KEY_TILE)
#define TILE_PANELS (IOP_KEY_TILE / IOP_PANEL_COLUMNS) /* of keys */
#define TILE_STEPS (IOP_KEY_TILE / IOP_PAIR_DEPTH)     /* of values */
/* With one more line, since values are written across all panels at once, which must not share cache sets. */
#define VALUE_PANEL_BYTES (IOP_MOST_RUN_TILES * TILE_STEPS * IOP_STEP_BYTES + IOP_LINE_BYTES)

/* A latent key's rotary part begins a step of its own. */
static int64_t first_part_steps(const iop_attention_plan *plan) {
    return iop_ceil_div(plan->keys.size, IOP_PAIR_DEPTH);
}

static int64_t key_steps(const iop_attention_plan *plan) {
    return first_part_steps(plan) + iop_ceil_div(plan->key_size - plan->keys.size, IOP_PAIR_DEPTH);
}

/* An odd number of lines spreads the rows over the cache's sets. */
static int64_t query_bytes(const iop_attention_plan *plan) {
    return (key_steps(plan) | 1) * IOP_LINE_BYTES;
}

static int64_t value_panels(const iop_attention_plan *plan) {
    return iop_ceil_div(plan->value_size, IOP_PANEL_COLUMNS);
}

iop_paired_scratch iop_take_paired_scratch(const iop_attention_plan *plan, iop_arena *arena) {
    if (!plan->may_pair) return (iop_paired_scratch){0};
    const int64_t scores = iop_min(plan->most_rows, IOP_MOST_BAND_ROWS) * RUN_KEYS;
    iop_paired_scratch s;
    s.scores = iop_take_floats(arena, scores);
    s.weights = iop_take(arena, scores, sizeof(uint16_t));
    s.keys = iop_take(arena, IOP_MOST_RUN_TILES * TILE_PANELS * key_steps(plan), IOP_STEP_BYTES);
    s.values = iop_take(arena, value_panels(plan), VALUE_PANEL_BYTES);
    return s;
}

/* Scaling a query would round it again, so the scores are scaled instead. The exception is the factor of an 8-bit
 * latent part, which the rotary part does not share. */
void iop_load_paired_queries(const iop_step *step, void *to) {
    const iop_attention_plan *plan = step->plan;
    const iop_kernels *k = plan->k;
    const iop_tensor *q = &plan->a->q;
    for (int64_t row = 0; row < iop_unit_rows(step->unit); row++, to = (char *)to + query_bytes(plan)) {
        const iop_row_place place = iop_place_of_row(plan, step->unit, row);
        iop_prefetch_later_row(plan, step->unit, q, row);
        const float factor = plan->latent ? (float)iop_key_factor(plan, place, 1) : 1;
        if (factor == 1) {
            k->words.pair_row(q->dtype, q->shape[2], iop_query_at(q, place), to);
        } else {
            float *scaled = (float *)step->scratch.keys;
            k->widen(q->dtype, q->shape[2], iop_query_at(q, place), scaled);
            k->scale(q->shape[2], factor, scaled);
            k->words.pair_row(IOP_F32, q->shape[2], scaled, to);
        }
        if (!plan->latent) continue;
        const iop_tensor *rotary = &plan->latent->q_rope;
        k->words.pair_row(rotary->dtype, rotary->shape[2], iop_query_at(rotary, place),
                          (char *)to + first_part_steps(plan) * IOP_LINE_BYTES);
    }
}

/* One key head's part of a run. */
typedef struct packed_run {
    const iop_step *step;
    const iop_tile_run *run;
    int64_t head;
    float score_factor;
    uint32_t spoilt; /* a bit for each tile with a value that is not finite and a key that only some rows see */
    const void *next_rows[2][RUN_KEYS];
    iop_upcoming while_packing;
    iop_upcoming while_multiplying[2];
} packed_run;

/* Few rows spend most of their time on packing, so that is when they prefetch most of their keys. */
static void find_upcoming(packed_run *p, const iop_tile_run *next, int64_t head) {
    const iop_attention_plan *plan = p->step->plan;
    for (int64_t t = 0; t < next->count; t++) {
        iop_rows_of_head(&plan->keys, next->tiles[t].rows, head, p->next_rows[0] + t * IOP_KEY_TILE);
        iop_rows_of_head(&plan->values, next->tiles[t].rows + IOP_KEY_TILE, head, p->next_rows[1] + t * IOP_KEY_TILE);
    }
    const int64_t count = next->count * IOP_KEY_TILE, packing = plan->engine->expansion_rows,
                  rows = p->step->unit->rows;
    const iop_upcoming keys = {p->next_rows[0], count, iop_stored_bytes(&plan->keys)};
    p->while_packing = iop_share_of(&keys, 0, packing, packing + rows);
    p->while_multiplying[0] = iop_share_of(&keys, packing, rows, packing + rows);
    p->while_multiplying[1] = (iop_upcoming){p->next_rows[1], count, iop_stored_bytes(&plan->values)};
}

/* `source` is the plan's keys or its values. */
static void find_rows(const packed_run *p, const iop_kv_source *source, int64_t t, const void **rows) {
    const iop_tile *tile = &p->run->tiles[t];
    iop_rows_of_head(source, tile->rows + (source == &p->step->plan->keys ? 0 : IOP_KEY_TILE), p->head, rows);
    if (source->piece_size < source->size) iop_join_pieces(p->step, source, tile->seen, rows);
}

static void pack_keys(const packed_run *p, const iop_kv_source *source, int64_t t, const void *const *rows,
                      int64_t first_step, const iop_upcoming *upcoming) {
    const iop_attention_plan *plan = p->step->plan;
    for (int64_t i = 0; i < TILE_PANELS; i++) {
        const iop_upcoming share = iop_share_of(upcoming, i, 1, TILE_PANELS);
        char *to = p->step->paired.keys + ((t * TILE_PANELS + i) * key_steps(plan) + first_step) * IOP_STEP_BYTES;
        plan->k->words.pair_columns(source->tensor->dtype, source->size, rows + i * IOP_PANEL_COLUMNS, to, &share);
    }
}

static const iop_kv_source *value_source(const iop_attention_plan *plan) {
    return plan->latent ? &plan->keys : &plan->values;
}

static char *values_of_tile(const iop_step *step, int64_t t) {
    return step->paired.values + t * TILE_STEPS * IOP_STEP_BYTES;
}

/* The keys that are not `shown` get zeros. */
static void pack_values(const packed_run *p, int64_t t, const void **rows, uint64_t shown,
                        const iop_upcoming *upcoming) {
    const iop_attention_plan *plan = p->step->plan;
    for (uint64_t hidden = ~shown; hidden; hidden &= hidden - 1)
        rows[__builtin_ctzll(hidden)] = NULL;
    plan->k->words.pair_rows(value_source(plan)->tensor->dtype, IOP_KEY_TILE, plan->value_size, rows,
                             values_of_tile(p->step, t), VALUE_PANEL_BYTES, upcoming);
}

static bool is_spoilt(const packed_run *p, int64_t t) {
    const iop_tile *tile = &p->run->tiles[t];
    bool ragged = false;
    for (int64_t row = 0; !tile->whole && row < p->step->unit->rows; row++)
        ragged |= tile->masks[row] != tile->seen;
    uint16_t carries = 0; /* one more than the largest exponent carries into the sign */
    for (int64_t panel = 0; ragged && panel < value_panels(p->step->plan); panel++) {
        const uint16_t *values = (const uint16_t *)(values_of_tile(p->step, t) + panel * VALUE_PANEL_BYTES);
        for (int64_t i = 0; i < IOP_KEY_TILE * IOP_PANEL_COLUMNS; i++)
            carries |= (uint16_t)((values[i] & 0x7f80) + 0x80);
    }
    return carries >> 15;
}

static void pack_tile(packed_run *p, int64_t t) {
    const iop_attention_plan *plan = p->step->plan;
    const iop_upcoming with_keys = iop_share_of(&p->while_packing, 3 * t, 2, 3 * p->run->count);
    const iop_upcoming with_values = iop_share_of(&p->while_packing, 3 * t + 2, 1, 3 * p->run->count);
    const void *rows[IOP_KEY_TILE];
    find_rows(p, &plan->keys, t, rows);
    pack_keys(p, &plan->keys, t, rows, 0, &with_keys);
    if (!plan->latent) find_rows(p, &plan->values, t, rows);
    pack_values(p, t, rows, p->run->tiles[t].seen, &with_values);
    p->spoilt |= (uint32_t)is_spoilt(p, t) << t;
    if (!plan->latent) return;
    find_rows(p, &plan->values, t, rows);
    pack_keys(p, &plan->values, t, rows, first_part_steps(plan), &(iop_upcoming){rows, 0, 0});
}

static float *results_of(const iop_step *step, const iop_band *band) {
    return step->partial + iop_band_start(step->unit, band) * step->plan->out_stride;
}

/* Each band has two products, which share its part of the prefetching. */
static iop_word_product product_of(const packed_run *p, const iop_band *band, int64_t which) {
    iop_word_product product = {.rows = band->rows, .session = p->step->session};
    for (int i = 0; i < 2; i++)
        product.upcoming[i] = iop_share_of(&p->while_multiplying[i], 2 * band->row + which * band->rows, band->rows,
                                           2 * p->step->unit->rows);
    return product;
}

static iop_word_product score_product(const packed_run *p, const iop_band *band, int64_t first_tile) {
    const iop_attention_plan *plan = p->step->plan;
    iop_word_product scores = product_of(p, band, 0);
    scores.columns = scores.c_stride = band->tiles * IOP_KEY_TILE;
    scores.steps = key_steps(plan);
    scores.a_bytes = query_bytes(plan);
    scores.a = (const char *)p->step->queries + iop_band_start(p->step->unit, band) * scores.a_bytes;
    scores.panel_bytes = scores.steps * IOP_STEP_BYTES;
    scores.b = p->step->paired.keys + first_tile * TILE_PANELS * scores.panel_bytes;
    return scores;
}

static void weigh_in_steps(const packed_run *p, const iop_band *band, int64_t first_tile) {
    const iop_attention_plan *plan = p->step->plan;
    iop_word_product scores = score_product(p, band, first_tile);
    scores.c = band->scores;
    plan->engine->multiply(&scores);
    plan->k->scale(band->rows * scores.columns, p->score_factor, band->scores);
    iop_weigh_keys(p->step, p->run->tiles + first_tile, band);
    plan->k->words.pair_row(IOP_F32, band->rows * scores.columns, band->scores, p->step->paired.weights);
}

static bool may_weigh_at_once(const iop_attention_plan *plan) {
    const iop_attention_args *a = plan->a;
    return plan->k->words.weigh_pairs && a->softcap == 0 && !iop_present(&a->alibi_slopes) &&
           !iop_has_row_scales(&a->k_scale) && !iop_has_row_scales(&a->v_scale);
}

static void weigh_at_once(const packed_run *p, const iop_band *band, int64_t first_tile) {
    const iop_attention_plan *plan = p->step->plan;
    const iop_tile *tiles = p->run->tiles + first_tile;
    const uint64_t *masks[IOP_MOST_RUN_TILES];
    for (int64_t t = 0; t < band->tiles; t++)
        masks[t] = tiles[t].whole ? NULL : tiles[t].masks + band->row;
    iop_word_product scores = score_product(p, band, first_tile);
    scores.c = p->step->paired.weights;
    plan->k->words.weigh_pairs(&scores, &(iop_weighing){.factor = p->score_factor,
                                                        .masks = masks,
                                                        .results = results_of(p->step, band),
                                                        .result_stride = plan->out_stride,
                                                        .result_columns = value_panels(plan) * IOP_PANEL_COLUMNS});
}

/* Zero times NaN is NaN, so each row gets a copy of the spoilt tiles without the values that it does not see. */
static void add_values_by_row(const packed_run *p, const iop_band *band, iop_word_product *values) {
    values->rows = 1;
    values->upcoming[0].count = values->upcoming[1].count = 0;
    for (int64_t row = band->row; row < band->row + band->rows; row++) {
        for (uint32_t left = p->spoilt; left; left &= left - 1) {
            const int t = __builtin_ctz(left);
            const uint64_t *masks = p->run->tiles[t].masks;
            if (row > band->row && masks[row] == masks[row - 1]) continue;
            const void *rows[IOP_KEY_TILE];
            find_rows(p, value_source(p->step->plan), t, rows);
            pack_values(p, t, rows, masks[row], &(iop_upcoming){0});
        }
        p->step->plan->engine->multiply(values);
        values->a = (const char *)values->a + values->a_bytes;
        values->c = (float *)values->c + values->c_stride;
    }
}

static void add_values(const packed_run *p, const iop_band *band, int64_t first_tile) {
    const iop_attention_plan *plan = p->step->plan;
    iop_word_product values = product_of(p, band, 1);
    values.columns = value_panels(plan) * IOP_PANEL_COLUMNS;
    values.steps = band->tiles * TILE_STEPS;
    values.a = p->step->paired.weights;
    values.a_bytes = values.steps * IOP_LINE_BYTES;
    values.b = values_of_tile(p->step, first_tile);
    values.panel_bytes = VALUE_PANEL_BYTES;
    values.c = results_of(p->step, band);
    values.c_stride = plan->out_stride;
    values.accumulate = true;
    if (p->spoilt)
        add_values_by_row(p, band, &values);
    else
        plan->engine->multiply(&values);
}

static bool sees(const iop_band *band, const iop_tile *tile) {
    for (int64_t row = band->row; row < band->row + band->rows; row++) {
        if (tile->masks[row]) return true;
    }
    return false;
}

/* Tiles that a row does not see add exact zeros, so leaving them out changes no bit. */
static void attend_band(const packed_run *p, iop_band *band) {
    int64_t first = 0, end = p->run->count;
    while (first < end && !sees(band, &p->run->tiles[first]))
        first++;
    while (first < end && !sees(band, &p->run->tiles[end - 1]))
        end--;
    if (first == end) return;
    band->tiles = end - first;
    if (may_weigh_at_once(p->step->plan))
        weigh_at_once(p, band, first);
    else
        weigh_in_steps(p, band, first);
    add_values(p, band, first);
}

void iop_attend_to_pairs(const iop_step *step, const iop_tile_run *run, const iop_tile_run *next) {
    const iop_attention_plan *plan = step->plan;
    const iop_unit *unit = step->unit;
    const int64_t most_rows = iop_round_up(LEAST_BAND_ROWS, plan->engine->tile_rows);
    const double scale = plan->a->scale * M_LOG2E;
    packed_run p; /* large, and so not zeroed */
    p.step = step;
    p.run = run;
    for (p.head = 0; p.head < unit->heads; p.head++) {
        const iop_row_place place = iop_place_of_row(plan, unit, p.head * unit->rows);
        p.score_factor = (float)(plan->latent ? scale : iop_key_factor(plan, place, scale));
        p.spoilt = 0;
        const bool last = p.head + 1 == unit->heads;
        find_upcoming(&p, last ? next : run, last ? 0 : p.head + 1);
        for (int64_t t = 0; t < run->count; t++)
            pack_tile(&p, t);
        for (int64_t row = 0; row < unit->rows; row += most_rows)
            attend_band(&p, &(iop_band){p.head, 1, row, iop_min(most_rows, unit->rows - row), 0, step->paired.scores});
    }
}
