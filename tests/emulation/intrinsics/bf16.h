/* AVX512-BF16, by the model. SIMDe's own dot product neither flushes subnormals nor sums in the CPU's order. */
#ifndef TEST_EMULATION_BF16_H
#define TEST_EMULATION_BF16_H

#include "lanes.h"

#undef _mm512_dpbf16_ps
#undef _mm512_mask_dpbf16_ps
#undef _mm512_maskz_dpbf16_ps

SOFT_FUNCTION(__m512, _mm512_dpbf16_ps, (__m512 c, __m512bh a, __m512bh b)) {
    model_dot_bf16((model_row *)&c, (const model_row *)&a, (const model_row *)&b);
    return c;
}

SOFT_LANEWISE(__m256bh, _mm512_cvtneps_pbh, (__m512 a), u16, 16, model_round_to_bf16(SOFT_LANE(a, u32, i)))
SOFT_LANEWISE(__m512bh, _mm512_cvtne2ps_pbh, (__m512 high, __m512 low), u16, 32,
              model_round_to_bf16(i < 16 ? SOFT_LANE(low, u32, i) : SOFT_LANE(high, u32, i - 16)))

#endif
