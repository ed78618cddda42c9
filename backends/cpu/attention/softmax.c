#include "cpu/attention/softmax.h"

/* Weights up to 2^SLACK lose nothing in f32, so a row is rescaled only when a score is that far above its shift. */
#define SLACK 6

static void apply_row_scales(const iop_step *step, const iop_tensor *scale, const iop_tile *tile,
                             const iop_band *band) {
    if (!iop_has_row_scales(scale)) return;
    float scales[IOP_KEY_TILE];
    iop_read_row_scales(scale, tile, step->unit->first_head + band->head, scales);
    for (int64_t row = 0; row < band->rows; row++) {
        for (int column = 0; column < IOP_KEY_TILE; column++)
            band->scores[row * IOP_KEY_TILE + column] *= scales[column];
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

static void apply_alibi(const iop_step *step, const iop_tile *tile, const iop_band *band) {
    const iop_attention_plan *plan = step->plan;
    const int64_t first_token = iop_place_of_row(plan, step->unit, 0).token;
    float distances[IOP_KEY_TILE];
    for (int64_t row = 0, token = -1; row < band->rows; row++) {
        const iop_row_place place = iop_place_of_row(plan, step->unit, iop_band_start(step->unit, band) + row);
        if (place.token != token) {
            token = place.token;
            find_distances(step, tile, &step->views[token - first_token], tile->masks[band->row + row], distances);
        }
        const float slope = iop_float_at(&plan->a->alibi_slopes, place.head) * (float)M_LOG2E;
        plan->k->blend(IOP_KEY_TILE, -slope, distances, 1, band->scores + row * IOP_KEY_TILE);
    }
}

void iop_weigh_keys(const iop_step *step, const iop_tile *tile, const iop_band *band) {
    const iop_attention_plan *plan = step->plan;
    const iop_attention_args *a = plan->a;
    apply_row_scales(step, &a->k_scale, tile, band);
    if (a->softcap != 0) plan->k->softcap(band->rows * IOP_KEY_TILE, (float)(a->softcap * M_LOG2E), band->scores);
    if (iop_present(&a->alibi_slopes)) apply_alibi(step, tile, band);

    float *partial = step->partial + iop_band_start(step->unit, band) * plan->out_stride;
    float shifts[IOP_MOST_BAND_ROWS], sums[IOP_MOST_BAND_ROWS];
    plan->k->mask_scores(band->rows, band->scores, tile->masks + band->row, shifts);
    for (int64_t row = 0; row < band->rows; row++) {
        iop_row_softmax *softmax = iop_softmax_of(plan, partial, row);
        if (softmax->shift == -INFINITY) {
            softmax->shift = shifts[row];
        } else if (shifts[row] > softmax->shift + SLACK) {
            const float correction = exp2f(softmax->shift - shifts[row]);
            plan->k->scale(iop_round_up(plan->value_size, IOP_PANEL_COLUMNS), correction,
                           partial + row * plan->out_stride);
            *softmax = (iop_row_softmax){shifts[row], softmax->total * correction};
        }
        shifts[row] = softmax->shift == -INFINITY ? 0 : softmax->shift;
    }
    plan->k->exponentiate(band->rows, band->scores, shifts, sums);
    for (int64_t row = 0; row < band->rows; row++)
        iop_softmax_of(plan, partial, row)->total += sums[row];
    apply_row_scales(step, &a->v_scale, tile, band);
}
