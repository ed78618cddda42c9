#include "avx512/integers.h"

INLINE words add_pairs(words sums, words b, words a) {
    return _mm512_dpwssd_epi32(sums, b, a);
}

INLINE words add_quads(words sums, words b, words a) {
    return _mm512_dpbusd_epi32(sums, b, a);
}

#include "templates/vnni_products.h"

void iop_uk_multiply_wide_avx512_vnni(const iop_code_product *product) {
    multiply_wide(product);
}

void iop_uk_sum_wide_avx512_vnni(const iop_code_product *product) {
    sum_wide(product);
}

void iop_uk_multiply_narrow_avx512_vnni(const iop_code_product *product) {
    multiply_narrow(product);
}
