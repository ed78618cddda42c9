#include "avx2/vectors.h"

/* Integers in the order of the floats, with NaN lowest. INT32_MIN is what has been taken, or lies past `n`. */
INLINE __m256i ranks_of(const float *values, int64_t n, __m256i lanes) {
    const __m256i present = _mm256_cmpgt_epi32(_mm256_set1_epi32((int32_t)iop_min(n, LANES)), lanes);
    const __m256 x = _mm256_maskload_ps(values, present);
    const __m256i ordered = _mm256_sign_epi32(_mm256_castps_si256(magnitude(x)), _mm256_castps_si256(x));
    const __m256i ranks = _mm256_blendv_epi8(ordered, _mm256_set1_epi32(INT32_MIN + 1),
                                             _mm256_castps_si256(_mm256_cmp_ps(x, x, _CMP_UNORD_Q)));
    return _mm256_blendv_epi8(_mm256_set1_epi32(INT32_MIN), ranks, present);
}

INLINE __m256i largest_in_all_lanes(__m256i x) {
    x = _mm256_max_epi32(x, _mm256_permute2x128_si256(x, x, 1));
    x = _mm256_max_epi32(x, _mm256_shuffle_epi32(x, 0x4e));
    return _mm256_max_epi32(x, _mm256_shuffle_epi32(x, 0xb1));
}

/* Indices are kept negated, so that the largest among the best is the lowest index. */
void iop_uk_top_k_avx2(int64_t n, const float *values, int64_t k, int32_t *indices, int32_t *scratch) {
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), lowest = _mm256_set1_epi32(INT32_MIN);
    for (int64_t i = 0; i < n; i += LANES)
        _mm256_storeu_si256((void *)(scratch + i), ranks_of(values + i, n - i, lanes));
    for (int64_t taken = 0; taken < k; taken++) {
        __m256i best = lowest, best_index = lowest, index = _mm256_sub_epi32(_mm256_setzero_si256(), lanes);
        for (int64_t i = 0; i < n; i += LANES) {
            const __m256i ranks = load_256(scratch + i);
            best_index = _mm256_blendv_epi8(best_index, index, _mm256_cmpgt_epi32(ranks, best));
            best = _mm256_max_epi32(best, ranks);
            index = _mm256_sub_epi32(index, _mm256_set1_epi32(LANES));
        }
        const __m256i winners =
            _mm256_blendv_epi8(lowest, best_index, _mm256_cmpeq_epi32(best, largest_in_all_lanes(best)));
        const int32_t winner = indices[taken] = -_mm256_cvtsi256_si32(largest_in_all_lanes(winners));
        /* A whole vector is stored, since the next round could not load one soon after a narrower store. */
        int32_t *ranks = scratch + (winner & -LANES);
        const __m256i lane = _mm256_cmpeq_epi32(lanes, _mm256_set1_epi32(winner & (LANES - 1)));
        _mm256_storeu_si256((void *)ranks, _mm256_blendv_epi8(load_256(ranks), lowest, lane));
    }
}
