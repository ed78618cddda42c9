#include "neon/vectors.h"

#include "templates/combine.h"

void iop_uk_scale_neon(int64_t n, float factor, float *x) {
    update(SCALE, n, x, x, factor, 0);
}

void iop_uk_blend_neon(int64_t n, float alpha, const float *x, float beta, float *y) {
    update(BLEND, n, y, x, alpha, beta);
}

void iop_uk_softcap_neon(int64_t n, float cap, float *x) {
    update(SOFTCAP, n, x, x, cap, 1 / cap);
}

void iop_uk_sigmoid_neon(int64_t n, float *x) {
    update(SIGMOID, n, x, x, 0, 0);
}

void iop_uk_activate_neon(int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up) {
    activate(activation, alpha, limit, n, gate, up);
}

void iop_uk_combine_neon(const iop_combination *combination) {
    WITH_FLOAT_TYPE(combination->dtype, combine, combination);
}

float iop_uk_max_magnitude_neon(int64_t n, const float *x) {
    return max_magnitude(n, x);
}
