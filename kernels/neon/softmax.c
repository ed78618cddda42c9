#include "neon/vectors.h"

static void hide_scores(float *scores, uint64_t mask) {
    const uint32x4_t bits = {1, 2, 4, 8};
    UNROLL for (int i = 0; i < IOP_KEY_TILE; i += LANES) {
        const uint32x4_t shown = vtstq_u32(vdupq_n_u32((uint32_t)(mask >> i / 32 * 32)), bits << i % 32);
        vst1q_f32(scores + i, vbslq_f32(shown, vld1q_f32(scores + i), splat(-INFINITY)));
    }
}

void iop_uk_mask_scores_neon(int64_t rows, float *scores, const uint64_t *masks, float *largest) {
    for (int64_t row = 0; row < rows; row++, scores += IOP_KEY_TILE) {
        if (masks[row] != UINT64_MAX) hide_scores(scores, masks[row]);
        float_line best = line_of(-INFINITY);
        UNROLL for (int i = 0; i < IOP_KEY_TILE / LANES; i++) best.at[i % LINE_VECTORS] =
            vmaxnmq_f32(best.at[i % LINE_VECTORS], vld1q_f32(scores + i * LANES));
        largest[row] = largest_lane(vmaxq_f32(vmaxq_f32(best.at[0], best.at[1]), vmaxq_f32(best.at[2], best.at[3])));
    }
}

void iop_uk_exponentiate_neon(int64_t rows, float *scores, const float *shifts, float *sums) {
    for (int64_t row = 0; row < rows; row++, scores += IOP_KEY_TILE) {
        const float shift = shifts[row];
        twin sum = all_lanes(0);
        UNROLL for (int i = 0; i < IOP_KEY_TILE; i += 2 * LANES) {
            const twin x = load_some(IOP_F32, scores + i, 2 * LANES);
            const twin powers = {power_of_two(x.low - shift), power_of_two(x.high - shift)};
            store_some(IOP_F32, scores + i, powers, 2 * LANES);
            sum = plus(sum, powers);
        }
        sums[row] = sum_of_lanes(sum.low + sum.high);
    }
}
