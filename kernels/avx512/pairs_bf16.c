/* Products of bf16 pairs. Nothing is widened, so six rows of four vectors, which need the fewest loads, are best. */
#include "avx512/panel_tiles.h"

INLINE void add_round(int32_t kind, int64_t rows, int64_t width, panel_walk *walk, tile_sums sums) {
    (void)kind;
    UNROLL for (int64_t line = 0; line < ROUND_LINES; line++) {
        __m512bh b[WIDEST_TILE];
        UNROLL for (int64_t i = 0; i < width; i++) b[i] = (__m512bh)load_line(width, walk->b[i], line);
        UNROLL for (int64_t row = 0; row < rows; row++) {
            const __m512bh pair = (__m512bh)_mm512_set1_epi32(read_word(in_row(&walk->a, row, 4 * line)));
            UNROLL for (int64_t i = 0; i < width; i++) sums[row][i] = _mm512_dpbf16_ps(sums[row][i], b[i], pair);
        }
    }
    finish_round(rows, width, walk, ROUND_LINES * 4, ROUND_LINES * LINE_BYTES);
}

EACH_SHORT_HEIGHT(DEFINE_TILE, 1, pairs, panel_tile, 0, panel_job)
EACH_SHORT_HEIGHT(DEFINE_TILE, 2, pairs, panel_tile, 0, panel_job)
EACH_SHORT_HEIGHT(DEFINE_TILE, 4, pairs, panel_tile, 0, panel_job)

void iop_uk_multiply_pairs_avx512_bf16(const iop_word_product *product) {
    static panel_tiles tiles = {{EACH_SHORT_HEIGHT(LIST_TILE, 1, pairs)},
                                {EACH_SHORT_HEIGHT(LIST_TILE, 2, pairs)},
                                {EACH_SHORT_HEIGHT(LIST_TILE, 4, pairs)}};
    const iop_word_product *p = product;
    panel_job job = start_word_job(p, count_tiles(tiles, SHORT_ROWS, p->rows, p->columns));
    job.output = (tile_output){.row_bytes = p->c_stride * 4, .accumulate = p->accumulate};
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, SHORT_ROWS);
        job.a = (const char *)p->a + row * p->a_bytes;
        job.output.c = (char *)p->c + row * job.output.row_bytes;
        run_panel_tiles(tiles, rows, p->columns, p->b, p->panel_bytes, &job);
    }
}
