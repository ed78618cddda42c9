/* Loads, stores and arithmetic that the AVX-512 kernels share, and that those of templates/ are written in.
 * A file that is built with AVX512-BF16 may define ROUND_TO_BF16_IN_HARDWARE first. */
#ifndef IOP_KERNELS_AVX512_VECTORS_H
#define IOP_KERNELS_AVX512_VECTORS_H

#include <immintrin.h>

#include "avx512/avx512.h"
#include "templates/basics.h"

#define LANES INT64_C(16)
#define HAS_MASKS true

/* Truth tables for _mm512_ternarylogic_epi32, from those of its operands. */
enum { BITS_A = 0xf0, BITS_B = 0xcc, BITS_C = 0xaa };

typedef __m512 vector;

INLINE vector splat(float value) {
    return _mm512_set1_ps(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return _mm512_fmadd_ps(a, b, c);
}

/* Of these two, NaN on either side gives b. */
INLINE vector larger(vector a, vector b) {
    return _mm512_max_ps(a, b);
}

INLINE vector smaller(vector a, vector b) {
    return _mm512_min_ps(a, b);
}

#include "templates/twins.h"

/* Any count is allowed. */
INLINE uint64_t first_bits(int64_t count) {
    return count >= 64 ? UINT64_MAX : (UINT64_C(1) << iop_max(count, 0)) - 1;
}

/* Whether a move is known, when it is compiled, to need no mask. */
#define IS_WHOLE(count, all) (__builtin_constant_p(count) && (count) >= (all))

/* These three give the first `bytes`, then zeros. */
INLINE __m512i load_512(const void *from, int64_t bytes) {
    return IS_WHOLE(bytes, 64) ? _mm512_loadu_si512(from) : _mm512_maskz_loadu_epi8(first_bits(bytes), from);
}

INLINE __m256i load_256(const void *from, int64_t bytes) {
    return IS_WHOLE(bytes, 32) ? _mm256_loadu_si256(from) : _mm256_maskz_loadu_epi8((__mmask32)first_bits(bytes), from);
}

INLINE __m128i load_128(const void *from, int64_t bytes) {
    return IS_WHOLE(bytes, 16) ? _mm_loadu_si128(from) : _mm_maskz_loadu_epi8((__mmask16)first_bits(bytes), from);
}

INLINE void store_256(void *to, __m256i bits, int64_t bytes) {
    if (IS_WHOLE(bytes, 32))
        _mm256_storeu_si256(to, bits);
    else
        _mm256_mask_storeu_epi8(to, (__mmask32)first_bits(bytes), bits);
}

/* Up to 64 bytes. With `bypass`, `to` is aligned to 16 bytes and whole sixteens of them skip the caches. */
INLINE void store_bytes(bool bypass, void *to, __m512i bits, int64_t bytes) {
    if (bypass && bytes >= 64 && (uintptr_t)to % 64 == 0) {
        _mm512_stream_si512(to, bits);
    } else if (bypass && bytes % 16 == 0) {
        for (int64_t done = 0; done < iop_min(bytes, 64); done += 16, bits = _mm512_alignr_epi32(bits, bits, 4))
            _mm_stream_si128((void *)((char *)to + done), _mm512_castsi512_si128(bits));
    } else if (IS_WHOLE(bytes, 64)) {
        _mm512_storeu_si512(to, bits);
    } else {
        _mm512_mask_storeu_epi8(to, first_bits(bytes), bits);
    }
}

/* The first n of 32 16-bit values, then zeros. */
INLINE __m512i load_codes(const void *from, int64_t n) {
    return load_512(from, 2 * n);
}

INLINE twin widen_halves(__m512i halves) {
    return (twin){_mm512_cvtph_ps(_mm512_castsi512_si256(halves)),
                  _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1))};
}

/* Takes e4m3 codes that were sign-extended to 16 bits and shifted left by 7, and gives the f16 of 1/256 of each.
 * Adding 1 to a code carries into the top exponent bit, where the sign was copied, only for NaN: so that bit ends up
 * set for NaN and clear for all else. */
INLINE __m512i fp8_as_halves(__m512i shifted) {
    return _mm512_ternarylogic_epi32(_mm512_add_epi16(shifted, _mm512_set1_epi16(0x80)), _mm512_set1_epi16(0x4000),
                                     shifted, (BITS_A & BITS_B) ^ BITS_C);
}

INLINE __m512i load_fp8_as_halves(const void *from, int64_t n) {
    return fp8_as_halves(_mm512_slli_epi16(_mm512_cvtepi8_epi16(load_256(from, n)), 7));
}

/* The first n of sixteen values, then zeros. Any type of a cache but fp8. */
INLINE vector load_16(int32_t dtype, const void *from, int64_t n) {
    if (dtype == IOP_F32) return _mm512_castsi512_ps(load_512(from, 4 * n));
    if (dtype == IOP_F16) return _mm512_cvtph_ps(load_256(from, 2 * n));
    if (dtype == IOP_I8) return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load_128(from, n)));
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(load_256(from, 2 * n)), 16));
}

/* Moves the first two qwords of each quarter apart, so that unpacking leaves 16-bit values in their order. */
INLINE __m512i spread_for_unpacking(__m512i codes) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), codes);
}

/* The first n of 32 values, then zeros. Any type of a cache. */
INLINE twin load_some(int32_t dtype, const void *from, int64_t n) {
    if (dtype == IOP_FP8_E4M3) return times(widen_halves(load_fp8_as_halves(from, n)), all_lanes(256));
    if (dtype != IOP_BF16)
        return (twin){load_16(dtype, from, n), load_16(dtype, element(dtype, from, LANES), n - LANES)};
    const __m512i codes = spread_for_unpacking(load_codes(from, n)), zero = _mm512_setzero_si512();
    return (twin){_mm512_castsi512_ps(_mm512_unpacklo_epi16(zero, codes)),
                  _mm512_castsi512_ps(_mm512_unpackhi_epi16(zero, codes))};
}

/* Any NaN must be quiet, as the results of arithmetic are. The rounding is that of avx2/vectors.h. */
INLINE __m512i round_to_bf16_exactly(twin values) {
    const __m512i by_half = _mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m512i a = _mm512_shuffle_epi8(_mm512_castps_si512(values.low), by_half);
    const __m512i b = _mm512_shuffle_epi8(_mm512_castps_si512(values.high), by_half);
    const __m512i dropped = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), b);
    const __m512i kept = _mm512_permutex2var_epi64(a, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), b);
    const __m512i bias =
        _mm512_ternarylogic_epi32(kept, _mm512_set1_epi16(1), _mm512_set1_epi16(0x7ffe), (BITS_A & BITS_B) | BITS_C);
    const __m512i carry = _mm512_srli_epi16(_mm512_avg_epu16(dropped, bias), 15);
    return _mm512_max_epu16(_mm512_adds_epi16(kept, carry), kept);
}

/* The instruction takes subnormal values for zero. */
INLINE __m512i round_to_bf16(twin values) {
#if defined(ROUND_TO_BF16_IN_HARDWARE)
    return (__m512i)_mm512_cvtne2ps_pbh(values.high, values.low);
#else
    return round_to_bf16_exactly(values);
#endif
}

INLINE __m256i round_to_f16(vector x) {
    return _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE void store_operand(int32_t dtype, bool bypass, char *to, twin x, int64_t n) {
    if (dtype == IOP_BF16) {
        store_bytes(bypass, to, round_to_bf16(x), 2 * n);
    } else if (dtype == IOP_F16) {
        const __m512i halves = _mm512_inserti64x4(_mm512_castsi256_si512(round_to_f16(x.low)), round_to_f16(x.high), 1);
        store_bytes(bypass, to, halves, 2 * n);
    } else {
        store_bytes(bypass, to, _mm512_castps_si512(x.low), 4 * n);
        store_bytes(bypass, to + 64, _mm512_castps_si512(x.high), 4 * (n - LANES));
    }
}

INLINE void store_some(int32_t dtype, void *to, twin values, int64_t n) {
    store_operand(dtype, false, to, values, n);
}

/* Every type is read in its natural order, since the instruction that rounds to bf16 wants that. */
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

INLINE float sum_of_lanes(vector x) {
    return _mm512_reduce_add_ps(x);
}

INLINE float largest_lane(vector x) {
    return _mm512_reduce_max_ps(x);
}

typedef enum fold { FOLD_SUM, FOLD_LARGEST } fold;

INLINE vector fold_two(fold how, vector a, vector b) {
    if (how == FOLD_SUM) return a + b;
    return larger(a, b);
}

/* Folds the lanes of each of four vectors, all in the same order, and stores the first `count` results. */
INLINE void fold_four(fold how, const vector x[4], int64_t count, float *to) {
    const vector first = fold_two(how, _mm512_unpacklo_ps(x[0], x[1]), _mm512_unpackhi_ps(x[0], x[1]));
    const vector second = fold_two(how, _mm512_unpacklo_ps(x[2], x[3]), _mm512_unpackhi_ps(x[2], x[3]));
    vector all = fold_two(how, _mm512_shuffle_ps(first, second, 0x4e), _mm512_mask_blend_ps(0xcccc, first, second));
    all = fold_two(how, all, _mm512_shuffle_f32x4(all, all, 0x4e));
    all = fold_two(how, all, _mm512_shuffle_f32x4(all, all, 0xb1));
    _mm_mask_storeu_ps(to, (__mmask8)first_bits(count), _mm512_castps512_ps128(all));
}

INLINE vector magnitude(vector x) {
    return _mm512_andnot_ps(splat(-0.0f), x);
}

INLINE vector if_below(vector x, float limit, vector then, vector otherwise) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, splat(limit), _CMP_LT_OQ), otherwise, then);
}

INLINE vector if_negative(vector x, vector then, vector otherwise) {
    return if_below(x, 0, then, otherwise);
}

INLINE vector swap_neighbours(vector x) {
    return _mm512_permute_ps(x, 0xb1);
}

INLINE twin repeat_each(vector x) {
    return (twin){
        _mm512_permutexvar_ps(_mm512_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7), x),
        _mm512_permutexvar_ps(_mm512_setr_epi32(8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15), x)};
}

INLINE vector alternate(float even, float odd) {
    return _mm512_mask_blend_ps(0xaaaa, splat(even), splat(odd));
}

/* 2^x, within 2e-7; exactly 0 below -126, since a subnormal would slow the products that it entered. */
INLINE vector power_of_two(vector x) {
    static const float fit[] = {
        1, 6.931512952e-01f, 2.401644439e-01f, 5.579991266e-02f, 9.017028846e-03f, 1.867130748e-03f};
    const vector fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); /* scalef takes the floor */
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-126), _CMP_NLT_UQ),
                                  polynomial(fraction, fit, IOP_COUNT(fit)), x);
}

#endif
