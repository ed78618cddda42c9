/* Loads, stores and arithmetic that the NEON kernels share, and that those of templates/ are written in. */
#ifndef IOP_KERNELS_NEON_VECTORS_H
#define IOP_KERNELS_NEON_VECTORS_H

#include <arm_neon.h>

#include "neon/neon.h"
#include "templates/basics.h"

#define LANES INT64_C(4)
#define VECTOR_BYTES INT64_C(16)
#define HAS_MASKS true /* in that any end of a row takes the same code */

typedef float32x4_t vector;

INLINE vector splat(float value) {
    return vdupq_n_f32(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return vfmaq_f32(c, a, b);
}

/* Of these two, NaN on either side gives b. */
INLINE vector larger(vector a, vector b) {
    return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE vector smaller(vector a, vector b) {
    return vbslq_f32(vcltq_f32(a, b), a, b);
}

#include "templates/twins.h"

/* The ends of rows are rare, so one copy of these serves all the templates. `bytes` is at most a twin's. */
twin iop_neon_load_end(const void *from, int64_t bytes);
void iop_neon_store_end(void *to, twin bits, int64_t bytes);

/* `bytes` of a vector, then zeros. */
INLINE uint8x16_t load_bytes(const void *from, int64_t bytes) {
    if (bytes == VECTOR_BYTES) return vld1q_u8(from);
    if (bytes == VECTOR_BYTES / 2) return vcombine_u8(vld1_u8(from), vdup_n_u8(0));
    return (uint8x16_t)iop_neon_load_end(from, bytes).low;
}

INLINE void store_bytes(bool bypass, void *to, uint8x16_t bits, int64_t bytes) {
    (void)bypass;
    if (bytes == VECTOR_BYTES) {
        vst1q_u8(to, bits);
    } else if (bytes == VECTOR_BYTES / 2) {
        vst1_u8(to, vget_low_u8(bits));
    } else {
        iop_neon_store_end(to, (twin){(vector)bits, (vector)bits}, bytes);
    }
}

/* The first n of eight 16-bit values, then zeros. */
INLINE uint8x16_t load_codes(const void *from, int64_t n) {
    return load_bytes(from, 2 * n);
}

/* Takes words of 1, 2, 4 or 8 bytes in turn from the low halves of a and b, or from the high ones. */
INLINE uint8x16_t interleave(int64_t word_bytes, bool high, uint8x16_t a, uint8x16_t b) {
#define ZIP(type) (uint8x16_t)(high ? vzip2q_##type((lanes)a, (lanes)b) : vzip1q_##type((lanes)a, (lanes)b))
    if (word_bytes == 2) {
        typedef uint16x8_t lanes;
        return ZIP(u16);
    }
    if (word_bytes == 4) {
        typedef uint32x4_t lanes;
        return ZIP(u32);
    }
    if (word_bytes == 8) {
        typedef uint64x2_t lanes;
        return ZIP(u64);
    }
    return high ? vzip2q_u8(a, b) : vzip1q_u8(a, b);
#undef ZIP
}

/* A zip runs on every pipe, and a widening shift on only half of them. */
INLINE twin widen_halves(int32_t dtype, uint8x16_t codes) {
    if (dtype == IOP_F16)
        return (twin){vcvt_f32_f16(vget_low_f16((float16x8_t)codes)), vcvt_high_f32_f16((float16x8_t)codes)};
    return (twin){(vector)interleave(2, false, vdupq_n_u8(0), codes),
                  (vector)interleave(2, true, vdupq_n_u8(0), codes)};
}

/* The low or high eight of some fp8 or i8 codes, over iop_operand_factor. */
INLINE twin widen_bytes(int32_t dtype, bool high, uint8x16_t codes) {
    if (dtype == IOP_I8) {
        const int16x8_t words = high ? vmovl_high_s8((int8x16_t)codes) : vmovl_s8(vget_low_s8((int8x16_t)codes));
        return (twin){vcvtq_f32_s32(vmovl_s16(vget_low_s16(words))), vcvtq_f32_s32(vmovl_high_s16(words))};
    }
    /* Shifted down a bit under its sign, an e4m3 code is the f16 of 1/256 of its value. The top bit of the exponent is
     * set only for NaN. */
    const uint8x16_t nan = vceqq_u8(vaddq_u8(codes, codes), vdupq_n_u8(0xfe));
    const uint8x16_t upper = vbslq_u8(vdupq_n_u8(0x40), nan, (uint8x16_t)vshrq_n_s8((int8x16_t)codes, 1));
    return widen_halves(IOP_F16, interleave(1, high, vshlq_n_u8(codes, 7), upper));
}

/* The first n of eight values of any type of a cache, over iop_operand_factor, then zeros. */
INLINE twin load_some(int32_t dtype, const void *from, int64_t n) {
    if (iop_element_bytes(dtype) == 1) return widen_bytes(dtype, false, load_bytes(from, n));
    if (dtype != IOP_F32) return widen_halves(dtype, load_codes(from, n));
    if (n == 2 * LANES) return (twin){vld1q_f32(from), vld1q_f32((const float *)from + LANES)};
    return iop_neon_load_end(from, 4 * n);
}

/* The same without the factor. */
INLINE twin load_values(int32_t dtype, const void *from, int64_t n) {
    const twin x = load_some(dtype, from, n);
    return iop_operand_factor(dtype) == 1 ? x : times(x, all_lanes(iop_operand_factor(dtype)));
}

/* Any NaN must be quiet, as the results of arithmetic are. */
INLINE uint8x16_t round_to_bf16(twin x) {
    const uint16x8_t dropped = vuzp1q_u16((uint16x8_t)x.low, (uint16x8_t)x.high);
    const uint16x8_t kept = vuzp2q_u16((uint16x8_t)x.low, (uint16x8_t)x.high);
    /* A tie is pushed over the half if what is kept is odd. */
    const uint16x8_t up = vcgtq_u16(vorrq_u16(dropped, vandq_u16(kept, vdupq_n_u16(1))), vdupq_n_u16(0x8000));
    /* The saturation and the maximum keep the NaNs 0x7fff and 0xffff from wrapping round to zero. */
    return (uint8x16_t)vmaxq_u16((uint16x8_t)vqsubq_s16((int16x8_t)kept, (int16x8_t)up), kept);
}

INLINE void store_some(int32_t dtype, void *to, twin x, int64_t n) {
    if (dtype == IOP_BF16) {
        store_bytes(false, to, round_to_bf16(x), 2 * n);
    } else if (dtype == IOP_F16) {
        store_bytes(false, to, (uint8x16_t)vcvt_high_f16_f32(vcvt_f16_f32(x.low), x.high), 2 * n);
    } else if (n == 2 * LANES) {
        vst1q_f32(to, x.low);
        vst1q_f32((float *)to + LANES, x.high);
    } else {
        iop_neon_store_end(to, x, 4 * n);
    }
}

/* Operands are in their natural order. */
INLINE twin load_operand(int32_t dtype, const void *from, int64_t n) {
    return load_some(dtype, from, n);
}

INLINE twin as_operand(int32_t dtype, twin x) {
    (void)dtype;
    return x;
}

INLINE twin load_as_operand(int32_t dtype, const float *from, int64_t n) {
    return as_operand(dtype, load_some(IOP_F32, from, n));
}

INLINE void store_operand(int32_t dtype, bool bypass, char *to, twin x, int64_t n) {
    (void)bypass;
    store_some(dtype, to, x, n);
}

INLINE float sum_of_lanes(vector x) {
    return vaddvq_f32(x);
}

INLINE float largest_lane(vector x) {
    return vmaxvq_f32(x);
}

INLINE vector magnitude(vector x) {
    return vabsq_f32(x);
}

INLINE vector if_below(vector x, float limit, vector then, vector otherwise) {
    return vbslq_f32(vcltq_f32(x, splat(limit)), then, otherwise);
}

INLINE vector if_negative(vector x, vector then, vector otherwise) {
    return vbslq_f32(vcltzq_s32((int32x4_t)x), then, otherwise);
}

INLINE vector swap_neighbours(vector x) {
    return vrev64q_f32(x);
}

INLINE twin repeat_each(vector x) {
    return (twin){vzip1q_f32(x, x), vzip2q_f32(x, x)};
}

INLINE vector alternate(float even, float odd) {
    return (vector){even, odd, even, odd};
}

/* 2^x for x <= 128, within 2e-7; exactly 0 below -126.5. */
INLINE vector power_of_two(vector x) {
    static const float fit[] = {
        1, 6.931469776e-01f, 2.402224209e-01f, 5.550733744e-02f, 9.671512649e-03f, 1.326472707e-03f};
    /* Adding this rounds to an integer and leaves it in the low bits, with the exponent's bias added. */
    const float rounder = 0x1.8p23f + 127;
    x = vmaxq_f32(x, splat(-127));
    const vector biased = x + rounder, fraction = x - (biased - rounder);
    return polynomial(fraction, fit, IOP_COUNT(fit)) * (vector)vshlq_n_u32((uint32x4_t)biased, 23);
}

/* The 16 columns of a panel at one depth. */
#define LINE_VECTORS (IOP_PANEL_COLUMNS / LANES)
typedef struct float_line {
    vector at[LINE_VECTORS];
} float_line;

INLINE float_line join(twin low, twin high) {
    return (float_line){{low.low, low.high, high.low, high.high}};
}

/* As load_some. */
INLINE float_line load_line(int32_t dtype, const void *from) {
    if (iop_element_bytes(dtype) > 1)
        return join(load_some(dtype, from, 2 * LANES), load_some(dtype, element(dtype, from, 2 * LANES), 2 * LANES));
    const uint8x16_t codes = vld1q_u8(from);
    return join(widen_bytes(dtype, false, codes), widen_bytes(dtype, true, codes));
}

INLINE void store_line(float *to, float_line x) {
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) vst1q_f32(to + i * LANES, x.at[i]);
}

INLINE float_line line_of(float value) {
    return join(all_lanes(value), all_lanes(value));
}

INLINE float_line scaled_line(float_line x, float_line factors) {
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) x.at[i] *= factors.at[i];
    return x;
}

/* Assembly, because given the intrinsic, gcc first copies the factor to every lane, on the pipes that multiply. */
INLINE void add_multiple(float_line *sums, float_line x, float factor) {
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) {
        vector sum = sums->at[i];
        __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(x.at[i]), "w"(factor));
        sums->at[i] = sum;
    }
}

/* Hides where a pointer came from, so that the compiler loads through it again rather than hold the values. */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

/* Calls a template whose first parameter is a tile's rows, from 1 to `most`, which is at most 6. */
#define WITH_ROWS(rows, most, function, ...)                                                                           \
    ((rows) == 1                 ? function(1, __VA_ARGS__)                                                            \
     : (most) > 2 && (rows) == 2 ? function(2, __VA_ARGS__)                                                            \
     : (most) > 3 && (rows) == 3 ? function(3, __VA_ARGS__)                                                            \
     : (most) > 4 && (rows) == 4 ? function(4, __VA_ARGS__)                                                            \
     : (most) > 5 && (rows) == 5 ? function(5, __VA_ARGS__)                                                            \
                                 : function(most, __VA_ARGS__))

#endif
