/* Products of f32 with panels. Those of bf16 are paired, since a shift or a mask then widens a whole vector. */
#include "avx512/panel_tiles.h"

INLINE void add_paired_round(int64_t rows, int64_t width, panel_walk *walk, tile_sums sums) {
    UNROLL for (int64_t k = 0; k < IOP_PANEL_DEPTH; k++) {
        vector b[WIDEST_TILE];
        UNROLL for (int64_t i = 0; i < width; i++) {
            OPAQUE(walk->b[i]); /* there is no register to keep a line in for its second row */
            b[i] = _mm512_castsi512_ps(k % 2 ? _mm512_and_si512(_mm512_loadu_si512(walk->b[i] + k / 2 * LINE_BYTES),
                                                                _mm512_set1_epi32(-0x10000))
                                             : _mm512_slli_epi32(load_line(width, walk->b[i], k / 2), 16));
        }
        add_products(rows, width, &walk->a, k * 4, b, sums);
    }
    finish_round(rows, width, walk, IOP_PANEL_DEPTH * 4, ROUND_LINES * LINE_BYTES);
}

INLINE void add_planar_round(int32_t dtype, int64_t rows, int64_t width, panel_walk *walk, tile_sums sums) {
    const int64_t row_bytes = LANES * iop_element_bytes(dtype);
    UNROLL for (int64_t k = 0; k < IOP_PANEL_DEPTH; k++) {
        vector b[WIDEST_TILE];
        UNROLL for (int64_t i = 0; i < width; i++) {
            const char *from = walk->b[i] + k % 2 * row_bytes;
            if (k % 2 * row_bytes % LINE_BYTES == 0) prefetch(from, BYTES_IN_FLIGHT / (2 * IOP_PANEL_PLANES));
            b[i] = load_16(dtype, from, LANES);
        }
        add_products(rows, width, &walk->a, k * 4, b, sums);
        if (k % 2 && k + 1 < IOP_PANEL_DEPTH) advance_panels(width, walk, walk->plane_bytes);
    }
    finish_round(rows, width, walk, IOP_PANEL_DEPTH * 4, 2 * row_bytes - (IOP_PANEL_PLANES - 1) * walk->plane_bytes);
}

INLINE void add_round(int32_t kind, int64_t rows, int64_t width, panel_walk *walk, tile_sums sums) {
    if (kind == IOP_BF16)
        add_paired_round(rows, width, walk, sums);
    else
        add_planar_round(kind, rows, width, walk, sums);
}

/* Two planar panels are eight streams already. */
DEFINE_NARROW_TILES(panels_f32, panel_tile, IOP_F32, panel_job)
DEFINE_NARROW_TILES(panels_f16, panel_tile, IOP_F16, panel_job)
DEFINE_TILES(panels_bf16, panel_tile, IOP_BF16, panel_job)

void iop_uk_multiply_panels_avx512(const iop_product *product) {
    static panel_tiles by_type[] = {{NARROW_TILES(panels_f32)}, {NARROW_TILES(panels_f16)}, {TILES(panels_bf16)}};
    const iop_product *p = product;
    const int64_t bytes = iop_element_bytes(p->b_dtype), type = p->b_dtype - IOP_F32;
    panel_job job = {.a_bytes = p->a_stride * 4,
                     .plane_bytes = p->panels.plane_stride * bytes,
                     .rounds = iop_ceil_div(p->depth, IOP_PANEL_DEPTH),
                     .output = {.row_bytes = p->c_stride * 4, .accumulate = p->accumulate}};
    job.prefetcher =
        iop_start_prefetching(&p->upcoming, count_tiles(by_type[type], TALL_ROWS, p->rows, p->columns) * job.rounds);
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TALL_ROWS);
        job.a = (const char *)(p->a + row * p->a_stride);
        job.output.c = (char *)(p->c + row * p->c_stride);
        run_panel_tiles(by_type[type], rows, p->columns, p->panels.data, p->panels.panel_stride * bytes, &job);
    }
}
