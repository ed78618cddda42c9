#include "avx512.h"
#include "tables.h"

/* The blocking suits the least that these CPUs have: 32 KiB and 1 MiB a core. A tile's rows of a stay in the first
 * level while a strip comes from the second, at 11 bytes a cycle. A block's sums take 192 KiB, a slice of a 192 KiB. */
static iop_word_engine engine(iop_multiply_words_fn *multiply, const char *name, int64_t least_rows) {
    return (iop_word_engine){.multiply = multiply,
                             .name = name,
                             .least_rows = least_rows,
                             .least_queries = 16,
                             .expansion_rows = 8,
                             .tile_rows = 12,
                             .strip_columns = IOP_MOST_STRIP_COLUMNS,
                             .slice_steps = IOP_MOST_SLICE_STEPS,
                             .block_rows = 192,
                             .block_elements = 192 * 256};
}

static void use_bf16(iop_kernels *k) {
    k->narrow = iop_uk_narrow_avx512_bf16;
    k->rms_norm = iop_uk_rms_norm_avx512_bf16;
    k->rope = iop_uk_rope_avx512_bf16;
    k->words.pair_row = iop_uk_pair_row_avx512_bf16;
    k->words.pair_columns = iop_uk_pair_columns_avx512_bf16;
    k->words.pair_rows = iop_uk_pair_rows_avx512_bf16;
    k->words.pair_codes = iop_uk_pair_codes_avx512_bf16;
    k->words.pairs = engine(iop_uk_multiply_pairs_avx512_bf16, "avx512_bf16", 5);
}

void iop_use_avx512(iop_kernels *k, uint32_t features) {
    k->widen = iop_uk_widen_avx512;
    k->narrow = iop_uk_narrow_avx512;
    k->quantize = iop_uk_quantize_avx512;
    k->max_magnitude = iop_uk_max_magnitude_avx512;
    k->scale = iop_uk_scale_avx512;
    k->blend = iop_uk_blend_avx512;
    k->softcap = iop_uk_softcap_avx512;
    k->activate = iop_uk_activate_avx512;
    k->combine = iop_uk_combine_avx512;
    k->rms_norm = iop_uk_rms_norm_avx512;
    k->rope = iop_uk_rope_avx512;
    k->pack_panel = iop_uk_pack_panel_avx512;
    k->multiply_panels = iop_uk_multiply_panels_avx512;
    k->multiply_rows = iop_uk_multiply_rows_avx512;
    k->multiply_transposed = iop_uk_multiply_transposed_avx512;
    k->reorder = iop_uk_reorder_avx512;
    k->mask_scores = iop_uk_mask_scores_avx512;
    k->exponentiate = iop_uk_exponentiate_avx512;
    k->sigmoid = iop_uk_sigmoid_avx512;
    k->top_k = iop_uk_top_k_avx512;
    k->words.quad_row = iop_uk_quad_row_avx512;
    k->words.quad_codes = iop_uk_quad_codes_avx512;
    k->tile_rows = 12;
    k->tile_panels = 2;
    k->most_woven_rows = 0;
    k->pairs_bf16 = true;
    if (features & IOP_FEATURE_AVX512_BF16) use_bf16(k);
    if (features & IOP_FEATURE_AVX512_VNNI)
        k->words.quads = engine(iop_uk_multiply_quads_avx512_vnni, "avx512_vnni", 9);
}

void iop_use_avx512_quantised(iop_quantised_kernels *k, uint32_t features) {
    k->round_wide = iop_uk_round_wide_avx512;
    k->round_narrow = iop_uk_round_narrow_avx512;
    k->pack_codes = iop_uk_pack_codes_avx512;
    k->decode_panel = iop_uk_decode_panel_avx512;
    k->multiply_floats = iop_uk_multiply_floats_avx512;
    k->multiply_wide = iop_uk_multiply_wide_avx512;
    k->multiply_narrow = iop_uk_multiply_narrow_avx512;
    k->sum_wide = iop_uk_sum_wide_avx512;
    iop_forgo_splitting(k);
    if (!(features & IOP_FEATURE_AVX512_VNNI)) return;
    k->multiply_wide = iop_uk_multiply_wide_avx512_vnni;
    k->multiply_narrow = iop_uk_multiply_narrow_avx512_vnni;
    k->sum_wide = iop_uk_sum_wide_avx512_vnni;
}
