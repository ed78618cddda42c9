/* Loads, stores and reductions that the AVX2 kernels share. The inline functions are templates: their types and
 * counts are constants wherever they are used, so each use compiles to its own straight code. */
#ifndef IOP_KERNELS_AVX2_VECTORS_H
#define IOP_KERNELS_AVX2_VECTORS_H

#include <immintrin.h>

#include "avx2/avx2.h"
#include "common/tensor_access.h"

#define INLINE static inline __attribute__((always_inline))

#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

#define LANES INT64_C(8)
#define LINE INT64_C(64)

/* Calls a template whose first parameter is a float type. */
#define WITH_FLOAT_TYPE(dtype, function, ...)                                                                          \
    ((dtype) == IOP_BF16  ? function(IOP_BF16, __VA_ARGS__)                                                            \
     : (dtype) == IOP_F16 ? function(IOP_F16, __VA_ARGS__)                                                             \
                          : function(IOP_F32, __VA_ARGS__))

/* Sixteen values: the unit of work, because that many 16-bit ones fill a vector. */
typedef struct sixteen {
    __m256 low;
    __m256 high;
} sixteen;

INLINE __m128i load_128(const void *from) {
    return _mm_loadu_si128((const __m128i_u *)from);
}

INLINE __m256i load_256(const void *from) {
    return _mm256_loadu_si256((const __m256i_u *)from);
}

INLINE __m256 load_8(int32_t dtype, const void *from) {
    if (dtype == IOP_F32) return _mm256_loadu_ps(from);
    if (dtype == IOP_F16) return _mm256_cvtph_ps(load_128(from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_128(from)), 16));
}

/* Any NaN must be quiet, as the results of arithmetic are. */
INLINE __m256i round_to_bf16(sixteen values) {
    const __m256i by_half = _mm256_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15, 0, 1, 4, 5, 8, 9, 12,
                                             13, 2, 3, 6, 7, 10, 11, 14, 15);
    const __m256i a = _mm256_shuffle_epi8(_mm256_castps_si256(values.low), by_half);
    const __m256i b = _mm256_shuffle_epi8(_mm256_castps_si256(values.high), by_half);
    const __m256i dropped = _mm256_unpacklo_epi64(a, b), kept = _mm256_unpackhi_epi64(a, b);
    /* The average's top bit is the carry of dropped + 0x7fff + (kept & 1). */
    const __m256i bias = _mm256_or_si256(_mm256_and_si256(kept, _mm256_set1_epi16(1)), _mm256_set1_epi16(0x7ffe));
    const __m256i carry = _mm256_srli_epi16(_mm256_avg_epu16(dropped, bias), 15);
    /* The saturation and the maximum keep the NaNs 0x7fff and 0xffff from wrapping round to zero. */
    return _mm256_permute4x64_epi64(_mm256_max_epu16(_mm256_adds_epi16(kept, carry), kept), 0xd8);
}

INLINE void store_8(int32_t dtype, void *to, __m256 values) {
    if (dtype == IOP_F32)
        _mm256_storeu_ps(to, values);
    else if (dtype == IOP_F16)
        _mm_storeu_si128(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    else
        _mm_storeu_si128(to, _mm256_castsi256_si128(round_to_bf16((sixteen){values, values})));
}

/* The first n of sixteen values, then zeros. */
INLINE sixteen load_some(int32_t dtype, const void *from, int64_t n) {
    const int64_t bytes = iop_element_bytes(dtype);
    if (n == LANES) return (sixteen){load_8(dtype, from), _mm256_setzero_ps()};
    if (n == 2 * LANES) return (sixteen){load_8(dtype, from), load_8(dtype, (const char *)from + LANES * bytes)};
    float padded[2 * LANES] = {0};
    memcpy(padded, from, (size_t)(n * bytes));
    return (sixteen){load_8(dtype, padded), load_8(dtype, (const char *)padded + LANES * bytes)};
}

INLINE void store_16(int32_t dtype, void *to, sixteen values) {
    if (dtype == IOP_BF16) {
        _mm256_storeu_si256(to, round_to_bf16(values));
    } else {
        store_8(dtype, to, values.low);
        store_8(dtype, (char *)to + LANES * iop_element_bytes(dtype), values.high);
    }
}

INLINE void store_some(int32_t dtype, void *to, sixteen values, int64_t n) {
    if (n == 2 * LANES) {
        store_16(dtype, to, values);
    } else if (n == LANES) {
        store_8(dtype, to, values.low);
    } else {
        float padded[2 * LANES];
        store_16(dtype, padded, values);
        memcpy(to, padded, (size_t)(n * iop_element_bytes(dtype)));
    }
}

/* Runs step(..., i, count) over [0, n): with a constant count of 16 while that many are left, then once on the rest. */
#define IN_SIXTEENS(n, step, ...)                                                                                      \
    do {                                                                                                               \
        const int64_t end_ = (n);                                                                                      \
        int64_t at_ = 0;                                                                                               \
        for (; at_ + 2 * LANES <= end_; at_ += 2 * LANES)                                                              \
            step(__VA_ARGS__, at_, 2 * LANES);                                                                         \
        if (at_ < end_) step(__VA_ARGS__, at_, end_ - at_);                                                            \
    } while (0)

INLINE char *element(int32_t dtype, const void *row, int64_t index) {
    return (char *)row + index * iop_element_bytes(dtype);
}

/* The address may lie outside any object, so it is not formed as a pointer sum. */
INLINE void prefetch(const void *base, int64_t offset) {
    __asm__ volatile("prefetcht0 %a0" : : "p"((uintptr_t)base + (uintptr_t)offset));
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

#endif
