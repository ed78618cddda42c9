/* Attention's weights. While the tiles multiply one tile of keys, the vector units exponentiate the scores of the one
 * before, so scores never leave the first-level cache. A row's largest score is not looked for: its weights are made
 * with the shift that it has, and made again in the rare case that they come out too large. */
#define ROUND_TO_BF16_IN_HARDWARE
#include "amx/blocks.h"
#include "avx512/vectors.h"

#define VECTORS (IOP_KEY_TILE / LANES)
#define MOST_WEIGHT 256.0f /* of a lane's sum over a tile */

/* Beyond this, a fused multiply and subtraction is too far from what the shift's own rounding gave. */
#define MODERATE_SHIFT 1024.0f

typedef struct row_softmax {
    float shift;
    float total;
} row_softmax;

/* The rows of a tile of scores that have yet to be weighed. */
typedef struct unweighed {
    const float *scores;
    const uint64_t *masks;
    int64_t column;
    int64_t row;
} unweighed;

struct chores {
    unweighed previous;
    const iop_word_product *p;
    const iop_weighing *w;
    iop_prefetcher prefetchers[2];
    int64_t rows_a_step;
    uint32_t moderate; /* a bit for each row with such a shift */
    float *shifts;
    vector *totals;
};

static row_softmax *softmax_of(const iop_weighing *w, int64_t row) {
    return (row_softmax *)(w->results + (row + 1) * w->result_stride) - 1;
}

static bool is_moderate(float shift) {
    return fabsf(shift) < MODERATE_SHIFT;
}

/* As power_of_two, within 9e-5, and 0 in the lanes that are not `seen`. */
INLINE vector rough_power_of_two(__mmask16 seen, vector x) {
    static const float fit[] = {1, 6.951169744e-01f, 2.276441532e-01f, 7.706781298e-02f};
    const vector fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(_mm512_mask_cmp_ps_mask(seen, x, splat(-126), _CMP_NLT_UQ),
                                  polynomial(fraction, fit, IOP_COUNT(fit)), x);
}

/* Returns the sums of the lanes. */
INLINE vector store_weights(const vector exponents[VECTORS], uint64_t mask, uint16_t *to) {
    vector powers[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; i++) powers[i] =
        rough_power_of_two((__mmask16)(mask >> i * LANES), exponents[i]);
    UNROLL for (int i = 0; i < VECTORS; i += 2)
        _mm512_store_si512(to + i * LANES, round_to_bf16((twin){powers[i], powers[i + 1]}));
    return (powers[0] + powers[1]) + (powers[2] + powers[3]);
}

static void fade_row(const iop_weighing *w, int64_t row, vector correction, uint16_t *weights, int64_t columns) {
    float *results = w->results + row * w->result_stride;
    for (int64_t i = 0; i < w->result_columns; i += LANES)
        _mm512_storeu_ps(results + i, _mm512_loadu_ps(results + i) * correction);
    softmax_of(w, row)->total *= _mm512_cvtss_f32(correction);
    for (int64_t i = 0; i < columns; i += 2 * LANES) {
        const twin before = load_some(IOP_BF16, weights + i, 2 * LANES);
        store_some(IOP_BF16, weights + i, times(before, (twin){correction, correction}), 2 * LANES);
    }
}

INLINE vector weigh_with_new_shift(chores *todo, uint64_t mask, uint16_t *weights) {
    const unweighed *u = &todo->previous;
    vector scores[VECTORS], best = splat(-INFINITY);
    UNROLL for (int i = 0; i < VECTORS; i++) {
        scores[i] = _mm512_load_ps(u->scores + i * LANES) * todo->w->factor;
        best = _mm512_mask_max_ps(best, (__mmask16)(mask >> i * LANES), scores[i], best);
    }
    const float largest = largest_lane(best);
    float shift = todo->shifts[u->row];
    if (largest > shift) {
        if (shift != -INFINITY) {
            const vector correction = power_of_two(splat(shift - largest));
            todo->totals[u->row] *= correction;
            fade_row(todo->w, u->row, correction, weights, u->column);
        }
        todo->shifts[u->row] = shift = largest;
        todo->moderate = (todo->moderate & ~(UINT32_C(1) << u->row)) | (uint32_t)is_moderate(shift) << u->row;
    }
    UNROLL for (int i = 0; i < VECTORS; i++) scores[i] -= shift == -INFINITY ? 0 : shift;
    return store_weights(scores, mask, weights + u->column);
}

INLINE void weigh_row(chores *todo, uint64_t mask) {
    const unweighed *u = &todo->previous;
    uint16_t *weights = (uint16_t *)todo->p->c + u->row * todo->p->c_stride;
    if (__builtin_expect(todo->moderate >> u->row & 1, 1)) {
        vector exponents[VECTORS];
        UNROLL for (int i = 0; i < VECTORS; i++) exponents[i] =
            _mm512_fmsub_ps(_mm512_load_ps(u->scores + i * LANES), splat(todo->w->factor), splat(todo->shifts[u->row]));
        const vector sums = store_weights(exponents, mask, weights + u->column);
        if (__builtin_expect(!_mm512_cmp_ps_mask(sums, splat(MOST_WEIGHT), _CMP_NLE_UQ), 1)) {
            todo->totals[u->row] += sums;
            return;
        }
    }
    const vector sums = weigh_with_new_shift(todo, mask, weights);
    todo->totals[u->row] += sums;
}

INLINE void weigh_rows(chores *todo, int64_t most) {
    unweighed *u = &todo->previous;
    for (const int64_t end = iop_min(u->row + most, todo->p->rows); u->row < end; u->row++, u->scores += IOP_KEY_TILE) {
        if (u->masks)
            weigh_row(todo, u->masks[u->row]);
        else
            weigh_row(todo, UINT64_MAX);
    }
}

INLINE void do_chores(variant v, chores *todo) {
    (void)v;
    iop_prefetch_turn(&todo->prefetchers[0]);
    iop_prefetch_turn(&todo->prefetchers[1]);
    weigh_rows(todo, todo->rows_a_step);
}

INLINE void score_tile(int64_t first_column, float *scores, chores *todo) {
    const iop_word_product *p = todo->p;
    for (int64_t column = 0; column < IOP_KEY_TILE; column += BLOCK) {
        const block k = {.a = p->a,
                         .a_bytes = p->a_bytes,
                         .b = (const char *)p->b + (first_column + column) / IOP_PANEL_COLUMNS * p->panel_bytes,
                         .panel_bytes = p->panel_bytes,
                         .c = (char *)(scores + column),
                         .c_bytes = IOP_KEY_TILE * sizeof *scores,
                         .steps = p->steps};
        multiply_tiles((variant){.wide = true}, p->rows, &k, todo);
    }
    iop_tile_barrier(scores);
}

void iop_uk_weigh_pairs_amx(const iop_word_product *scores, const iop_weighing *weighing) {
    const iop_word_product p = *scores; /* copies, which no store to the weights can change */
    const iop_weighing w = *weighing;
    _Alignas(64) float buffers[2][BLOCK * IOP_KEY_TILE];
    float shifts[BLOCK];
    vector totals[BLOCK];
    const int64_t tiles = p.columns / IOP_KEY_TILE, tile_steps = IOP_KEY_TILE / BLOCK * p.steps;
    chores todo = {.previous.row = p.rows,
                   .p = &p,
                   .w = &w,
                   .prefetchers = {iop_start_prefetching(&p.upcoming[0], tiles * tile_steps),
                                   iop_start_prefetching(&p.upcoming[1], tiles * tile_steps)},
                   .rows_a_step = iop_ceil_div(p.rows, tile_steps),
                   .shifts = shifts,
                   .totals = totals};
    for (int64_t row = 0; row < p.rows; row++) {
        shifts[row] = softmax_of(&w, row)->shift;
        totals[row] = splat(0);
        todo.moderate |= (uint32_t)is_moderate(shifts[row]) << row;
    }
    iop_tile_barrier(scores);
    iop_shape_tiles(p.session, p.rows);
    for (int64_t t = 0; t < tiles; t++) {
        score_tile(t * IOP_KEY_TILE, buffers[t % 2], &todo);
        weigh_rows(&todo, BLOCK);
        todo.previous = (unweighed){buffers[t % 2], w.masks[t], t * IOP_KEY_TILE, 0};
    }
    weigh_rows(&todo, BLOCK);
    for (int64_t row = 0; row < p.rows; row++) {
        row_softmax *softmax = softmax_of(&w, row);
        *softmax = (row_softmax){shifts[row], softmax->total + sum_of_lanes(totals[row])};
    }
}
