/* Makes the bf16 operands of words.h. */
#define ROUND_TO_BF16_IN_HARDWARE
#include "avx512/codes.h"
#include "avx512/transpose.h"

/* The first n of a step's values, then zeros. */
INLINE __m512i load_pairs(int32_t dtype, const void *row, int64_t first, int64_t n) {
    const char *from = element(dtype, row, first);
    return dtype == IOP_BF16 ? load_codes(from, n) : round_to_bf16(load_some(dtype, from, n));
}

INLINE void row_step(int32_t dtype, const void *from, uint16_t *to, int64_t i, int64_t n) {
    _mm512_storeu_si512(to + i, load_pairs(dtype, from, i, n));
}

INLINE void pair_row(int32_t dtype, int64_t n, const void *from, void *to) {
    IN_TWINS(n, row_step, dtype, from, to);
}

void iop_uk_pair_row_avx512_bf16(int32_t dtype, int64_t n, const void *from, void *to) {
    WITH_CACHE_TYPE(dtype, pair_row, n, from, to);
}

INLINE void columns_step(int32_t dtype, const void *const *columns, char *panel, iop_prefetcher *prefetcher, int64_t i,
                         int64_t n) {
    iop_prefetch_turn(prefetcher);
    __m512i x[LANES];
    UNROLL for (int column = 0; column < LANES; column++) x[column] = load_pairs(dtype, columns[column], i, n);
    transpose_words(x);
    UNROLL for (int line = 0; line < LANES; line++) _mm512_storeu_si512(panel + (i / 2 + line) * LINE_BYTES, x[line]);
}

INLINE void pair_columns(int32_t dtype, int64_t depth, const void *const *columns, void *panel,
                         iop_prefetcher *prefetcher) {
    IN_TWINS(depth, columns_step, dtype, columns, panel, prefetcher);
}

void iop_uk_pair_columns_avx512_bf16(int32_t dtype, int64_t depth, const void *const *columns, void *panel,
                                     const iop_upcoming *upcoming) {
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, iop_ceil_div(depth, IOP_PAIR_DEPTH));
    WITH_CACHE_TYPE(dtype, pair_columns, depth, columns, panel, &prefetcher);
}

/* One line of two panels. */
INLINE void rows_step(int32_t dtype, const void *even, const void *odd, char *line, int64_t panel_bytes, int64_t i,
                      int64_t n) {
    const __m512i first = even ? spread_for_unpacking(load_pairs(dtype, even, i, n)) : _mm512_setzero_si512();
    const __m512i second = odd ? spread_for_unpacking(load_pairs(dtype, odd, i, n)) : _mm512_setzero_si512();
    line += i / LANES * panel_bytes;
    _mm512_storeu_si512(line, _mm512_unpacklo_epi16(first, second));
    if (n > LANES) _mm512_storeu_si512(line + panel_bytes, _mm512_unpackhi_epi16(first, second));
}

INLINE void pair_rows(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, char *line,
                      int64_t panel_bytes, iop_prefetcher *prefetcher) {
    for (int64_t k = 0; k < depth; k += 2, line += LINE_BYTES) {
        const void *even = rows[k], *odd = rows[k + 1];
        iop_prefetch_turn(prefetcher);
        IN_TWINS(columns, rows_step, dtype, even, odd, line, panel_bytes);
    }
}

void iop_uk_pair_rows_avx512_bf16(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, void *panels,
                                  int64_t panel_bytes, const iop_upcoming *upcoming) {
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, depth / 2);
    WITH_CACHE_TYPE(dtype, pair_rows, depth, columns, rows, panels, panel_bytes, &prefetcher);
}

INLINE __m512i pair_lines(int32_t format, vector even, vector odd) {
    if (format != IOP_FORMAT_MXFP4) return interleave_halves(round_to_bf16((twin){even, odd}));
    /* These have two bits, and nothing to round. */
    return _mm512_ternarylogic_epi32(_mm512_castps_si512(odd), _mm512_set1_epi32(-0x10000),
                                     _mm512_srli_epi32(_mm512_castps_si512(even), 16), (BITS_A & BITS_B) | BITS_C);
}

INLINE void pair_codes(int32_t format, iop_code_panel b, int64_t steps, char *line, iop_prefetcher *prefetcher) {
    for (iop_step_span span = {0}; iop_next_span(&b, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const group_factors g = load_group(format, &b, span.group, NIBBLE_PLACES);
        for (int64_t step = span.first; step < span.end; step++) {
            iop_prefetch_turn(prefetcher);
            const uint8_t *quarter = b.codes + step * iop_quarter_bytes(format);
            for (int plane = 0; plane < IOP_PANEL_PLANES; plane++, quarter += b.plane_bytes) {
                vector values[IOP_QUARTER_DEPTH];
                UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) values[k] =
                    decode_line(format, quarter, k, &g) * g.scales;
                UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k += 2, line += LINE_BYTES)
                    _mm512_storeu_si512(line, pair_lines(format, values[k], values[k + 1]));
            }
        }
    }
}

void iop_uk_pair_codes_avx512_bf16(const iop_code_panel *codes, int64_t steps, void *panel,
                                   const iop_upcoming *upcoming) {
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, steps);
    WITH_FORMAT(codes->format, pair_codes, *codes, steps, panel, &prefetcher);
}
