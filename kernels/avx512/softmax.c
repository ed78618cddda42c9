/* Rows go four at a time, since folding one row's lanes costs as much as folding four rows'. */
#include "avx512/vectors.h"

#define VECTORS (IOP_KEY_TILE / LANES)

INLINE vector hide_and_find_largest(float *scores, uint64_t mask) {
    const vector hidden = splat(-INFINITY);
    if (mask != UINT64_MAX) {
        /* Whole vectors are stored, since a load would wait for a masked store to reach the cache. */
        UNROLL for (int i = 0; i < VECTORS; i++) _mm512_storeu_ps(
            scores + i * LANES, _mm512_mask_loadu_ps(hidden, (__mmask16)(mask >> i * LANES), scores + i * LANES));
    }
    vector best = hidden;
    UNROLL for (int i = 0; i < VECTORS; i++) best = larger(_mm512_loadu_ps(scores + i * LANES), best);
    return best;
}

void iop_uk_mask_scores_avx512(int64_t rows, float *scores, const uint64_t *masks, float *largest) {
    for (int64_t row = 0; row < rows; row += 4) {
        vector best[4];
        UNROLL for (int64_t i = 0; i < 4; i++) best[i] =
            row + i < rows ? hide_and_find_largest(scores + (row + i) * IOP_KEY_TILE, masks[row + i]) : splat(0);
        fold_four(FOLD_LARGEST, best, rows - row, largest + row);
    }
}

INLINE vector exponentiate_row(float *scores, float shift) {
    vector powers[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; i++) {
        powers[i] = power_of_two(_mm512_loadu_ps(scores + i * LANES) - shift);
        _mm512_storeu_ps(scores + i * LANES, powers[i]);
    }
    return (powers[0] + powers[1]) + (powers[2] + powers[3]);
}

void iop_uk_exponentiate_avx512(int64_t rows, float *scores, const float *shifts, float *sums) {
    for (int64_t row = 0; row < rows; row += 4) {
        vector totals[4];
        UNROLL for (int64_t i = 0; i < 4; i++) totals[i] =
            row + i < rows ? exponentiate_row(scores + (row + i) * IOP_KEY_TILE, shifts[row + i]) : splat(0);
        fold_four(FOLD_SUM, totals, rows - row, sums + row);
    }
}
