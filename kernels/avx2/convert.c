#include "avx2/vectors.h"

INLINE twin widen_bytes(int32_t dtype, const void *from) {
    if (dtype == IOP_I8)
        return (twin){
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from))),
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)((const char *)from + LANES))))};
    /* Under its sign, an e4m3 code is the f16 of 1/256 of its value. Adding 1 to the code carries into the top exponent
     * bit, where the sign was copied, only for NaN: so that bit ends up set for NaN and clear for all else. */
    const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(load_128(from)), 7);
    const __m256i top = _mm256_and_si256(_mm256_add_epi16(shifted, _mm256_set1_epi16(0x80)), _mm256_set1_epi16(0x4000));
    const __m256i halves = _mm256_xor_si256(shifted, top);
    const __m256 factor = _mm256_set1_ps(256);
    return (twin){_mm256_mul_ps(_mm256_cvtph_ps(_mm256_castsi256_si128(halves)), factor),
                  _mm256_mul_ps(_mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)), factor)};
}

INLINE void widen_step(int32_t dtype, const void *from, float *to, int64_t i, int64_t n) {
    if (iop_element_bytes(dtype) > 1) {
        store_some(IOP_F32, to + i, load_some(dtype, element(dtype, from, i), n), n);
    } else {
        char codes[2 * LANES] = {0};
        if (n < 2 * LANES) memcpy(codes, element(dtype, from, i), (size_t)n);
        store_some(IOP_F32, to + i, widen_bytes(dtype, n < 2 * LANES ? codes : element(dtype, from, i)), n);
    }
}

INLINE void widen(int32_t dtype, int64_t n, const void *from, float *to) {
    IN_TWINS(n, widen_step, dtype, from, to);
}

void iop_uk_widen_avx2(int32_t dtype, int64_t n, const void *from, float *to) {
    if (dtype == IOP_I8)
        widen(IOP_I8, n, from, to);
    else if (dtype == IOP_FP8_E4M3)
        widen(IOP_FP8_E4M3, n, from, to);
    else
        WITH_FLOAT_TYPE(dtype, widen, n, from, to);
}

INLINE __m256i round_to_i8(__m256 x) {
    x = _mm256_and_ps(x, _mm256_cmp_ps(x, x, _CMP_ORD_Q));
    return _mm256_cvtps_epi32(_mm256_min_ps(_mm256_max_ps(x, _mm256_set1_ps(-IOP_I8_MAX)), _mm256_set1_ps(IOP_I8_MAX)));
}

/* The codes, sign-extended. */
INLINE __m256i round_to_fp8(__m256 x) {
    /* 480 is what NaN's code would stand for. */
    const __m256 clamped = _mm256_min_ps(_mm256_min_ps(_mm256_set1_ps(IOP_FP8_MAX), magnitude(x)), _mm256_set1_ps(480));
    const __m256i bits = _mm256_castps_si256(clamped);
    const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 20), _mm256_set1_epi32(1));
    const __m256i rebias = _mm256_set1_epi32((1 << 19) - 1 - ((127 - 7) << 23));
    const __m256i normal = _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, odd), rebias), 20);
    const __m256i subnormal = _mm256_cvtps_epi32(_mm256_mul_ps(clamped, _mm256_set1_ps(0x1p9f)));
    const __m256 small = _mm256_cmp_ps(clamped, _mm256_set1_ps(0x1p-6f), _CMP_LT_OQ);
    const __m256i sign = _mm256_slli_epi32(_mm256_srai_epi32(_mm256_castps_si256(x), 31), 7);
    return _mm256_or_si256(_mm256_blendv_epi8(normal, subnormal, _mm256_castps_si256(small)), sign);
}

INLINE __m256i quantize_8(int32_t dtype, __m256 x, __m256 scale) {
    x = _mm256_div_ps(x, scale);
    return dtype == IOP_I8 ? round_to_i8(x) : round_to_fp8(x);
}

INLINE void quantize_step(int32_t dtype, const float *from, __m256 scale, char *to, int64_t i, int64_t n) {
    const twin x = load_some(IOP_F32, from + i, n);
    const __m256i words = _mm256_packs_epi32(quantize_8(dtype, x.low, scale), quantize_8(dtype, x.high, scale));
    const __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    const __m128i ordered = _mm_shuffle_epi32(bytes, 0xd8);
    memcpy(to + i, &ordered, (size_t)n);
}

void iop_uk_quantize_avx2(int32_t dtype, int64_t n, const float *from, float scale, void *to) {
    if (dtype == IOP_I8)
        IN_TWINS(n, quantize_step, IOP_I8, from, _mm256_set1_ps(scale), to);
    else
        IN_TWINS(n, quantize_step, IOP_FP8_E4M3, from, _mm256_set1_ps(scale), to);
}

INLINE __m256 quieten(__m256 x) {
    return _mm256_or_ps(x, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
}

INLINE void narrow_step(int32_t dtype, const float *from, void *to, int64_t i, int64_t n) {
    twin x = load_some(IOP_F32, from + i, n);
    if (dtype == IOP_BF16) x = (twin){quieten(x.low), quieten(x.high)};
    store_some(dtype, element(dtype, to, i), x, n);
}

INLINE void narrow(int32_t dtype, int64_t n, const float *from, void *to) {
    IN_TWINS(n, narrow_step, dtype, from, to);
}

void iop_uk_narrow_avx2(int32_t dtype, int64_t n, const float *from, void *to) {
    if (iop_element_bytes(dtype) == 1)
        iop_uk_quantize_avx2(dtype, n, from, 1, to);
    else
        WITH_FLOAT_TYPE(dtype, narrow, n, from, to);
}

INLINE void copy_vectors(int64_t vectors, const char *from, char *to) {
    UNROLL for (int64_t i = 0; i < 32 * vectors; i += 32) _mm256_storeu_si256((void *)(to + i), load_256(from + i));
}

/* A row's last piece overlaps the one before. */
INLINE void copy_rows(int64_t vectors, int64_t count, const void *const *rows, int64_t bytes, char *to,
                      int64_t stride) {
    const int64_t last = bytes - 32 * vectors;
    for (int64_t row = 0; row < count; row++, to += stride) {
        const char *from = rows[row];
        for (int64_t at = 0; at < last; at += 32 * vectors)
            copy_vectors(vectors, from + at, to + at);
        copy_vectors(vectors, from + last, to + last);
    }
}

void iop_uk_copy_rows_avx2(int64_t count, const void *const *rows, int64_t bytes, char *to, int64_t stride) {
    if (bytes >= 128) {
        copy_rows(4, count, rows, bytes, to, stride);
    } else if (bytes >= 32) {
        copy_rows(1, count, rows, bytes, to, stride);
    } else {
        for (int64_t row = 0; row < count; row++)
            memcpy(to + row * stride, rows[row], (size_t)bytes);
    }
}
