#include "neon/vectors.h"

#define TAKEN INT32_MIN /* or past the end */
#define RUN (4 * LANES)

/* Integers in the order of the floats, with NaN lowest. */
INLINE int32x4_t ranks_of(vector x) {
    const int32x4_t size = (int32x4_t)magnitude(x);
    return vbslq_s32(vceqq_f32(x, x), vbslq_s32(vcltzq_f32(x), -size, size), vdupq_n_s32(TAKEN + 1));
}

INLINE void rank_step(const float *values, int32_t *ranks, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, values + i, n);
    vst1q_s32(ranks + i, ranks_of(x.low));
    vst1q_s32(ranks + i + LANES, ranks_of(x.high));
}

INLINE int32x4_t best_of_run(const int32_t *ranks) {
    return vmaxq_s32(vmaxq_s32(vld1q_s32(ranks), vld1q_s32(ranks + LANES)),
                     vmaxq_s32(vld1q_s32(ranks + 2 * LANES), vld1q_s32(ranks + 3 * LANES)));
}

/* Four bits for each of a run's ranks, set where it is `wanted`. */
INLINE uint64_t matches_in_run(const int32_t *ranks, int32_t wanted) {
    uint16x8_t equal[4];
    UNROLL for (int i = 0; i < 4; i++) equal[i] =
        (uint16x8_t)vceqq_s32(vld1q_s32(ranks + i * LANES), vdupq_n_s32(wanted));
    const uint8x16_t bytes =
        vuzp1q_u8((uint8x16_t)vuzp1q_u16(equal[0], equal[1]), (uint8x16_t)vuzp1q_u16(equal[2], equal[3]));
    return vget_lane_u64((uint64x1_t)vshrn_n_u16((uint16x8_t)bytes, 4), 0);
}

void iop_uk_top_k_neon(int64_t n, const float *values, int64_t k, int32_t *indices, int32_t *scratch) {
    IN_TWINS(n, rank_step, values, scratch);
    for (int64_t i = n; i % RUN; i++)
        scratch[i] = TAKEN;
    for (int64_t taken = 0; taken < k; taken++) {
        int32x4_t best = vdupq_n_s32(TAKEN);
        for (int64_t i = 0; i < n; i += RUN)
            best = vmaxq_s32(best, best_of_run(scratch + i));
        const int32_t rank = vmaxvq_s32(best);
        int64_t first = 0;
        uint64_t matches;
        while (!(matches = matches_in_run(scratch + first, rank)))
            first += RUN;
        indices[taken] = (int32_t)(first + __builtin_ctzll(matches) / 4);
        scratch[indices[taken]] = TAKEN;
    }
}
