#include "sums.h"

#include "common/tensor_access.h"
#include "generic/generic.h"

#define PIECE 256

void iop_uk_sum_generic(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    for (int64_t first = 0; first < n; first += PIECE) {
        const int64_t length = iop_min(PIECE, n - first), offset = first * iop_element_bytes(dtype);
        float sum[PIECE], term[PIECE];
        iop_uk_widen_generic(dtype, length, (const char *)parts[0] + offset, sum);
        for (int32_t part = 1; part < count; part++) {
            iop_uk_widen_generic(dtype, length, (const char *)parts[part] + offset, term);
            for (int64_t i = 0; i < length; i++)
                sum[i] += term[i];
        }
        for (int64_t i = 0; i < length; i++)
            sum[i] = isnan(sum[i]) ? iop_f32_from_bits(IOP_SUM_NAN) : sum[i];
        iop_uk_narrow_generic(dtype, length, sum, (char *)out + offset);
    }
}
