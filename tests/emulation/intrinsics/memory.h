/* Masked loads and stores, which touch no lane that is masked off, and the streaming and gathering ones. */
#ifndef TEST_EMULATION_MEMORY_H
#define TEST_EMULATION_MEMORY_H

#include "lanes.h"

static inline void soft_copy_lanes(void *to, const void *from, uint64_t mask, size_t lane_bytes, size_t bytes) {
    const uint64_t all = UINT64_MAX >> (64 - bytes / lane_bytes);
    if ((mask & all) == all) {
        memcpy(to, from, bytes);
        return;
    }
    for (mask &= all; mask; mask &= mask - 1) {
        const size_t at = (size_t)__builtin_ctzll(mask) * lane_bytes;
        memcpy((char *)to + at, (const char *)from + at, lane_bytes);
    }
}

#define SOFT_MASKED_MOVES(type, prefix, suffix, lane_bytes)                                                            \
    SOFT_FUNCTION(type, prefix##_mask_loadu_##suffix, (type others, uint64_t mask, const void *from)) {                \
        soft_copy_lanes(&others, from, mask, lane_bytes, sizeof others);                                               \
        return others;                                                                                                 \
    }                                                                                                                  \
    SOFT_FUNCTION(type, prefix##_maskz_loadu_##suffix, (uint64_t mask, const void *from)) {                            \
        type result = {0};                                                                                             \
        soft_copy_lanes(&result, from, mask, lane_bytes, sizeof result);                                               \
        return result;                                                                                                 \
    }                                                                                                                  \
    SOFT_FUNCTION(void, prefix##_mask_storeu_##suffix, (void *to, uint64_t mask, type a)) {                            \
        soft_copy_lanes(to, &a, mask, lane_bytes, sizeof a);                                                           \
    }

#define SOFT_MASKED_MOVES_OF_WIDTH(prefix, floats, integers)                                                           \
    SOFT_MASKED_MOVES(floats, prefix, ps, 4)                                                                           \
    SOFT_MASKED_MOVES(integers, prefix, epi8, 1)                                                                       \
    SOFT_MASKED_MOVES(integers, prefix, epi16, 2)                                                                      \
    SOFT_MASKED_MOVES(integers, prefix, epi32, 4)                                                                      \
    SOFT_MASKED_MOVES(integers, prefix, epi64, 8)

SOFT_MASKED_MOVES_OF_WIDTH(_mm512, __m512, __m512i)
SOFT_MASKED_MOVES_OF_WIDTH(_mm256, __m256, __m256i)
SOFT_MASKED_MOVES_OF_WIDTH(_mm, __m128, __m128i)

SOFT_FUNCTION(void, _mm512_stream_si512, (void *to, __m512i a)) {
    if ((uintptr_t)to % sizeof a) model_fault("streaming store is not aligned");
    memcpy(to, &a, sizeof a);
}
#define _mm512_stream_ps(to, a) _mm512_stream_si512(to, _mm512_castps_si512(a))

SOFT_LANEWISE(__m512i, _mm512_i32gather_epi32, (__m512i at, const void *base, int scale), i32, 16,
              _mm_cvtsi128_si32(_mm_loadu_si32((const char *)base + (int64_t)SOFT_LANE(at, i32, i) * scale)))
#define _mm512_i32gather_ps(at, base, scale) _mm512_castsi512_ps(_mm512_i32gather_epi32(at, base, scale))

#endif
