#include "sums.h"

#include "avx2/vectors.h"

INLINE __m256 with_one_nan(__m256 x) {
    return _mm256_blendv_ps(x, _mm256_castsi256_ps(_mm256_set1_epi32(IOP_SUM_NAN)), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
}

INLINE void sum_step(int32_t dtype, const void *const *parts, int32_t count, void *out, int64_t at, int64_t n) {
    twin sum = load_operand(dtype, element(dtype, parts[0], at), n);
    for (int32_t part = 1; part < count; part++)
        sum = plus(sum, load_operand(dtype, element(dtype, parts[part], at), n));
    store_operand(dtype, false, element(dtype, out, at), (twin){with_one_nan(sum.low), with_one_nan(sum.high)}, n);
}

INLINE void sum_parts(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    IN_TWINS(n, sum_step, dtype, parts, count, out);
}

void iop_uk_sum_avx2(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    if (count == 2) {
        const void *const pair[] = {parts[0], parts[1]}; /* a copy, which can stay in registers */
        WITH_FLOAT_TYPE(dtype, sum_parts, n, pair, 2, out);
    } else {
        WITH_FLOAT_TYPE(dtype, sum_parts, n, parts, count, out);
    }
}

void iop_uk_stream_avx2(void *to, const void *from, int64_t bytes) {
    const int64_t whole = bytes / 64 * 64;
    for (int64_t at = 0; at < whole; at += 32)
        _mm256_stream_si256((void *)((char *)to + at), _mm256_loadu_si256((const void *)((const char *)from + at)));
    memcpy((char *)to + whole, (const char *)from + whole, (size_t)(bytes - whole));
    _mm_sfence();
}
