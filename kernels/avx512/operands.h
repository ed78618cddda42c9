/* How the products read a b that is not in panels. */
#ifndef IOP_KERNELS_AVX512_OPERANDS_H
#define IOP_KERNELS_AVX512_OPERANDS_H

#include "avx512/vectors.h"

/* The first n of sixteen values over iop_operand_factor, then zeros. bf16 comes as values 0-3, 8-11, 4-7 and 12-15:
 * the load repeats them for nothing, and one shuffle within quarters then widens them. */
INLINE vector load_b(int32_t dtype, const void *from, int64_t n) {
    if (dtype == IOP_FP8_E4M3) return widen_halves(load_fp8_as_halves(from, iop_min(n, LANES))).low;
    if (dtype != IOP_BF16) return load_16(dtype, from, n);
    enum { V0 = 0x01008080, V1 = 0x03028080, V2 = 0x05048080, V3 = 0x07068080 };
    enum { V4 = 0x09088080, V5 = 0x0b0a8080, V6 = 0x0d0c8080, V7 = 0x0f0e8080 };
    const __m512i to_high_halves = _mm512_setr_epi32(V0, V1, V2, V3, V0, V1, V2, V3, V4, V5, V6, V7, V4, V5, V6, V7);
    return _mm512_castsi512_ps(_mm512_shuffle_epi8(_mm512_broadcast_i64x4(load_256(from, 2 * n)), to_high_halves));
}

/* Two whole sixteens, which for fp8 share most of the work. */
INLINE twin load_two_of_b(int32_t dtype, const void *from) {
    if (dtype == IOP_FP8_E4M3) return widen_halves(load_fp8_as_halves(from, 2 * LANES));
    return (twin){load_b(dtype, from, LANES), load_b(dtype, element(dtype, from, LANES), LANES)};
}

#endif
