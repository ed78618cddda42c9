/* Built with the baseline flags, since it runs on any CPU. */
#include "quantised.h"

#include "isa.h"

void iop_quantised_kernels_init(iop_quantised_kernels *kernels, uint32_t features) {
    *kernels = (iop_quantised_kernels){
        .round_wide = iop_uk_round_wide_generic,
        .round_narrow = iop_uk_round_narrow_generic,
        .pack_codes = iop_uk_pack_codes_generic,
        .decode_panel = iop_uk_decode_panel_generic,
        .multiply_floats = iop_uk_multiply_floats_generic,
        .multiply_wide = iop_uk_multiply_wide_generic,
        .multiply_narrow = iop_uk_multiply_narrow_generic,
        .sum_wide = iop_uk_sum_wide_generic,
    };
    (void)features; /* unused where only the generic kernels are built */
#if defined(__x86_64__)
    if (features & IOP_FEATURE_AVX2) {
        kernels->round_wide = iop_uk_round_wide_avx2;
        kernels->round_narrow = iop_uk_round_narrow_avx2;
        kernels->pack_codes = iop_uk_pack_codes_avx2;
        kernels->decode_panel = iop_uk_decode_panel_avx2;
        kernels->multiply_floats = iop_uk_multiply_floats_avx2;
        kernels->multiply_wide = iop_uk_multiply_wide_avx2;
        kernels->multiply_narrow = iop_uk_multiply_narrow_avx2;
        kernels->sum_wide = iop_uk_sum_wide_avx2;
    }
#endif
}
