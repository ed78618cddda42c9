#include "neon/quantised_integers.h"

void iop_uk_multiply_wide_neon_dotprod(const iop_code_product *product) {
    multiply_wide(true, product);
}

void iop_uk_sum_wide_neon_dotprod(const iop_code_product *product) {
    multiply_wide(false, product);
}

void iop_uk_multiply_narrow_neon_dotprod(const iop_code_product *product) {
    multiply_narrow(product);
}
