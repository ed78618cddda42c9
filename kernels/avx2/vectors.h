/* Loads, stores and arithmetic that the AVX2 kernels share, and that those of templates/ are written in. */
#ifndef IOP_KERNELS_AVX2_VECTORS_H
#define IOP_KERNELS_AVX2_VECTORS_H

#include <immintrin.h>

#include "avx2/avx2.h"
#include "templates/basics.h"

#define LANES INT64_C(8)
#define HAS_MASKS false

typedef __m256 vector;

INLINE vector splat(float value) {
    return _mm256_set1_ps(value);
}

INLINE vector fused(vector a, vector b, vector c) {
    return _mm256_fmadd_ps(a, b, c);
}

/* Of these two, NaN on either side gives b. */
INLINE vector larger(vector a, vector b) {
    return _mm256_max_ps(a, b);
}

INLINE vector smaller(vector a, vector b) {
    return _mm256_min_ps(a, b);
}

#include "templates/twins.h"

INLINE __m128i load_128(const void *from) {
    return _mm_loadu_si128((const __m128i_u *)from);
}

INLINE __m256i load_256(const void *from) {
    return _mm256_loadu_si256((const __m256i_u *)from);
}

/* Fewer than 16 bytes, and an even number. In registers, since a vector that is read back from small stores stalls. */
INLINE __m128i load_under_128(const char *from, int64_t bytes) {
    __m128i bits = _mm_setzero_si128();
    if (bytes & 2) bits = _mm_cvtsi32_si128(*(const uint16_t *)(from + (bytes & 12)));
    if (bytes & 4) bits = _mm_unpacklo_epi32(_mm_cvtsi32_si128(read_word(from + (bytes & 8))), bits);
    return bytes & 8 ? _mm_unpacklo_epi64(_mm_loadl_epi64((const void *)from), bits) : bits;
}

/* These two take an even number of bytes. They are rare, and would multiply the code of every loop. */
__attribute__((noinline, unused)) static __m256i load_end(const char *from, int64_t bytes) {
    if (bytes >= 32) return load_256(from);
    const __m128i last = load_under_128(from + (bytes & 16), bytes & 15);
    return bytes & 16 ? _mm256_set_m128i(last, load_128(from)) : _mm256_zextsi128_si256(last);
}

__attribute__((noinline, unused)) static void store_end(char *to, __m256i bits, int64_t bytes) {
    __m128i left = _mm256_castsi256_si128(bits);
    for (; bytes >= 16; bytes -= 16, to += 16, left = _mm256_extracti128_si256(bits, 1))
        _mm_storeu_si128((void *)to, left);
    if (bytes & 8) {
        _mm_storel_epi64((void *)to, left);
        left = _mm_unpackhi_epi64(left, left);
    }
    const uint64_t last = (uint64_t)_mm_cvtsi128_si64(left);
    const uint16_t half = (uint16_t)(last >> (bytes & 4) * 8);
    if (bytes & 4) memcpy(to + (bytes & 8), &last, 4);
    if (bytes & 2) memcpy(to + (bytes & 12), &half, 2);
}

INLINE __m256 load_8(int32_t dtype, const void *from) {
    if (dtype == IOP_F32) return _mm256_loadu_ps(from);
    if (dtype == IOP_F16) return _mm256_cvtph_ps(load_128(from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_128(from)), 16));
}

/* Takes the values in the order of load_operand. Any NaN must be quiet, as the results of arithmetic are. */
INLINE __m256i round_operand_to_bf16(twin values) {
    const __m256i by_half = _mm256_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15, 0, 1, 4, 5, 8, 9, 12,
                                             13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i a = _mm256_shuffle_epi8(_mm256_castps_si256(values.low), by_half);
    const __m256i b = _mm256_shuffle_epi8(_mm256_castps_si256(values.high), by_half);
    const __m256i dropped = _mm256_unpacklo_epi64(a, b), kept = _mm256_unpackhi_epi64(a, b);
    /* The average's top bit is the carry of dropped + 0x7fff + (kept & 1). */
    const __m256i bias = _mm256_or_si256(_mm256_and_si256(kept, _mm256_set1_epi16(1)), _mm256_set1_epi16(0x7ffe));
    const __m256i carry = _mm256_srli_epi16(_mm256_avg_epu16(dropped, bias), 15);
    /* The saturation and the maximum keep the NaNs 0x7fff and 0xffff from wrapping round to zero. */
    return _mm256_max_epu16(_mm256_adds_epi16(kept, carry), kept);
}

INLINE __m256i round_to_bf16(twin values) {
    return _mm256_permute4x64_epi64(round_operand_to_bf16(values), 0xd8);
}

INLINE void store_8(int32_t dtype, void *to, __m256 values) {
    if (dtype == IOP_F32)
        _mm256_storeu_ps(to, values);
    else if (dtype == IOP_F16)
        _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    else
        _mm_storeu_si128(to, _mm256_castsi256_si128(round_to_bf16((twin){values, values})));
}

/* The first n of sixteen values, then zeros. */
INLINE twin load_some(int32_t dtype, const void *from, int64_t n) {
    const int64_t bytes = iop_element_bytes(dtype);
    if (n == LANES) return (twin){load_8(dtype, from), _mm256_setzero_ps()};
    if (n == 2 * LANES) return (twin){load_8(dtype, from), load_8(dtype, (const char *)from + LANES * bytes)};
    __m256i padded[2] = {load_end(from, n * bytes), _mm256_setzero_si256()};
    if (dtype == IOP_F32 && n > LANES) padded[1] = load_end((const char *)from + 32, 4 * (n - LANES));
    return (twin){load_8(dtype, padded), load_8(dtype, (const char *)padded + LANES * bytes)};
}

INLINE void store_16(int32_t dtype, void *to, twin values) {
    if (dtype == IOP_BF16) {
        _mm256_storeu_si256(to, round_to_bf16(values));
    } else {
        store_8(dtype, to, values.low);
        store_8(dtype, (char *)to + LANES * iop_element_bytes(dtype), values.high);
    }
}

INLINE void store_some(int32_t dtype, void *to, twin values, int64_t n) {
    if (n == 2 * LANES) {
        store_16(dtype, to, values);
    } else if (n == LANES) {
        store_8(dtype, to, values.low);
    } else {
        __m256i padded[2];
        store_16(dtype, padded, values);
        store_end(to, padded[0], iop_min(32, n * iop_element_bytes(dtype)));
        if (dtype == IOP_F32 && n > LANES) store_end((char *)to + 32, padded[1], 4 * (n - LANES));
    }
}

/* The first n of sixteen 16-bit values, then zeros. */
INLINE __m256i load_codes(const void *from, int64_t n) {
    if (n == 2 * LANES) return load_256(from);
    if (n == LANES) return _mm256_zextsi128_si256(load_128(from));
    return load_end(from, 2 * n);
}

/* As load_some, but bf16 comes in the order that is cheapest: values 0-3 and 8-11 low, 4-7 and 12-15 high. */
INLINE twin load_operand(int32_t dtype, const void *from, int64_t n) {
    if (dtype != IOP_BF16) return load_some(dtype, from, n);
    const __m256i zero = _mm256_setzero_si256();
#ifndef __clang__ /* gcc would load the codes once, which is an instruction more */
    if (n == 2 * LANES) {
        twin values;
        __asm__("vpunpcklwd %3, %2, %0; vpunpckhwd %3, %2, %1"
                : "=&x"(values.low), "=x"(values.high)
                : "x"(zero), "m"(*(const __m256i_u *)from));
        return values;
    }
#endif
    const __m256i codes = load_codes(from, n);
    return (twin){_mm256_castsi256_ps(_mm256_unpacklo_epi16(zero, codes)),
                  _mm256_castsi256_ps(_mm256_unpackhi_epi16(zero, codes))};
}

/* Between the natural order and that of an operand of this type, either way. */
INLINE twin as_operand(int32_t dtype, twin x) {
    if (dtype != IOP_BF16) return x;
    return (twin){_mm256_permute2f128_ps(x.low, x.high, 0x20), _mm256_permute2f128_ps(x.low, x.high, 0x31)};
}

INLINE twin load_as_operand(int32_t dtype, const float *from, int64_t n) {
    if (dtype != IOP_BF16 || n != 2 * LANES) return as_operand(dtype, load_some(IOP_F32, from, n));
    return (twin){_mm256_loadu2_m128(from + 8, from), _mm256_loadu2_m128(from + 12, from + 4)};
}

/* Up to 32 bytes. With `bypass`, `to` is aligned to 16 bytes and whole sixteens of them skip the caches. */
INLINE void store_bytes(bool bypass, char *to, __m256i bits, int64_t bytes) {
    if (bypass && bytes == 32 && __builtin_expect((uintptr_t)to % 32 == 0, 1)) {
        _mm256_stream_si256((void *)to, bits);
    } else if (bypass && bytes % 16 == 0) {
        _mm_stream_si128((void *)to, _mm256_castsi256_si128(bits));
        if (bytes == 32) _mm_stream_si128((void *)(to + 16), _mm256_extracti128_si256(bits, 1));
    } else if (bytes == 32) {
        _mm256_storeu_si256((void *)to, bits);
    } else if (bytes == 16) {
        _mm_storeu_si128((void *)to, _mm256_castsi256_si128(bits));
    } else {
        store_end(to, bits, bytes);
    }
}

INLINE void store_operand(int32_t dtype, bool bypass, char *to, twin x, int64_t n) {
    if (dtype == IOP_BF16) {
        store_bytes(bypass, to, round_operand_to_bf16(x), 2 * n);
    } else if (dtype == IOP_F16) {
        const __m128i low = _mm256_cvtps_ph(x.low, _MM_FROUND_TO_NEAREST_INT);
        store_bytes(bypass, to, _mm256_castsi128_si256(low), 2 * iop_min(n, LANES));
        if (n > LANES)
            store_bytes(bypass, to + 16, _mm256_castsi128_si256(_mm256_cvtps_ph(x.high, _MM_FROUND_TO_NEAREST_INT)),
                        2 * (n - LANES));
    } else {
        store_bytes(bypass, to, _mm256_castps_si256(x.low), 4 * iop_min(n, LANES));
        if (n > LANES) store_bytes(bypass, to + 32, _mm256_castps_si256(x.high), 4 * (n - LANES));
    }
}

INLINE float sum_of_lanes(__m256 x) {
    __m128 sums = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    sums = _mm_add_ps(sums, _mm_movehl_ps(sums, sums));
    return _mm_cvtss_f32(_mm_add_ss(sums, _mm_movehdup_ps(sums)));
}

INLINE float largest_lane(__m256 x) {
    __m128 best = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    best = _mm_max_ps(best, _mm_movehl_ps(best, best));
    return _mm_cvtss_f32(_mm_max_ss(best, _mm_movehdup_ps(best)));
}

INLINE __m256 magnitude(__m256 x) {
    return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x);
}

INLINE vector if_below(vector x, float limit, vector then, vector otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(x, splat(limit), _CMP_LT_OQ));
}

INLINE vector if_negative(vector x, vector then, vector otherwise) {
    return _mm256_blendv_ps(otherwise, then, x);
}

INLINE vector swap_neighbours(vector x) {
    return _mm256_permute_ps(x, 0xb1);
}

INLINE twin repeat_each(vector x) {
    return (twin){_mm256_permutevar8x32_ps(x, _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3)),
                  _mm256_permutevar8x32_ps(x, _mm256_setr_epi32(4, 4, 5, 5, 6, 6, 7, 7))};
}

INLINE vector alternate(float even, float odd) {
    return _mm256_setr_ps(even, odd, even, odd, even, odd, even, odd);
}

/* Runs a step on each of `count` vectors before the next step runs on any. The scheduler's window is shorter than a
 * long chain of steps, and left to itself the compiler puts whole chains one after another. */
#define IN_STEP(count, vectors, value)                                                                                 \
    UNROLL for (int i = 0; i < (count); i++) {                                                                         \
        (vectors)[i] = (value);                                                                                        \
        if ((count) > 1) __asm__ volatile("" : "+x"((vectors)[i]));                                                    \
    }

/* 2^x for up to four x <= 128, within 2e-7; exactly 0 below -126.5. */
INLINE void powers_of_two(int count, vector *x) {
    static const float fit[] = {
        1, 6.931469776e-01f, 2.402224209e-01f, 5.550733744e-02f, 9.671512649e-03f, 1.326472707e-03f};
    /* Adding this rounds to an integer and leaves it in the low bits, with the exponent's bias added. */
    const float rounder = 0x1.8p23f + 127;
    vector biased[4], sum[4];
    IN_STEP(count, x, at_least(-127, x[i]))
    IN_STEP(count, biased, x[i] + rounder)
    IN_STEP(count, sum, biased[i] - rounder)
    IN_STEP(count, x, x[i] - sum[i])
    IN_STEP(count, sum, fused(splat(fit[5]), x[i], splat(fit[4])))
    UNROLL for (int term = 3; term >= 0; term--) IN_STEP(count, sum, fused(sum[i], x[i], splat(fit[term])))
        IN_STEP(count, x, sum[i] * _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(biased[i]), 23)))
}

INLINE vector power_of_two(vector x) {
    powers_of_two(1, &x);
    return x;
}

#endif
