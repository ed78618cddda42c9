#include "avxvnni/integers.h"

#include "templates/vnni_products.h"

void iop_uk_multiply_wide_avxvnni(const iop_code_product *product) {
    multiply_wide(product);
}

void iop_uk_sum_wide_avxvnni(const iop_code_product *product) {
    sum_wide(product);
}

void iop_uk_multiply_narrow_avxvnni(const iop_code_product *product) {
    multiply_narrow(product);
}
