#include "neon/neon.h"
#include "tables.h"

/* The blocks are for a Neoverse core: 64 KiB of first-level cache, and at least 512 KiB of the second. */
static iop_word_engine engine(iop_multiply_words_fn *multiply, const char *name) {
    return (iop_word_engine){.multiply = multiply,
                             .name = name,
                             .least_rows = 5,
                             .least_queries = 8,
                             .expansion_rows = 8,
                             .tile_rows = 12,
                             .strip_columns = 32,
                             .slice_steps = IOP_MOST_SLICE_STEPS,
                             .block_rows = 96,
                             .block_elements = 96 * 256};
}

static void use_words(iop_word_kernels *k, uint32_t features) {
    k->quad_row = iop_uk_quad_row_neon;
    k->quad_codes = iop_uk_quad_codes_neon;
    if (features & IOP_FEATURE_NEON_DOTPROD) k->quads = engine(iop_uk_multiply_quads_neon_dotprod, "neon_dotprod");
    if (features & IOP_FEATURE_NEON_I8MM) k->quads = engine(iop_uk_multiply_quads_neon_i8mm, "neon_i8mm");
    if (!(features & IOP_FEATURE_NEON_BF16)) return;
    k->pairs = engine(iop_uk_multiply_pairs_neon_bf16, "neon_bf16");
    k->pair_row = iop_uk_pair_row_neon_bf16;
    k->pair_columns = iop_uk_pair_columns_neon_bf16;
    k->pair_rows = iop_uk_pair_rows_neon_bf16;
    k->pair_codes = iop_uk_pair_codes_neon_bf16;
}

/* `reorder` and `finish_bypass` stay empty: b is read in its natural order, and these cores detect streams of stores
 * by themselves. */
void iop_use_neon(iop_kernels *k, uint32_t features) {
    k->widen = iop_uk_widen_neon;
    k->narrow = iop_uk_narrow_neon;
    k->quantize = iop_uk_quantize_neon;
    k->max_magnitude = iop_uk_max_magnitude_neon;
    k->scale = iop_uk_scale_neon;
    k->blend = iop_uk_blend_neon;
    k->softcap = iop_uk_softcap_neon;
    k->activate = iop_uk_activate_neon;
    k->combine = iop_uk_combine_neon;
    k->rms_norm = iop_uk_rms_norm_neon;
    k->rope = iop_uk_rope_neon;
    k->pack_panel = iop_uk_pack_panel_neon;
    k->multiply_panels = iop_uk_multiply_panels_neon;
    k->multiply_rows = iop_uk_multiply_rows_neon;
    k->multiply_transposed = iop_uk_multiply_transposed_neon;
    k->mask_scores = iop_uk_mask_scores_neon;
    k->exponentiate = iop_uk_exponentiate_neon;
    k->sigmoid = iop_uk_sigmoid_neon;
    k->top_k = iop_uk_top_k_neon;
    k->pairs_bf16 = true;
    use_words(&k->words, features);
}

void iop_use_neon_quantised(iop_quantised_kernels *k, uint32_t features) {
    const bool dot = features & IOP_FEATURE_NEON_DOTPROD;
    k->round_wide = iop_uk_round_wide_neon;
    k->round_narrow = iop_uk_round_narrow_neon;
    k->pack_codes = iop_uk_pack_codes_neon;
    k->decode_panel = iop_uk_decode_panel_neon;
    k->multiply_floats = iop_uk_multiply_floats_neon;
    k->multiply_wide = dot ? iop_uk_multiply_wide_neon_dotprod : iop_uk_multiply_wide_neon;
    k->multiply_narrow = dot ? iop_uk_multiply_narrow_neon_dotprod : iop_uk_multiply_narrow_neon;
    k->sum_wide = dot ? iop_uk_sum_wide_neon_dotprod : iop_uk_sum_wide_neon;
}
