/* Built with the baseline flags, since it runs on any CPU. */
#include "kernels.h"

#include "avx2/avx2.h"
#include "generic/generic.h"
#include "isa.h"

static const iop_kernels generic = {
    .widen = iop_uk_widen_generic,
    .narrow = iop_uk_narrow_generic,
    .quantize = iop_uk_quantize_generic,
    .max_magnitude = iop_uk_max_magnitude_generic,
    .scale = iop_uk_scale_generic,
    .blend = iop_uk_blend_generic,
    .softcap = iop_uk_softcap_generic,
    .activate = iop_uk_activate_generic,
    .rms_norm = iop_uk_rms_norm_generic,
    .finish_bypass = iop_uk_finish_bypass_generic,
    .rope = iop_uk_rope_generic,
    .pack_panel = iop_uk_pack_panel_generic,
    .multiply_panels = iop_uk_multiply_panels_generic,
    .multiply_rows = iop_uk_multiply_rows_generic,
    .reorder = iop_uk_reorder_generic,
    .multiply_transposed = iop_uk_multiply_transposed_generic,
    .mask_scores = iop_uk_mask_scores_generic,
    .exponentiate = iop_uk_exponentiate_generic,
    .sigmoid = iop_uk_sigmoid_generic,
    .top_k = iop_uk_top_k_generic,
};

#if defined(__x86_64__)
static void use_avx2(iop_kernels *k) {
    k->widen = iop_uk_widen_avx2;
    k->narrow = iop_uk_narrow_avx2;
    k->quantize = iop_uk_quantize_avx2;
    k->max_magnitude = iop_uk_max_magnitude_avx2;
    k->scale = iop_uk_scale_avx2;
    k->blend = iop_uk_blend_avx2;
    k->softcap = iop_uk_softcap_avx2;
    k->activate = iop_uk_activate_avx2;
    k->rms_norm = iop_uk_rms_norm_avx2;
    k->finish_bypass = iop_uk_finish_bypass_avx2;
    k->rope = iop_uk_rope_avx2;
    k->pack_panel = iop_uk_pack_panel_avx2;
    k->multiply_panels = iop_uk_multiply_panels_avx2;
    k->multiply_rows = iop_uk_multiply_rows_avx2;
    k->reorder = iop_uk_reorder_avx2; /* replaced with the products whose order it knows */
    k->multiply_transposed = iop_uk_multiply_transposed_avx2;
    k->mask_scores = iop_uk_mask_scores_avx2;
    k->exponentiate = iop_uk_exponentiate_avx2;
    k->sigmoid = iop_uk_sigmoid_avx2;
    k->top_k = iop_uk_top_k_avx2;
}
#endif

void iop_kernels_init(iop_kernels *kernels, uint32_t features) {
    *kernels = generic;
    (void)features; /* unused where only the generic kernels are built */
#if defined(__x86_64__)
    if (features & IOP_FEATURE_AVX2) use_avx2(kernels);
#endif
}
