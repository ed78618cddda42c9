#include "avx2.h"
#include "tables.h"

void iop_use_avx2(iop_kernels *k, uint32_t features) {
    (void)features;
    k->widen = iop_uk_widen_avx2;
    k->narrow = iop_uk_narrow_avx2;
    k->quantize = iop_uk_quantize_avx2;
    k->copy_rows = iop_uk_copy_rows_avx2;
    k->max_magnitude = iop_uk_max_magnitude_avx2;
    k->scale = iop_uk_scale_avx2;
    k->blend = iop_uk_blend_avx2;
    k->softcap = iop_uk_softcap_avx2;
    k->activate = iop_uk_activate_avx2;
    k->combine = iop_uk_combine_avx2;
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
    k->most_woven_rows = 6;
}

void iop_use_avx2_quantised(iop_quantised_kernels *k, uint32_t features) {
    (void)features;
    k->round_wide = iop_uk_round_wide_avx2;
    k->round_narrow = iop_uk_round_narrow_avx2;
    k->pack_codes = iop_uk_pack_codes_avx2;
    k->decode_panel = iop_uk_decode_panel_avx2;
    k->multiply_floats = iop_uk_multiply_floats_avx2;
    k->multiply_wide = iop_uk_multiply_wide_avx2;
    k->multiply_narrow = iop_uk_multiply_narrow_avx2;
    k->sum_wide = iop_uk_sum_wide_avx2;
    k->split_span = iop_uk_split_span_avx2;
    k->multiply_split = iop_uk_multiply_split_avx2;
    k->sum_split = iop_uk_sum_split_avx2;
}
