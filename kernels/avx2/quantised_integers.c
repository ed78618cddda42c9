/* Products of integer weights with 8-bit activations. */
#include "avx2/quantised_tiles.h"

#define NARROW_TILE_ROWS 4

/* Joins the following spans to this one while they are whole groups too, and returns how many that makes. */
INLINE int32_t join_groups(const iop_code_product *p, iop_step_span *span) {
    const int64_t steps = span->end - span->first;
    if (steps != p->b.group_steps || steps >= IOP_INTEGER_SPAN_STEPS) return 1;
    const int64_t more = (iop_min(p->steps, iop_round_up(span->end, IOP_INTEGER_SPAN_STEPS)) - span->end) / steps;
    span->group += more;
    span->group_end = span->end += more * steps;
    return (int32_t)more + 1;
}

void iop_uk_multiply_wide_avx2(const iop_code_product *product) {
    const iop_code_product *p = product;
    const int64_t group_bytes = IOP_PANEL_COLUMNS * iop_element_bytes(p->b.scale_dtype);
    code_walk walk = start_walk(IOP_FORMAT_INT8, p, WIDE_TILE_ROWS);
    scaled_spans spans = {.c_bytes = p->c_stride * (int64_t)sizeof(float), .scale_dtype = p->b.scale_dtype};
    for (int64_t first_row = 0, rows; first_row < p->rows; first_row += rows) {
        rows = next_tile_rows(p->rows - first_row, WIDE_TILE_ROWS);
        walk.codes = p->b.codes;
        spans.c = c_row(p, first_row);
        for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
            const int64_t steps = span.end - span.first;
            spans.scales = (const char *)p->b.scales + span.group * group_bytes;
            spans.count = join_groups(p, &span);
            iop_avx2_scaled_tiles[rows - 1](&walk, a_row(p, first_row) + span.first * WIDE_STEP_BYTES, p->a_bytes,
                                            steps, &spans);
        }
    }
}

void iop_uk_sum_wide_avx2(const iop_code_product *product) {
    const iop_code_product *p = product;
    code_walk walk = start_walk(IOP_FORMAT_INT8, p, WIDE_TILE_ROWS);
    for (int64_t first_row = 0, rows; first_row < p->rows; first_row += rows) {
        rows = next_tile_rows(p->rows - first_row, WIDE_TILE_ROWS);
        __m256i sums[2 * WIDE_TILE_ROWS];
        walk.codes = p->b.codes;
        iop_avx2_wide_tiles[rows - 1](&walk, a_row(p, first_row), p->a_bytes, p->steps, sums);
        for (int64_t row = 0; row < rows; row++)
            memcpy((int32_t *)p->c + (first_row + row) * p->c_stride, &sums[2 * row], 2 * sizeof *sums);
    }
}

INLINE __m256i broadcast_32_bits(const void *from) {
    return _mm256_set1_epi32(read_word(from));
}

/* A lane takes 16 products in 16 bits. It may wrap on the way, but with the offset taken out it ends within
 * 16 * 12 * 127. */
INLINE void sum_narrow_step(int32_t format, int64_t rows, const code_walk *walk, const iop_narrow_step *const *x,
                            __m256i sums[][2]) {
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row][0] = sums[row][1] = broadcast_32_bits(x[row]->offsets);
    UNROLL for (int64_t plane = 0; plane < IOP_PANEL_PLANES; plane++) {
        const uint8_t *line = walk->codes + plane * walk->plane_bytes;
        prefetch_quarter(format, walk, plane);
        UNROLL for (int64_t odd = 0; odd < 2; odd++) {
            const __m256i low = nibbles_of(format, load_256(line), odd, IOP_DOUBLED_E2M1_MAX);
            const __m256i high = nibbles_of(format, load_256(line + 32), odd, IOP_DOUBLED_E2M1_MAX);
            UNROLL for (int64_t row = 0; row < rows; row++) {
                const __m256i four = broadcast_32_bits(x[row]->codes + 8 * plane + 4 * odd);
                sums[row][0] = _mm256_add_epi16(sums[row][0], _mm256_maddubs_epi16(low, four));
                PIN(sums[row][0]);
                sums[row][1] = _mm256_add_epi16(sums[row][1], _mm256_maddubs_epi16(high, four));
                PIN(sums[row][1]);
            }
        }
    }
}

INLINE void narrow_tile(int32_t format, bool with_zeros, int64_t rows, const iop_code_product *p, int64_t first_row,
                        code_walk *shared_walk) {
    const iop_code_panel b = p->b;
    code_walk walk = *shared_walk;
    const iop_narrow_step *x[NARROW_TILE_ROWS];
    twin totals[NARROW_TILE_ROWS], scales = all_lanes(0), zeros = all_lanes(0);
    UNROLL for (int64_t row = 0; row < rows; row++) {
        x[row] = (const iop_narrow_step *)a_row(p, first_row + row);
        totals[row] = load_some(IOP_F32, c_row(p, first_row + row), 2 * LANES);
    }
    for (int64_t step = 0, steps = p->steps, group = 0, group_end = 0; step < steps; step++) {
        __m256i sums[NARROW_TILE_ROWS][2];
        sum_narrow_step(format, rows, &walk, x, sums);
        finish_step(format, &walk);
        if (format == IOP_FORMAT_MXFP4 || step == group_end) {
            scales = load_scales(format, &b, group);
            if (with_zeros) zeros = load_negated_zeros(&b, group, IOP_INT4_ZERO);
            group_end += group++ ? b.group_steps : b.first_group_steps;
        }
        UNROLL for (int64_t row = 0; row < rows; row++) {
            const __m256i ones = _mm256_set1_epi16(1);
            twin sum = sums_to_floats(_mm256_madd_epi16(sums[row][0], ones), _mm256_madd_epi16(sums[row][1], ones));
            if (with_zeros) sum = times_plus(zeros, all_lanes(x[row]->sum), sum);
            totals[row] = times_plus(times(sum, scales), all_lanes(x[row]->scale), totals[row]);
            x[row]++;
        }
    }
    UNROLL for (int64_t row = 0; row < rows; row++) store_16(IOP_F32, c_row(p, first_row + row), totals[row]);
    shared_walk->ahead = walk.ahead;
}

#define SPREAD_STEPS 16 /* that leave room in the first-level cache */

/* A place in a panel's groups. */
typedef struct group_walk {
    int64_t next;
    int64_t steps_left;
    twin scales;
    twin negated_zeros;
} group_walk;

INLINE void spread_nibbles(int32_t format, bool with_zeros, const iop_code_panel *b, const uint8_t *codes,
                           group_walk *group, spread_step *to) {
    UNROLL for (int64_t i = 0; i < 2 * IOP_PANEL_PLANES; i++) {
        __m256i nibbles = load_256(codes + i / 2 * b->plane_bytes + i % 2 * 32);
        PIN(nibbles);
        UNROLL for (int64_t odd = 0; odd < 2; odd++) to->quads[i / 2 * 2 + odd][i % 2] =
            nibbles_of(format, nibbles, odd, IOP_DOUBLED_E2M1_MAX);
    }
    if (group->steps_left == 0) {
        group->scales = load_scales(format, b, group->next);
        if (with_zeros) group->negated_zeros = load_negated_zeros(b, group->next, IOP_INT4_ZERO);
        group->steps_left = group->next++ ? b->group_steps : b->first_group_steps;
    }
    group->steps_left--;
    to->scales = group->scales;
    if (with_zeros) to->negated_zeros = group->negated_zeros;
}

/* Many rows share the spreading of the nibbles, and have taller tiles for it. The bits are those of narrow_tile. */
INLINE void multiply_spread(int32_t format, bool with_zeros, const iop_code_product *p) {
    const iop_code_panel b = p->b;
    const int64_t quarter = iop_quarter_bytes(format);
    _Alignas(64) spread_step spread[SPREAD_STEPS];
    group_walk group = {0};
    code_walk walk = {.plane_bytes = b.plane_bytes};
    nibble_job job = {.c_bytes = p->c_stride * (int64_t)sizeof(float), .has_zeros = with_zeros};
    for (int64_t first = 0; first < p->steps; first += SPREAD_STEPS) {
        const int64_t steps = iop_min(SPREAD_STEPS, p->steps - first);
        for (int64_t step = 0; step < steps; step++)
            spread_nibbles(format, with_zeros, &b, b.codes + (first + step) * quarter, &group, &spread[step]);
        const int64_t ahead = first + steps < p->steps ? (first + steps) * quarter : p->next_panel_bytes;
        for (int64_t row = 0, tile = 0, rows; row < p->rows; row += rows, tile++) {
            rows = next_tile_rows(p->rows - row, WIDE_TILE_ROWS);
            walk.codes = (const uint8_t *)spread;
            walk.ahead = (uintptr_t)b.codes + (uintptr_t)(ahead + tile % 2 * 2 * b.plane_bytes);
            job.c = c_row(p, row);
            iop_avx2_nibble_tiles[rows - 1](&walk, a_row(p, row) + first * NARROW_STEP_BYTES, p->a_bytes, steps, &job);
        }
    }
}

INLINE void multiply_narrow(int32_t format, bool with_zeros, const iop_code_product *p) {
    if (p->rows > 2 * NARROW_TILE_ROWS) {
        multiply_spread(format, with_zeros, p);
        return;
    }
    code_walk walk = start_walk(format, p, NARROW_TILE_ROWS);
    for (int64_t row = 0; row < p->rows; row += NARROW_TILE_ROWS) {
        switch (p->rows - row) {
        case 1: narrow_tile(format, with_zeros, 1, p, row, &walk); break;
        case 2: narrow_tile(format, with_zeros, 2, p, row, &walk); break;
        case 3: narrow_tile(format, with_zeros, 3, p, row, &walk); break;
        default: narrow_tile(format, with_zeros, NARROW_TILE_ROWS, p, row, &walk); break;
        }
    }
}

void iop_uk_multiply_narrow_avx2(const iop_code_product *product) {
    if (product->b.format == IOP_FORMAT_MXFP4)
        multiply_narrow(IOP_FORMAT_MXFP4, false, product);
    else if (product->b.zeros)
        multiply_narrow(IOP_FORMAT_INT4, true, product);
    else
        multiply_narrow(IOP_FORMAT_INT4, false, product);
}
