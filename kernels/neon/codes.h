/* Reads the codes, scales and zero points of a quantised panel. */
#ifndef IOP_KERNELS_NEON_CODES_H
#define IOP_KERNELS_NEON_CODES_H

#include "neon/vectors.h"
#include "templates/code_walk.h"

/* With a byte in its low bits, this is itself plus that byte. */
#define BYTE_BASE 0x1p23f

INLINE const uint8_t *quarter_at(int32_t format, const iop_code_panel *b, int64_t step, int64_t plane) {
    return b->codes + plane * b->plane_bytes + step * iop_quarter_bytes(format);
}

/* The tile that meets a panel first fetches just ahead of itself, and the others fetch the next panel. */
INLINE int64_t prefetch_distance(const iop_code_product *p, int64_t first_row) {
    return first_row == 0 ? STREAM_AHEAD_BYTES : p->next_panel_bytes;
}

/* Unsigned bytes as BYTE_BASE more than their values. Zips run on every pipe, and conversions on at most half. */
INLINE float_line based_bytes(uint8x16_t bytes) {
    const uint8x16_t top = (uint8x16_t)vdupq_n_u16(iop_f32_bits(BYTE_BASE) >> 16);
    float_line values;
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) values.at[i] =
        (vector)interleave(2, i % 2, interleave(1, i / 2, bytes, vdupq_n_u8(0)), top);
    return values;
}

INLINE float_line difference(float_line a, float_line b) {
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) a.at[i] -= b.at[i];
    return a;
}

/* What decode_line subtracts from an integer format's based bytes. */
INLINE float_line load_zeros(int32_t format, const iop_code_panel *b, int64_t group) {
    if (format != IOP_FORMAT_INT4 || !b->zeros)
        return line_of(BYTE_BASE + (float)(format == IOP_FORMAT_INT8 ? 128 : iop_nibble_offset(format)));
    prefetch(b->zeros + group * IOP_PANEL_COLUMNS, STREAM_AHEAD_BYTES);
    return based_bytes(vld1q_u8(b->zeros + group * IOP_PANEL_COLUMNS));
}

/* As iop_halved_e8m0. */
INLINE float_line halved_e8m0(const uint8_t *from) {
    const uint8x16_t bytes = vld1q_u8(from), zero = vdupq_n_u8(0);
    float_line scales;
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) {
        const int32x4_t codes = (int32x4_t)interleave(2, i % 2, interleave(1, i / 2, bytes, zero), zero);
        scales.at[i] = (vector)vmaxq_s32(vshlq_n_s32(codes - 1, 23), vshlq_n_s32(codes + 1, 21));
    }
    return scales;
}

INLINE float_line load_scales(int32_t format, const iop_code_panel *b, int64_t group) {
    const char *from = element(b->scale_dtype, b->scales, group * IOP_PANEL_COLUMNS);
    prefetch(from, STREAM_AHEAD_BYTES);
    if (format == IOP_FORMAT_MXFP4) return halved_e8m0((const uint8_t *)from);
    return WITH_FLOAT_TYPE(b->scale_dtype, load_line, from);
}

/* The low or high nibbles as bytes; for mxfp4, its doubled values plus `offset`. */
INLINE uint8x16_t nibbles_of(int32_t format, uint8x16_t codes, bool high, int8_t offset) {
    const uint8x16_t nibbles = high ? vshrq_n_u8(codes, 4) : vandq_u8(codes, vdupq_n_u8(15));
    return format == IOP_FORMAT_MXFP4 ? vqtbl1q_u8((uint8x16_t)((int8x16_t){IOP_DOUBLED_E2M1} + offset), nibbles)
                                      : nibbles;
}

/* A byte of each column: the codes at depths 2 * pair and the next of a quarter. Nibbles are all in `even`. */
typedef struct code_pair {
    uint8x16_t even;
    uint8x16_t odd;
} code_pair;

INLINE code_pair load_code_pair(int32_t format, const uint8_t *quarter, int pair) {
    if (!iop_has_nibbles(format)) {
        const uint8x16_t low = vld1q_u8(quarter + pair * 2 * VECTOR_BYTES);
        const uint8x16_t high = vld1q_u8(quarter + (pair * 2 + 1) * VECTOR_BYTES);
        return (code_pair){vuzp1q_u8(low, high), vuzp2q_u8(low, high)};
    }
    uint8x16_t halves[2];
    UNROLL for (int i = 0; i < 2; i++) {
        const uint16x8_t low = vld1q_u16((const uint16_t *)(quarter + 2 * i * VECTOR_BYTES));
        const uint16x8_t high = vld1q_u16((const uint16_t *)(quarter + (2 * i + 1) * VECTOR_BYTES));
        halves[i] = (uint8x16_t)(pair / 2 ? vuzp2q_u16(low, high) : vuzp1q_u16(low, high));
    }
    const uint8x16_t bytes = pair % 2 ? vuzp2q_u8(halves[0], halves[1]) : vuzp1q_u8(halves[0], halves[1]);
    return (code_pair){bytes, bytes};
}

/* The values of one depth without their scales, and for fp8 over iop_operand_factor. */
INLINE float_line decode_line(int32_t format, code_pair codes, bool odd, float_line zeros) {
    const uint8x16_t bytes = odd ? codes.odd : codes.even;
    if (format == IOP_FORMAT_FP8)
        return join(widen_bytes(IOP_FP8_E4M3, false, bytes), widen_bytes(IOP_FP8_E4M3, true, bytes));
    if (format == IOP_FORMAT_INT8) return difference(based_bytes(veorq_u8(bytes, vdupq_n_u8(128))), zeros);
    return difference(based_bytes(nibbles_of(format, bytes, odd, IOP_DOUBLED_E2M1_MAX)), zeros);
}

/* The factors of what decode_line gives. */
INLINE float_line scales_of_decoded(int32_t format, const iop_code_panel *b, int64_t group) {
    const float_line scales = load_scales(format, b, group);
    return format == IOP_FORMAT_FP8 ? scaled_line(scales, line_of(iop_operand_factor(IOP_FP8_E4M3))) : scales;
}

/* Is given the scaled values at depths k and k + 1. */
typedef void take_lines_fn(void *to, int64_t k, float_line even, float_line odd);

INLINE void decode_steps(int32_t format, iop_code_panel b, int64_t steps, iop_prefetcher upcoming, take_lines_fn *take,
                         void *to) {
    for (iop_step_span span = {0}; iop_next_span(&b, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const float_line scales = scales_of_decoded(format, &b, span.group), zeros = load_zeros(format, &b, span.group);
        for (int64_t quarter = span.first * IOP_PANEL_PLANES; quarter < span.end * IOP_PANEL_PLANES; quarter++) {
            const uint8_t *from = quarter_at(format, &b, quarter / IOP_PANEL_PLANES, quarter % IOP_PANEL_PLANES);
            iop_prefetch_turn(&upcoming);
            UNROLL for (int pair = 0; pair < IOP_QUARTER_DEPTH / 2; pair++) {
                const code_pair codes = load_code_pair(format, from, pair);
                take(to, quarter * IOP_QUARTER_DEPTH + 2 * pair,
                     scaled_line(decode_line(format, codes, false, zeros), scales),
                     scaled_line(decode_line(format, codes, true, zeros), scales));
            }
        }
    }
}

/* Four depths of each column of an int8 quarter, from 4 * half on. */
INLINE uint8x16_t load_quads(const uint8_t *quarter, int half, int vector_index) {
    const uint8_t *pairs = quarter + half * LINE_BYTES + vector_index / 2 * VECTOR_BYTES;
    return interleave(2, vector_index % 2, vld1q_u8(pairs), vld1q_u8(pairs + 2 * VECTOR_BYTES));
}

/* c += a * b */
INLINE void add_to_row(const iop_code_product *p, int64_t row, float_line a, float_line b) {
    float *c = c_row(p, row);
    UNROLL for (int i = 0; i < LINE_VECTORS; i++)
        vst1q_f32(c + i * LANES, fused(a.at[i], b.at[i], vld1q_f32(c + i * LANES)));
}

#endif
