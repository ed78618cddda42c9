#include "avx2/vectors.h"

#define VECTORS (IOP_KEY_TILE / LANES)
#define CHAINS 4

static void hide_scores(float *scores, uint64_t mask) {
    const __m256i bit_to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
    for (int i = 0; i < VECTORS; i++, mask >>= LANES, scores += LANES) {
        const __m256 shown = _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32((uint8_t)mask), bit_to_sign));
        _mm256_storeu_ps(scores, _mm256_blendv_ps(_mm256_set1_ps(-INFINITY), _mm256_loadu_ps(scores), shown));
    }
}

void iop_uk_mask_scores_avx2(int64_t rows, float *scores, const uint64_t *masks, float *largest) {
    for (int64_t row = 0; row < rows; row++, scores += IOP_KEY_TILE) {
        if (masks[row] != UINT64_MAX) hide_scores(scores, masks[row]);
        __m256 best = _mm256_set1_ps(-INFINITY);
        UNROLL for (int i = 0; i < VECTORS; i++) best = _mm256_max_ps(_mm256_loadu_ps(scores + i * LANES), best);
        largest[row] = largest_lane(best);
    }
}

void iop_uk_exponentiate_avx2(int64_t rows, float *scores, const float *shifts, float *sums) {
    for (int64_t row = 0; row < rows; row++) {
        const __m256 shift = _mm256_set1_ps(shifts[row]);
        __m256 sum = _mm256_setzero_ps();
        UNROLL for (int done = 0; done < VECTORS; done += CHAINS, scores += CHAINS * LANES) {
            __m256 x[CHAINS];
            UNROLL for (int i = 0; i < CHAINS; i++) x[i] = _mm256_loadu_ps(scores + i * LANES) - shift;
            powers_of_two(CHAINS, x);
            UNROLL for (int i = 0; i < CHAINS; i++) _mm256_storeu_ps(scores + i * LANES, x[i]);
            sum += (x[0] + x[1]) + (x[2] + x[3]);
        }
        sums[row] = sum_of_lanes(sum);
    }
}
