#include "neon/vectors.h"

#include "templates/rank_sum.h"

void iop_uk_sum_neon(int32_t dtype, int64_t n, const void *const *parts, int32_t count, void *out) {
    sum_parts(dtype, n, parts, count, out);
}
