#include "generic.h"
#include "tables.h"

void iop_use_generic(iop_kernels *k, uint32_t features) {
    (void)features;
    k->widen = iop_uk_widen_generic;
    k->narrow = iop_uk_narrow_generic;
    k->quantize = iop_uk_quantize_generic;
    k->copy_rows = iop_uk_copy_rows_generic;
    k->max_magnitude = iop_uk_max_magnitude_generic;
    k->scale = iop_uk_scale_generic;
    k->blend = iop_uk_blend_generic;
    k->softcap = iop_uk_softcap_generic;
    k->activate = iop_uk_activate_generic;
    k->rms_norm = iop_uk_rms_norm_generic;
    k->finish_bypass = iop_uk_finish_bypass_generic;
    k->rope = iop_uk_rope_generic;
    k->pack_panel = iop_uk_pack_panel_generic;
    k->multiply_panels = iop_uk_multiply_panels_generic;
    k->multiply_rows = iop_uk_multiply_rows_generic;
    k->reorder = iop_uk_reorder_generic;
    k->multiply_transposed = iop_uk_multiply_transposed_generic;
    k->mask_scores = iop_uk_mask_scores_generic;
    k->exponentiate = iop_uk_exponentiate_generic;
    k->sigmoid = iop_uk_sigmoid_generic;
    k->top_k = iop_uk_top_k_generic;
    k->tile_rows = 6;
    k->tile_panels = 1;
    k->words.pair_row = iop_uk_pair_row_generic;
    k->words.pair_columns = iop_uk_pair_columns_generic;
    k->words.pair_rows = iop_uk_pair_rows_generic;
    k->words.pair_codes = iop_uk_pair_codes_generic;
    k->words.quad_row = iop_uk_quad_row_generic;
    k->words.quad_codes = iop_uk_quad_codes_generic;
}

void iop_use_generic_quantised(iop_quantised_kernels *k, uint32_t features) {
    (void)features;
    k->round_wide = iop_uk_round_wide_generic;
    k->round_narrow = iop_uk_round_narrow_generic;
    k->pack_codes = iop_uk_pack_codes_generic;
    k->decode_panel = iop_uk_decode_panel_generic;
    k->multiply_floats = iop_uk_multiply_floats_generic;
    k->multiply_wide = iop_uk_multiply_wide_generic;
    k->multiply_narrow = iop_uk_multiply_narrow_generic;
    k->sum_wide = iop_uk_sum_wide_generic;
}
