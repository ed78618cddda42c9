/* Sums of four 8-bit products, with or without the dot-product extension. */
#ifndef IOP_KERNELS_NEON_QUADS_H
#define IOP_KERNELS_NEON_QUADS_H

#include "neon/vectors.h"

typedef struct integer_line {
    int32x4_t at[LINE_VECTORS];
} integer_line;

/* Adds to each lane the dot product of its quad of b with one of the four quads of a. This is assembly, because given
 * intrinsics, gcc regroups a tile's sums, and copies or spills the terms. */
INLINE int32x4_t add_quads(int32x4_t sums, uint8x16_t b, int8x16_t a, int quad) {
#if defined(__ARM_FEATURE_DOTPROD)
    switch (quad) {
    case 0: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(b), "w"(a)); break;
    case 1: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[1]" : "+w"(sums) : "w"(b), "w"(a)); break;
    case 2: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[2]" : "+w"(sums) : "w"(b), "w"(a)); break;
    default: __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[3]" : "+w"(sums) : "w"(b), "w"(a)); break;
    }
#else
    /* Two products of -128 would overflow 16 bits, so each is widened before it is added. */
    const int8x16_t repeated = (int8x16_t)vdupq_n_s32(((int32x4_t)a)[quad]);
    const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)b), vget_low_s8(repeated));
    const int32x4_t dots = vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(vmull_high_s8((int8x16_t)b, repeated)));
    __asm__ volatile("add %0.4s, %0.4s, %1.4s" : "+w"(sums) : "w"(dots));
#endif
    return sums;
}

INLINE float_line to_floats(integer_line sums) {
    float_line values;
    UNROLL for (int i = 0; i < LINE_VECTORS; i++) values.at[i] = vcvtq_f32_s32(sums.at[i]);
    return values;
}

#endif
