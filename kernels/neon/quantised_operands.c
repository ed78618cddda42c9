/* Makes the 8-bit operands: rounds activations, and regroups an int8 panel into quads. */
#include "neon/codes.h"

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE void find_largest(int32_t dtype, const void *x, uint32x4_t *largest, int64_t i, int64_t n) {
    const twin values = load_some(dtype, element(dtype, x, i), n);
    *largest = vmaxq_u32(*largest, vmaxq_u32((uint32x4_t)magnitude(values.low), (uint32x4_t)magnitude(values.high)));
}

INLINE iop_rounding rounding_of(int32_t dtype, int64_t n, const void *x) {
    uint32x4_t largest = vdupq_n_u32(0);
    IN_TWINS(n, find_largest, dtype, x, &largest);
    return iop_rounding_for(iop_f32_from_bits(vmaxvq_u32(largest)));
}

/* If the scale is NaN, the factors are 0 and so are the codes. */
INLINE int16x8_t round_twin(twin x, iop_rounding rounding) {
    x = times(times(x, all_lanes(rounding.boost)), all_lanes(rounding.inverse));
    return vuzp1q_s16((int16x8_t)vcvtnq_s32_f32(x.low), (int16x8_t)vcvtnq_s32_f32(x.high));
}

INLINE int16x8_t round_eight(const float *x, iop_rounding rounding) {
    return round_twin(load_some(IOP_F32, x, 2 * LANES), rounding);
}

void iop_uk_round_wide_neon(int64_t steps, const float *x, iop_wide_step *to) {
    const iop_rounding rounding = rounding_of(IOP_F32, steps * IOP_STEP_DEPTH, x);
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        UNROLL for (int i = 0; i < IOP_STEP_DEPTH; i += 2 * LANES)
            vst1q_s16(to->codes + i, round_eight(x + i, rounding));
        to->scale = rounding.scale;
    }
}

void iop_uk_round_narrow_neon(int32_t format, int64_t steps, const float *x, iop_narrow_step *to) {
    const uint8x16_t even_first = {0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15};
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        const iop_rounding rounding = rounding_of(IOP_F32, IOP_STEP_DEPTH, x);
        int16x8_t pair_sums = vdupq_n_s16(0);
        UNROLL for (int i = 0; i < IOP_STEP_DEPTH; i += VECTOR_BYTES) {
            const int8x16_t codes =
                vuzp1q_s8((int8x16_t)round_eight(x + i, rounding), (int8x16_t)round_eight(x + i + 2 * LANES, rounding));
            const int8x16_t ordered = vqtbl1q_s8(codes, even_first);
            vst1q_s8(to->codes + i, ordered);
            pair_sums = vpadalq_s8(pair_sums, ordered);
        }
        const int first = vaddv_s16(vmovn_s32((int32x4_t)pair_sums)), all = vaddvq_s16(pair_sums);
        to->scale = rounding.scale;
        to->sum = (float)all;
        to->offsets[0] = (int16_t)(-iop_nibble_offset(format) * first);
        to->offsets[1] = (int16_t)(-iop_nibble_offset(format) * (all - first));
    }
}

INLINE void round_step(int32_t dtype, const void *from, iop_rounding rounding, int8_t *to, int64_t i, int64_t n) {
    vst1_s8(to + i, vmovn_s16(round_twin(load_some(dtype, element(dtype, from, i), n), rounding)));
}

INLINE float quad_row(int32_t dtype, int64_t n, const void *from, int8_t *to) {
    const iop_rounding rounding = rounding_of(dtype, n, from);
    memset(to + (n - 1) / IOP_QUAD_DEPTH * IOP_QUAD_DEPTH, 0, IOP_QUAD_DEPTH);
    IN_TWINS(n, round_step, dtype, from, rounding, to);
    return rounding.scale;
}

float iop_uk_quad_row_neon(int32_t dtype, int64_t n, const void *from, void *to) {
    return WITH_FLOAT_TYPE(dtype, quad_row, n, from, to);
}

void iop_uk_quad_codes_neon(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming) {
    const iop_code_panel b = *codes;
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, steps);
    uint8_t *to = panel;
    for (int64_t step = 0; step < steps; step++) {
        iop_prefetch_turn(&prefetcher);
        for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++, to += 2 * IOP_LINE_BYTES) {
            uint8x16_t quads[2 * LINE_VECTORS];
            UNROLL for (int i = 0; i < 2 * LINE_VECTORS; i++) quads[i] =
                load_quads(quarter_at(IOP_FORMAT_INT8, &b, step, plane), i / LINE_VECTORS, i % LINE_VECTORS);
            UNROLL for (int i = 0; i < 2 * LINE_VECTORS; i++) vst1q_u8(to + i * VECTOR_BYTES, quads[i]);
        }
    }
    memset(to, 0, (size_t)(steps % 2 * IOP_STEP_BYTES / 2));
}
