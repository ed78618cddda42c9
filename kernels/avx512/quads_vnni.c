/* Products of int8 quads. */
#include "avx512/integers.h"
#include "avx512/panel_tiles.h"

INLINE words add_quads(words sums, words b, words a) {
    return _mm512_dpbusd_epi32(sums, b, a);
}

INLINE int32_t sum_of_words(words x) {
    return _mm512_reduce_add_epi32(x);
}

#include "templates/quads.h"

INLINE void add_round(int32_t kind, int64_t rows, int64_t width, panel_walk *walk, tile_sums sums) {
    (void)kind;
    UNROLL for (int64_t line = 0; line < ROUND_LINES; line++) {
        words b[WIDEST_TILE];
        UNROLL for (int64_t i = 0; i < width; i++) b[i] =
            _mm512_xor_si512(load_line(width, walk->b[i], line), splat_word(&sign_bits));
        UNROLL for (int64_t row = 0; row < rows; row++) {
            const words quad = splat_word(in_row(&walk->a, row, 4 * line));
            UNROLL for (int64_t i = 0; i < width; i++) {
                sums[row][i] = _mm512_castsi512_ps(add_quads(_mm512_castps_si512(sums[row][i]), b[i], quad));
                KEEP(sums[row][i]);
            }
        }
    }
    finish_round(rows, width, walk, ROUND_LINES * 4, ROUND_LINES * LINE_BYTES);
}

DEFINE_TILES(quads, panel_tile, 0, panel_job)

void iop_uk_multiply_quads_avx512_vnni(const iop_word_product *product) {
    static panel_tiles tiles = {TILES(quads)};
    const iop_word_product *p = product;
    _Alignas(64) int32_t sums[TALL_ROWS][IOP_MOST_STRIP_COLUMNS];
    panel_job job = start_word_job(p, count_tiles(tiles, TALL_ROWS, p->rows, p->columns));
    job.output.row_bytes = sizeof sums[0];
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_tile_rows(p->rows - first, TALL_ROWS);
        job.a = (const char *)p->a + first * p->a_bytes;
        uint32_t excess[TALL_ROWS];
        for (int64_t row = 0; row < rows; row++)
            excess[row] = excess_of(p, first + row);
        for (int64_t column = 0; column < p->columns; column += IOP_MOST_STRIP_COLUMNS) {
            const int64_t columns = iop_min(IOP_MOST_STRIP_COLUMNS, p->columns - column);
            job.output.c = (char *)sums;
            run_panel_tiles(tiles, rows, columns, (const char *)p->b + column / LANES * p->panel_bytes, p->panel_bytes,
                            &job);
            for (int64_t row = 0; row < rows; row++)
                finish_row(p, first + row, column, columns, sums[row], excess[row]);
        }
    }
}
