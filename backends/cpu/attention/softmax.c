#include "cpu/attention/softmax.h"

/* Weights up to 2^SLACK lose nothing in f32, so a row is rescaled only when a score is that far above its shift. */
#define SLACK 6

/* The kernels see each tile of a row as a row of its own. */
#define MOST_PARTS (IOP_MOST_BAND_ROWS * IOP_MOST_RUN_TILES)

static float *scores_of(const iop_band *band, int64_t row, int64_t tile) {
    return band->scores + (row * band->tiles + tile) * IOP_KEY_TILE;
}

static void apply_row_scales(const iop_step *step, const iop_tensor *scale, const iop_tile *tiles,
                             const iop_band *band) {
    for (int64_t t = 0; t < band->tiles; t++) {
        float scales[IOP_KEY_TILE];
        iop_read_row_scales(scale, &tiles[t], step->unit->first_head + band->head, scales);
        for (int64_t row = 0; row < band->rows; row++) {
            float *scores = scores_of(band, row, t);
            for (int column = 0; column < IOP_KEY_TILE; column++)
                scores[column] *= scales[column];
        }
    }
}

/* An engine reads every weight, and a hidden value's scale may be NaN. */
static void clear_hidden_weights(const iop_band *band, const uint64_t *masks) {
    for (int64_t part = 0; part < band->rows * band->tiles; part++) {
        for (uint64_t hidden = ~masks[part]; hidden; hidden &= hidden - 1)
            band->scores[part * IOP_KEY_TILE + __builtin_ctzll(hidden)] = 0;
    }
}

static void find_distances(const iop_step *step, const iop_tile *tile, const iop_view *view, uint64_t mask,
                           float *distances) {
    for (int column = 0; column < IOP_KEY_TILE; column++) {
        int64_t position = view->position;
        if (mask >> column & 1) {
            position = iop_key_position(step->plan->a, tile->first_key + column);
            if (view->mask) position = iop_tree_position(&step->unit->sequence, view->mask, position);
        }
        distances[column] = fabsf((float)(view->position - position));
    }
}

static void apply_alibi(const iop_step *step, const iop_tile *tiles, int64_t t, const iop_band *band) {
    const iop_attention_plan *plan = step->plan;
    const int64_t first_token = iop_place_of_row(plan, step->unit, 0).token;
    float distances[IOP_KEY_TILE];
    for (int64_t row = 0, token = -1; row < band->rows; row++) {
        const iop_row_place place = iop_place_of_row(plan, step->unit, iop_band_start(step->unit, band) + row);
        if (place.token != token) {
            token = place.token;
            find_distances(step, &tiles[t], &step->views[token - first_token], tiles[t].masks[band->row + row],
                           distances);
        }
        const float slope = iop_float_at(&plan->a->alibi_slopes, place.head) * (float)M_LOG2E;
        plan->k->blend(IOP_KEY_TILE, -slope, distances, 1, scores_of(band, row, t));
    }
}

/* In the order of the scores. */
static inline const uint64_t *masks_of(const iop_tile *tiles, int64_t count, const iop_band *band, uint64_t *buffer) {
    if (count == 1) return tiles->masks + band->row;
    for (int64_t t = 0; t < count; t++) {
        for (int64_t row = 0; row < band->rows; row++)
            buffer[row * count + t] = tiles[t].masks[band->row + row];
    }
    return buffer;
}

/* Returns the shift for a row's new scores. */
static inline float make_room(const iop_attention_plan *plan, float *partial, int64_t row, float largest) {
    iop_row_softmax *softmax = iop_softmax_of(plan, partial, row);
    if (softmax->shift == -INFINITY) {
        softmax->shift = largest;
    } else if (largest > softmax->shift + SLACK) {
        const float correction = exp2f(softmax->shift - largest);
        plan->k->scale(iop_round_up(plan->value_size, IOP_PANEL_COLUMNS), correction, partial + row * plan->out_stride);
        *softmax = (iop_row_softmax){largest, softmax->total * correction};
    }
    return softmax->shift == -INFINITY ? 0 : softmax->shift;
}

static inline __attribute__((always_inline)) void weigh(const iop_step *step, const iop_band *band, int64_t tiles,
                                                        const uint64_t *masks) {
    const iop_attention_plan *plan = step->plan;
    float *partial = step->partial + iop_band_start(step->unit, band) * plan->out_stride;
    float shifts[MOST_PARTS], sums[MOST_PARTS];
    plan->k->mask_scores(band->rows * tiles, band->scores, masks, shifts);
    for (int64_t row = 0; row < band->rows; row++) {
        float *parts = shifts + row * tiles, largest = parts[0];
        for (int64_t t = 1; t < tiles; t++)
            largest = parts[t] > largest ? parts[t] : largest;
        const float shift = make_room(plan, partial, row, largest);
        for (int64_t t = 0; t < tiles; t++)
            parts[t] = shift;
    }
    plan->k->exponentiate(band->rows * tiles, band->scores, shifts, sums);
    for (int64_t row = 0; row < band->rows; row++) {
        for (int64_t t = 0; t < tiles; t++)
            iop_softmax_of(plan, partial, row)->total += sums[row * tiles + t];
    }
}

void iop_weigh_keys(const iop_step *step, const iop_tile *tiles, const iop_band *band) {
    const iop_attention_args *a = step->plan->a;
    if (iop_has_row_scales(&a->k_scale)) apply_row_scales(step, &a->k_scale, tiles, band);
    if (a->softcap != 0)
        step->plan->k->softcap(band->rows * band->tiles * IOP_KEY_TILE, (float)(a->softcap * M_LOG2E), band->scores);
    for (int64_t t = 0; iop_present(&a->alibi_slopes) && t < band->tiles; t++)
        apply_alibi(step, tiles, t, band);

    uint64_t buffer[MOST_PARTS];
    const uint64_t *masks = masks_of(tiles, band->tiles, band, buffer);
    /* The usual counts are compiled without their short loops. */
    if (band->tiles == 1)
        weigh(step, band, 1, masks);
    else if (band->tiles == IOP_MOST_RUN_TILES)
        weigh(step, band, IOP_MOST_RUN_TILES, masks);
    else
        weigh(step, band, band->tiles, masks);

    if (!iop_has_row_scales(&a->v_scale)) return;
    apply_row_scales(step, &a->v_scale, tiles, band);
    if (step->unit->paired) clear_hidden_weights(band, masks);
}
