#include "avx2/vectors.h"

#include "templates/rank_sum.h"

void iop_uk_sum_avx2(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    sum_parts(dtype, n, parts, count, out);
}

void iop_uk_stream_avx2(void *to, const void *from, int64_t bytes) {
    const int64_t whole = bytes / 64 * 64;
    for (int64_t at = 0; at < whole; at += 32)
        _mm256_stream_si256((void *)((char *)to + at), _mm256_loadu_si256((const void *)((const char *)from + at)));
    memcpy((char *)to + whole, (const char *)from + whole, (size_t)(bytes - whole));
    _mm_sfence();
}
