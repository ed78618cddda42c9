#include "amx.h"
#include "tables.h"

/* For Sapphire Rapids. A strip of b is 32 KiB of the first-level cache's 48. Of the second level's 2 MiB, c takes 512
 * KiB, and this slice of a and the next up to 544 KiB each. Blocks are tall, since a strip is expanded once for all
 * rows. */
static const iop_word_engine tiles = {
    .begin = iop_uk_begin_amx,
    .end = iop_uk_end_amx,
    .name = "amx",
    .least_rows = 5,
    .least_rows_over_int8 = 16,
    .least_queries = 8,
    .expansion_rows = 64,
    .tile_rows = 2 * IOP_AMX_TILE_ROWS,
    .strip_columns = 2 * IOP_PANEL_COLUMNS,
    .slice_steps = 16,
    .block_rows = 512,
    .block_elements = INT64_C(512) * 256,
};

void iop_use_amx(iop_kernels *k, uint32_t features) {
    (void)features;
    k->words.pairs = k->words.quads = tiles;
    k->words.pairs.multiply = iop_uk_multiply_pairs_amx;
    k->words.quads.multiply = iop_uk_multiply_quads_amx;
    k->words.weigh_pairs = iop_uk_weigh_pairs_amx;
    k->vectors_name = "avx512";
}
