#include "avxvnni.h"
#include "tables.h"

/* The blocking suits an efficiency core, with 32 KiB and a quarter of 2 MiB. */
void iop_use_avxvnni(iop_kernels *k, uint32_t features) {
    (void)features;
    k->words.quad_row = iop_uk_quad_row_avxvnni;
    k->words.quad_codes = iop_uk_quad_codes_avxvnni;
    k->words.quads = (iop_word_engine){.multiply = iop_uk_multiply_quads_avxvnni,
                                       .name = "avx_vnni",
                                       .least_rows = 7,
                                       .expansion_rows = 4,
                                       .tile_rows = 6,
                                       .strip_columns = IOP_MOST_STRIP_COLUMNS,
                                       .slice_steps = IOP_MOST_SLICE_STEPS,
                                       .block_rows = 96,
                                       .block_elements = 96 * 256};
}

void iop_use_avxvnni_quantised(iop_quantised_kernels *k, uint32_t features) {
    (void)features;
    k->multiply_wide = iop_uk_multiply_wide_avxvnni;
    k->multiply_narrow = iop_uk_multiply_narrow_avxvnni;
    k->sum_wide = iop_uk_sum_wide_avxvnni;
    iop_forgo_splitting(k);
}
