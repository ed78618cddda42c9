#include "avx512/vectors.h"

#include "templates/rank_sum.h"

void iop_uk_sum_avx512(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    sum_parts(dtype, n, parts, count, out);
}
