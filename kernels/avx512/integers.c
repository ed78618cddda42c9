/* Integer products as on Skylake. */
#include "avx512/integers.h"

#define QUADS_REMOVE_OFFSET true

INLINE words add_pairs(words sums, words b, words a) {
    return add_words(sums, _mm512_madd_epi16(b, a));
}

/* A 16-bit lane takes 16 products. It may wrap on the way, but with the offset taken out it ends within 16 * 12 * 127.
 */
INLINE words start_quads(const iop_narrow_step *step) {
    return splat_word(step->offsets);
}

INLINE words add_quads(words sums, words b, words a) {
    return _mm512_add_epi16(sums, _mm512_maddubs_epi16(b, a));
}

INLINE vector finish_quads(words sums) {
    return to_floats(_mm512_madd_epi16(sums, _mm512_set1_epi16(1)));
}

#include "templates/integer_products.h"

void iop_uk_multiply_wide_avx512(const iop_code_product *product) {
    multiply_wide(product);
}

void iop_uk_sum_wide_avx512(const iop_code_product *product) {
    sum_wide(product);
}

void iop_uk_multiply_narrow_avx512(const iop_code_product *product) {
    multiply_narrow(product);
}
