/* Comparisons and operations on masks. */
#ifndef TEST_EMULATION_MASKS_H
#define TEST_EMULATION_MASKS_H

#include "lanes.h"

#define SOFT_COMPARISONS(suffix, member, count)                                                                        \
    SOFT_COMPARISON(_mm512_cmpeq_##suffix##_mask, member, count, ==)                                                   \
    SOFT_COMPARISON(_mm512_cmpneq_##suffix##_mask, member, count, !=)                                                  \
    SOFT_COMPARISON(_mm512_cmplt_##suffix##_mask, member, count, <)                                                    \
    SOFT_COMPARISON(_mm512_cmpgt_##suffix##_mask, member, count, >)
#define SOFT_COMPARISON(name, member, count, relation)                                                                 \
    SOFT_BITWISE(name, (__m512i a, __m512i b), count, SOFT_LANE(a, member, i) relation SOFT_LANE(b, member, i))

SOFT_COMPARISONS(epi8, i8, 64)
SOFT_COMPARISONS(epi16, i16, 32)
SOFT_COMPARISONS(epu16, u16, 32)
SOFT_COMPARISONS(epi32, i32, 16)
SOFT_COMPARISONS(epu32, u32, 16)

SOFT_BITWISE(_mm512_testn_epi16_mask, (__m512i a, __m512i b), 32, !(SOFT_LANE(a, u16, i) & SOFT_LANE(b, u16, i)))
SOFT_BITWISE(_mm512_testn_epi32_mask, (__m512i a, __m512i b), 16, !(SOFT_LANE(a, u32, i) & SOFT_LANE(b, u32, i)))

static inline int soft_is_of_class(float a, int classes) {
    if (classes != 0x20) model_fault("only the class of subnormals is modelled");
    return fpclassify(a) == FP_SUBNORMAL;
}
SOFT_BITWISE(_mm512_fpclass_ps_mask, (__m512 a, int classes), 16, soft_is_of_class(SOFT_LANE(a, f32, i), classes))

#undef _mm512_mask_cmp_ps_mask
#define _mm512_mask_cmp_ps_mask(mask, a, b, relation) ((__mmask16)((mask)&_mm512_cmp_ps_mask(a, b, relation)))

#define _kortestz_mask16_u8(a, b) ((__mmask16)((a) | (b)) == 0)
#define _cvtu32_mask16(bits) ((__mmask16)(bits))
#define _cvtu32_mask32(bits) ((__mmask32)(bits))
#define _cvtu64_mask64(bits) ((__mmask64)(bits))
#define _cvtmask16_u32(mask) ((uint32_t)(__mmask16)(mask))

#endif
