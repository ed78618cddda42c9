#ifndef TEST_EMULATION_SHUFFLES_H
#define TEST_EMULATION_SHUFFLES_H

#include "lanes.h"

typedef int _MM_PERM_ENUM;

SOFT_LANEWISE(__m512i, _mm512_shuffle_epi32, (__m512i a, int order), u32, 16,
              SOFT_LANE(a, u32, (i & 12) | (order >> 2 * (i & 3) & 3)))
SOFT_LANEWISE(__m512, _mm512_permute_ps, (__m512 a, int order), u32, 16,
              SOFT_LANE(a, u32, (i & 12) | (order >> 2 * (i & 3) & 3)))
SOFT_LANEWISE(__m512, _mm512_shuffle_f32x4, (__m512 a, __m512 b, int order), m128, 4,
              i < 2 ? SOFT_LANE(a, m128, order >> 2 * i & 3) : SOFT_LANE(b, m128, order >> 2 * i & 3))
SOFT_LANEWISE(__m512, _mm512_moveldup_ps, (__m512 a), u32, 16, SOFT_LANE(a, u32, i & ~1))
SOFT_LANEWISE(__m512, _mm512_movehdup_ps, (__m512 a), u32, 16, SOFT_LANE(a, u32, i | 1))
SOFT_LANEWISE(__m256, _mm512_extractf32x8_ps, (__m512 a, int half), u32, 8, SOFT_LANE(a, u32, 8 * half + i))
SOFT_LANEWISE(__m256i, _mm512_extracti32x8_epi32, (__m512i a, int half), u32, 8, SOFT_LANE(a, u32, 8 * half + i))
SOFT_LANEWISE(__m512i, _mm512_alignr_epi32, (__m512i high, __m512i low, int by), u32, 16,
              i + by < 16 ? SOFT_LANE(low, u32, i + by) : SOFT_LANE(high, u32, i + by - 16))

#endif
