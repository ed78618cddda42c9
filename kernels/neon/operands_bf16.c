/* Makes the operands of the products on pairs. */
#include "neon/codes.h"
#include "neon/transpose.h"

INLINE uint8x16_t to_bf16(twin x) {
    return (uint8x16_t)vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(x.low), x.high);
}

/* The first n of the eight values from `first`, then zeros. n may be 0 or less, or more than eight. */
INLINE uint8x16_t load_as_bf16(int32_t dtype, const void *row, int64_t first, int64_t n) {
    if (n <= 0) return vdupq_n_u8(0);
    const char *from = element(dtype, row, first);
    if (dtype == IOP_BF16) return n >= 2 * LANES ? load_codes(from, 2 * LANES) : load_codes(from, n);
    return to_bf16(n >= 2 * LANES ? load_values(dtype, from, 2 * LANES) : load_values(dtype, from, n));
}

INLINE void pair_row(int32_t dtype, int64_t n, const void *from, uint8_t *to) {
    for (int64_t i = 0; i < iop_round_up(n, IOP_PAIR_DEPTH); i += 2 * LANES, to += VECTOR_BYTES)
        vst1q_u8(to, load_as_bf16(dtype, from, i, n - i));
}

void iop_uk_pair_row_neon_bf16(int32_t dtype, int64_t n, const void *from, void *to) {
    WITH_CACHE_TYPE(dtype, pair_row, n, from, to);
}

INLINE void pair_columns(int32_t dtype, int64_t depth, const void *const *columns, char *panel,
                         const iop_upcoming *upcoming) {
    const int64_t padded = iop_round_up(depth, IOP_PAIR_DEPTH);
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, padded / (2 * LANES));
    for (int64_t k = 0; k < padded; k += 2 * LANES, panel += LANES * IOP_LINE_BYTES) {
        uint8x16_t pairs[IOP_PANEL_COLUMNS];
        iop_prefetch_turn(&prefetcher);
        if (k + 2 * LANES <= depth) {
            UNROLL for (int i = 0; i < IOP_PANEL_COLUMNS; i++) pairs[i] = load_as_bf16(dtype, columns[i], k, 2 * LANES);
            store_transposed(4, pairs, panel, MOST_WORDS, 0);
        } else {
            uint8x16_t last[IOP_PANEL_COLUMNS];
            _Pragma("GCC unroll 1") for (int i = 0; i < IOP_PANEL_COLUMNS; i++) last[i] =
                load_as_bf16(dtype, columns[i], k, depth - k);
            store_transposed(4, last, panel, MOST_WORDS, 0);
        }
    }
}

void iop_uk_pair_columns_neon_bf16(int32_t dtype, int64_t depth, const void *const *columns, void *panel,
                                   const iop_upcoming *upcoming) {
    WITH_CACHE_TYPE(dtype, pair_columns, depth, columns, panel, upcoming);
}

/* Eight columns of a line. */
INLINE void store_pairs(uint8_t *to, uint8x16_t even, uint8x16_t odd) {
    vst1q_u8(to, interleave(2, false, even, odd));
    vst1q_u8(to + VECTOR_BYTES, interleave(2, true, even, odd));
}

INLINE void pair_rows(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, uint8_t *panels,
                      int64_t panel_bytes, const iop_upcoming *upcoming) {
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, depth / 2);
    for (int64_t k = 0; k < depth; k += 2) {
        const void *even = rows[k], *odd = rows[k + 1];
        uint8_t *to = panels + k / 2 * IOP_LINE_BYTES;
        iop_prefetch_turn(&prefetcher);
        for (int64_t first = 0; first < columns; first += IOP_PANEL_COLUMNS, to += panel_bytes) {
            UNROLL for (int64_t i = 0; i < IOP_PANEL_COLUMNS; i += 2 * LANES) {
                const int64_t left = columns - first - i;
                store_pairs(to + 4 * i, load_as_bf16(dtype, even, first + i, even ? left : 0),
                            load_as_bf16(dtype, odd, first + i, odd ? left : 0));
            }
        }
    }
}

void iop_uk_pair_rows_neon_bf16(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, void *panels,
                                int64_t panel_bytes, const iop_upcoming *upcoming) {
    WITH_CACHE_TYPE(dtype, pair_rows, depth, columns, rows, panels, panel_bytes, upcoming);
}

INLINE void store_paired_lines(void *panel, int64_t k, float_line even, float_line odd) {
    UNROLL for (int i = 0; i < LINE_VECTORS; i += 2)
        store_pairs((uint8_t *)panel + k / 2 * IOP_LINE_BYTES + i * VECTOR_BYTES,
                    to_bf16((twin){even.at[i], even.at[i + 1]}), to_bf16((twin){odd.at[i], odd.at[i + 1]}));
}

void iop_uk_pair_codes_neon_bf16(const iop_code_panel *codes, int64_t steps, void *panel,
                                 const iop_upcoming *upcoming) {
    const iop_prefetcher prefetcher = iop_start_prefetching(upcoming, steps * IOP_PANEL_PLANES);
    WITH_FORMAT(codes->format, decode_steps, *codes, steps, prefetcher, store_paired_lines, panel);
}
