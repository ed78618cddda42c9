#include "common/floats.h"
#include "generic/generic.h"

void iop_uk_sigmoid_generic(int64_t n, float *x) {
    for (int64_t i = 0; i < n; i++)
        x[i] = 1 / (1 + expf(-x[i]));
}

/* Integers in the order of the floats, with NaN lowest and INT32_MIN left over for what has been taken. */
static int32_t rank_of(float value) {
    const int32_t magnitude = (int32_t)(iop_f32_bits(value) & INT32_MAX);
    return isnan(value) ? INT32_MIN + 1 : value < 0 ? -magnitude : magnitude;
}

void iop_uk_top_k_generic(int64_t n, const float *values, int64_t k, int32_t *indices, int32_t *scratch) {
    for (int64_t i = 0; i < n; i++)
        scratch[i] = rank_of(values[i]);
    for (int64_t taken = 0; taken < k; taken++) {
        int32_t best = 0;
        for (int32_t i = 1; i < n; i++)
            best = scratch[i] > scratch[best] ? i : best;
        indices[taken] = best;
        scratch[best] = INT32_MIN;
    }
}
