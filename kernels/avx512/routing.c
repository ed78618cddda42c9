#include "avx512/vectors.h"

/* Integers in the order of the floats, with NaN lowest. INT32_MIN is what has been taken, or lies past `n`. */
INLINE __m512i ranks_of(const float *values, int64_t n) {
    const vector x = load_16(IOP_F32, values, n);
    const __m512i size = _mm512_castps_si512(magnitude(x));
    __m512i ranks =
        _mm512_mask_sub_epi32(size, _mm512_movepi32_mask(_mm512_castps_si512(x)), _mm512_setzero_si512(), size);
    ranks = _mm512_mask_mov_epi32(ranks, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), _mm512_set1_epi32(INT32_MIN + 1));
    return _mm512_mask_mov_epi32(_mm512_set1_epi32(INT32_MIN), (__mmask16)first_bits(n), ranks);
}

/* Each round finds the best rank, and then its first place among 64 at a time, which needs no chain of indices. */
void iop_uk_top_k_avx512(int64_t n, const float *values, int64_t k, int32_t *indices, int32_t *scratch) {
    const int64_t padded = iop_round_up(n, IOP_KEY_TILE);
    const __m512i lowest = _mm512_set1_epi32(INT32_MIN);
    for (int64_t i = 0; i < padded; i += LANES)
        _mm512_storeu_si512(scratch + i, i < n ? ranks_of(values + i, n - i) : lowest);
    for (int64_t taken = 0; taken < k; taken++) {
        __m512i best = lowest;
        for (int64_t i = 0; i < n; i += LANES)
            best = _mm512_max_epi32(best, _mm512_loadu_si512(scratch + i));
        best = _mm512_set1_epi32(_mm512_reduce_max_epi32(best));
        int64_t winner = 0;
        for (int64_t first = padded - IOP_KEY_TILE; first >= 0; first -= IOP_KEY_TILE) {
            uint64_t equal = 0;
            UNROLL for (int64_t i = 0; i < IOP_KEY_TILE; i += LANES) equal |=
                (uint64_t)_mm512_cmpeq_epi32_mask(best, _mm512_loadu_si512(scratch + first + i)) << i;
            const int64_t place = first + __builtin_ctzll(equal | UINT64_C(1) << 63);
            winner = equal ? place : winner;
        }
        indices[taken] = (int32_t)winner;
        /* A whole vector is stored, since the next round could not load one soon after a narrower store. */
        int32_t *ranks = scratch + (winner & -LANES);
        _mm512_storeu_si512(
            ranks, _mm512_mask_mov_epi32(_mm512_loadu_si512(ranks), (__mmask16)(1U << winner % LANES), lowest));
    }
}
