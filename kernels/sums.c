/* Built with the baseline flags, since it runs on any CPU. */
#include "sums.h"

#include <stddef.h>

#include "isa.h"

iop_sum_fn *iop_choose_sum(uint32_t features) {
    (void)features; /* unused where only the generic kernels are built */
#ifdef IOP_WITH_AVX512
    if (features & IOP_FEATURE_AVX512) return iop_uk_sum_avx512;
#endif
#ifdef IOP_WITH_AVX2
    if (features & IOP_FEATURE_AVX2) return iop_uk_sum_avx2;
#endif
#ifdef IOP_WITH_NEON
    if (features & IOP_FEATURE_NEON) return iop_uk_sum_neon;
#endif
    return iop_uk_sum_generic;
}

/* Wider stores gain nothing here. */
iop_stream_fn *iop_choose_stream(uint32_t features) {
    (void)features;
#ifdef IOP_WITH_AVX2
    if (features & IOP_FEATURE_AVX2) return iop_uk_stream_avx2;
#endif
    return NULL;
}
