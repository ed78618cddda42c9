#include "avx512/vectors.h"

INLINE void widen_step(int32_t dtype, const void *from, float *to, int64_t i, int64_t n) {
    store_some(IOP_F32, to + i, load_some(dtype, element(dtype, from, i), n), n);
}

INLINE void widen(int32_t dtype, int64_t n, const void *from, float *to) {
    IN_TWINS(n, widen_step, dtype, from, to);
}

void iop_uk_widen_avx512(int32_t dtype, int64_t n, const void *from, float *to) {
    WITH_CACHE_TYPE(dtype, widen, n, from, to);
}

INLINE __m512i round_to_i8(vector x) {
    const __m512i codes = _mm512_cvtps_epi32(at_least(-IOP_I8_MAX, at_most(IOP_I8_MAX, x)));
    return _mm512_maskz_mov_epi32(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), codes);
}

/* The codes, sign-extended. */
INLINE __m512i round_to_fp8(vector x) {
    const vector clamped =
        smaller(at_most(IOP_FP8_MAX, magnitude(x)), splat(480)); /* what NaN's code would stand for */
    const __m512i bits = _mm512_castps_si512(clamped);
    const __m512i odd = _mm512_and_si512(_mm512_srli_epi32(bits, 20), _mm512_set1_epi32(1));
    const __m512i rebias = _mm512_set1_epi32((1 << 19) - 1 - ((127 - 7) << 23));
    const __m512i normal = _mm512_srli_epi32(_mm512_add_epi32(_mm512_add_epi32(bits, odd), rebias), 20);
    const __m512i codes = _mm512_mask_mov_epi32(normal, _mm512_cmp_ps_mask(clamped, splat(0x1p-6f), _CMP_LT_OQ),
                                                _mm512_cvtps_epi32(clamped * 0x1p9f));
    return _mm512_ternarylogic_epi32(_mm512_srai_epi32(_mm512_castps_si512(x), 31), _mm512_set1_epi32(-0x80), codes,
                                     (BITS_A & BITS_B) | BITS_C);
}

INLINE __m128i quantize_16(int32_t dtype, vector x) {
    return _mm512_cvtepi32_epi8(dtype == IOP_I8 ? round_to_i8(x) : round_to_fp8(x));
}

INLINE void quantize_step(int32_t dtype, const float *from, float scale, char *to, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, from + i, n);
    store_256(to + i, _mm256_set_m128i(quantize_16(dtype, x.high / scale), quantize_16(dtype, x.low / scale)), n);
}

void iop_uk_quantize_avx512(int32_t dtype, int64_t n, const float *from, float scale, void *to) {
    if (dtype == IOP_I8)
        IN_TWINS(n, quantize_step, IOP_I8, from, scale, to);
    else
        IN_TWINS(n, quantize_step, IOP_FP8_E4M3, from, scale, to);
}

INLINE vector quieten(vector x) {
    return _mm512_mask_add_ps(x, _mm512_cmp_ps_mask(x, x, _CMP_UNORD_Q), x, x);
}

INLINE void narrow_step(int32_t dtype, const float *from, void *to, int64_t i, int64_t n) {
    twin x = load_some(IOP_F32, from + i, n);
    if (dtype == IOP_BF16) x = (twin){quieten(x.low), quieten(x.high)};
    store_some(dtype, element(dtype, to, i), x, n);
}

INLINE void narrow(int32_t dtype, int64_t n, const float *from, void *to) {
    IN_TWINS(n, narrow_step, dtype, from, to);
}

void iop_uk_narrow_avx512(int32_t dtype, int64_t n, const float *from, void *to) {
    if (iop_element_bytes(dtype) == 1)
        iop_uk_quantize_avx512(dtype, n, from, 1, to);
    else
        WITH_FLOAT_TYPE(dtype, narrow, n, from, to);
}
