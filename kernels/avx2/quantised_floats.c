/* Quantised panels as floats: decoded into memory, or in registers for a product with a few rows. */
#include "avx2/quantised_tiles.h"

#define FLOAT_TILE_ROWS INT64_C(2)
#define SHARED_TURN 32

/* One code of each pair, sign-extended and shifted to where an f16 has 1/256 of its value, as in widen_bytes. */
INLINE __m256i shift_fp8(__m256i pairs, int64_t odd) {
    return _mm256_maddubs_epi16(_mm256_set1_epi16(odd ? INT16_MIN : 0x80), pairs);
}

INLINE twin widen_halves(__m256i halves) {
    return (twin){_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                  _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
}

INLINE twin decode_fp8(__m256i pairs, int64_t odd) {
    const __m256i shifted = shift_fp8(pairs, odd), carried = _mm256_add_epi16(shifted, _mm256_set1_epi16(0x80));
    return widen_halves(_mm256_xor_si256(shifted, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000))));
}

INLINE __m256 decode_integers(int32_t format, const uint8_t *quarter, int64_t k, int64_t half) {
    if (format == IOP_FORMAT_INT8) {
        const __m256i pairs = _mm256_cvtepi8_epi16(load_128(quarter + k / 2 * 32 + half * 16));
        return _mm256_cvtepi32_ps(k % 2 ? _mm256_srai_epi32(pairs, 16)
                                        : _mm256_madd_epi16(pairs, _mm256_set1_epi32(1)));
    }
    const __m256i codes = load_256(quarter + half * 32);
    if (format == IOP_FORMAT_INT4)
        return _mm256_cvtepi32_ps(_mm256_and_si256(_mm256_srli_epi32(codes, (int)(4 * k)), _mm256_set1_epi32(15)));
    const __m256i bytes = nibbles_of(format, codes, k % 2, 0);
    return _mm256_cvtepi32_ps(_mm256_srai_epi32(_mm256_slli_epi32(bytes, (int)(24 - k / 2 * 8)), 24));
}

/* The values at depth k of a quarter, without their scales. */
INLINE twin decode_line(int32_t format, const uint8_t *quarter, int64_t k, twin negated_zeros) {
    if (format == IOP_FORMAT_FP8) return decode_fp8(load_256(quarter + k / 2 * 32), k % 2);
    const twin values = {decode_integers(format, quarter, k, 0), decode_integers(format, quarter, k, 1)};
    return format == IOP_FORMAT_INT4 ? plus(values, negated_zeros) : values;
}

INLINE twin zeros_of(int32_t format, const iop_code_panel *b, int64_t group) {
    return format == IOP_FORMAT_INT4 ? load_negated_zeros(b, group, 0) : all_lanes(0);
}

INLINE twin scales_of(int32_t format, const iop_code_panel *b, int64_t group) {
    const twin scales = load_scales(format, b, group);
    return format == IOP_FORMAT_FP8 ? times(scales, all_lanes(256)) : scales;
}

INLINE void decode_panel(int32_t format, iop_code_panel b, int64_t steps, iop_panels to) {
    float *round = to.data;
    for (iop_step_span span = {0}; iop_next_span(&b, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const twin scales = scales_of(format, &b, span.group), zeros = zeros_of(format, &b, span.group);
        for (int64_t step = span.first; step < span.end; step++) {
            for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++, round += IOP_PANEL_STEP) {
                const uint8_t *quarter = b.codes + plane * b.plane_bytes + step * iop_quarter_bytes(format);
                UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++)
                    store_16(IOP_F32, round + iop_panel_offset(&to, k, 0),
                             times(decode_line(format, quarter, k, zeros), scales));
            }
        }
    }
}

void iop_uk_decode_panel_avx2(const iop_code_panel *panel, int64_t steps, const iop_panels *to) {
    WITH_FORMAT(panel->format, decode_panel, *panel, steps, *to);
}

/* Even and odd depths have their own sums, since one chain would wait on itself. */
INLINE void add_quarter(int32_t format, int64_t rows, const uint8_t *quarter, twin zeros, const float *x,
                        int64_t x_stride, twin sums[][2]) {
    UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) {
        const twin values = decode_line(format, quarter, k, zeros);
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row][k % 2] =
            times_plus(values, all_lanes(x[row * x_stride + k]), sums[row][k % 2]);
    }
}

/* The largest codes met in each lane, of which the two NaNs are the greatest. */
typedef struct largest_codes {
    __m256i as_signed;
    __m256i as_unsigned;
} largest_codes;

/* Converting f16 is half again as fast from memory as from a register, so the values pass through `halves`. NaN reads
 * as 480, and is made up for afterwards. */
INLINE void fp8_as_halves(const uint8_t *quarter, largest_codes *largest, __m256i halves[IOP_QUARTER_DEPTH]) {
    UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k += 2) {
        __m256i pairs = load_256(quarter + k * IOP_PANEL_COLUMNS);
        PIN(pairs);
        largest->as_signed = _mm256_max_epi8(largest->as_signed, pairs);
        largest->as_unsigned = _mm256_max_epu8(largest->as_unsigned, pairs);
        UNROLL for (int64_t odd = 0; odd < 2; odd++) halves[k + odd] =
            _mm256_and_si256(shift_fp8(pairs, odd), _mm256_set1_epi16(~0x4000));
    }
}

INLINE void add_fp8_quarter(int64_t rows, const uint8_t *quarter, largest_codes *largest, const float *x,
                            int64_t x_stride, twin sums[][2]) {
    __m256i halves[IOP_QUARTER_DEPTH];
    fp8_as_halves(quarter, largest, halves);
    __asm__("" : "+m"(halves));
    UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) {
        const twin values = load_some(IOP_F16, &halves[k], 2 * LANES);
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row][k % 2] =
            times_plus(values, all_lanes(x[row * x_stride + k]), sums[row][k % 2]);
    }
}

/* NaN in the columns that met one, else 0. */
INLINE twin nans_of(largest_codes largest) {
    const __m256i met = _mm256_or_si256(_mm256_cmpeq_epi8(largest.as_signed, _mm256_set1_epi8(INT8_MAX)),
                                        _mm256_cmpeq_epi8(largest.as_unsigned, _mm256_set1_epi8(-1)));
    return widen_halves(_mm256_or_si256(met, _mm256_slli_epi16(met, 8)));
}

INLINE void float_tile(int32_t format, int64_t rows, const iop_code_product *p, int64_t first_row,
                       code_walk *shared_walk) {
    code_walk walk = *shared_walk;
    const int64_t x_stride = p->a_bytes / (int64_t)sizeof(float);
    const float *x = (const float *)p->a + first_row * x_stride;
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        const twin zeros = zeros_of(format, &p->b, span.group);
        twin sums[FLOAT_TILE_ROWS][2];
        largest_codes largest = {_mm256_setzero_si256(), _mm256_setzero_si256()};
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row][0] = sums[row][1] = all_lanes(0);
        for (int64_t step = span.first; step < span.end; step++) {
            UNROLL for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++, x += IOP_QUARTER_DEPTH) {
                prefetch_quarter(format, &walk, plane);
                const uint8_t *quarter = walk.codes + plane * walk.plane_bytes;
                if (format == IOP_FORMAT_FP8)
                    add_fp8_quarter(rows, quarter, &largest, x, x_stride, sums);
                else
                    add_quarter(format, rows, quarter, zeros, x, x_stride, sums);
            }
            finish_step(format, &walk);
        }
        twin scales = scales_of(format, &p->b, span.group);
        if (format == IOP_FORMAT_FP8) scales = plus(scales, nans_of(largest));
        UNROLL for (int64_t row = 0; row < rows; row++)
            add_to_row(c_row(p, first_row + row), plus(sums[row][0], sums[row][1]), scales);
    }
    shared_walk->ahead = walk.ahead;
}

/* Many rows share a span that is decoded once. They give float_tile's bits, which batch_invariant needs. */
typedef struct decoded_span {
    twin lines[2][IOP_FLOAT_SPAN_STEPS * IOP_STEP_DEPTH / 2]; /* the even depths, and the odd */
    twin scales;
    int64_t depth;
} decoded_span;

INLINE void decode_span(int32_t format, const iop_code_panel *b, iop_step_span span, code_walk *walk,
                        decoded_span *to) {
    const twin zeros = zeros_of(format, b, span.group);
    largest_codes largest = {_mm256_setzero_si256(), _mm256_setzero_si256()};
    int64_t pairs = 0;
    for (int64_t step = span.first; step < span.end; step++) {
        for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++) {
            prefetch_quarter(format, walk, plane);
            const uint8_t *quarter = walk->codes + plane * walk->plane_bytes;
            __m256i halves[IOP_QUARTER_DEPTH];
            if (format == IOP_FORMAT_FP8) fp8_as_halves(quarter, &largest, halves);
            UNROLL for (int64_t k = 0; k < IOP_QUARTER_DEPTH; k++) to->lines[k % 2][pairs + k / 2] =
                format == IOP_FORMAT_FP8 ? widen_halves(halves[k]) : decode_line(format, quarter, k, zeros);
            pairs += IOP_QUARTER_DEPTH / 2;
        }
        finish_step(format, walk);
    }
    to->depth = 2 * pairs;
    to->scales = scales_of(format, b, span.group);
    if (format == IOP_FORMAT_FP8) to->scales = plus(to->scales, nans_of(largest));
}

/* As an intrinsic, gcc would move twelve sums between registers until some spill. */
INLINE void add_in_place(vector *sum, vector a, vector b) {
    __asm__ volatile("vfmadd231ps %1, %2, %0" : "+x"(*sum) : "x"(a), "x"(b));
}

/* Every other depth from `x`. */
INLINE void sum_half(int64_t rows, const twin *line, int64_t depth, const float *x, int64_t x_bytes, twin *sums) {
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row] = all_lanes(0);
    row_walk walk = start_rows(rows, x, x_bytes);
    for (int64_t done = 0; done < depth; done += SHARED_TURN, line += SHARED_TURN / 2) {
        UNROLL for (int64_t k = 0; k < SHARED_TURN; k += 2) {
            const twin values = line[k / 2];
            UNROLL for (int64_t row = 0; row < rows; row++) {
                const vector factor = _mm256_broadcast_ss(in_row(&walk, row, k * (int64_t)sizeof *x));
                add_in_place(&sums[row].low, values.low, factor);
                add_in_place(&sums[row].high, values.high, factor);
            }
        }
        advance_rows(rows, &walk, SHARED_TURN * (int64_t)sizeof *x);
    }
}

INLINE void shared_tile(int64_t rows, const decoded_span *b, const iop_code_product *p, int64_t row, int64_t step) {
    const float *x = (const float *)a_row(p, row) + step * IOP_STEP_DEPTH;
    twin even[SHORT_ROWS], odd[SHORT_ROWS];
    sum_half(rows, b->lines[0], b->depth, x, p->a_bytes, even);
    twin waiting[SHORT_ROWS];
    UNROLL for (int64_t i = 0; i < rows; i++) waiting[i] = even[i];
    __asm__("" : "+m"(waiting));
    sum_half(rows, b->lines[1], b->depth, x + 1, p->a_bytes, odd);
    UNROLL for (int64_t i = 0; i < rows; i++) add_to_row(c_row(p, row + i), plus(waiting[i], odd[i]), b->scales);
}

static void add_span(const decoded_span *b, const iop_code_product *p, int64_t step) {
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, SHORT_ROWS);
        switch (rows) {
        case 3: shared_tile(3, b, p, row, step); break;
        case 4: shared_tile(4, b, p, row, step); break;
        case 5: shared_tile(5, b, p, row, step); break;
        default: shared_tile(SHORT_ROWS, b, p, row, step); break;
        }
    }
}

/* One copy for all formats, and out of line, so that the stack holds one span and only for many rows. */
__attribute__((noinline)) static void multiply_many_rows(const iop_code_product *p) {
    code_walk walk = start_walk(p->b.format, p, p->rows);
    walk.ahead = (uintptr_t)p->b.codes + (uintptr_t)p->next_panel_bytes;
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        decoded_span decoded;
        WITH_FORMAT(p->b.format, decode_span, &p->b, span, &walk, &decoded);
        add_span(&decoded, p, span.first);
    }
}

INLINE void multiply_floats(int32_t format, const iop_code_product *p) {
    code_walk walk = start_walk(format, p, FLOAT_TILE_ROWS);
    int64_t row = 0;
    for (; row + FLOAT_TILE_ROWS <= p->rows; row += FLOAT_TILE_ROWS)
        float_tile(format, FLOAT_TILE_ROWS, p, row, &walk);
    if (row < p->rows) float_tile(format, 1, p, row, &walk);
}

void iop_uk_multiply_floats_avx2(const iop_code_product *product) {
    if (product->rows > 2 * FLOAT_TILE_ROWS)
        multiply_many_rows(product);
    else
        WITH_FORMAT(product->b.format, multiply_floats, product);
}
