/* The operands of words.h in plain C, for an instruction set that brings only its products. */
#include "words.h"

#include "generic/generic.h"

#define WIDTH IOP_PANEL_COLUMNS

static const void *value_at(int32_t dtype, const void *values, int64_t index) {
    return (const char *)values + index * iop_element_bytes(dtype);
}

/* n is at most a step. */
static void round_step(int32_t dtype, int64_t n, const void *from, uint16_t to[IOP_PAIR_DEPTH]) {
    float values[IOP_PAIR_DEPTH];
    memset(to, 0, IOP_LINE_BYTES);
    if (dtype == IOP_BF16) {
        memcpy(to, from, (size_t)n * sizeof *to);
        return;
    }
    iop_uk_widen_generic(dtype, n, from, values);
    iop_uk_narrow_generic(IOP_BF16, n, values, to);
}

void iop_uk_pair_row_generic(int32_t dtype, int64_t n, const void *from, void *to) {
    for (int64_t k = 0; k < n; k += IOP_PAIR_DEPTH)
        round_step(dtype, iop_min(IOP_PAIR_DEPTH, n - k), value_at(dtype, from, k), (uint16_t *)to + k);
}

void iop_uk_pair_columns_generic(int32_t dtype, int64_t depth, const void *const *columns, void *panel,
                                 const iop_upcoming *upcoming) {
    (void)upcoming;
    for (int64_t first = 0; first < depth; first += IOP_PAIR_DEPTH) {
        for (int64_t column = 0; column < WIDTH; column++) {
            uint16_t step[IOP_PAIR_DEPTH];
            round_step(dtype, iop_min(IOP_PAIR_DEPTH, depth - first), value_at(dtype, columns[column], first), step);
            for (int64_t k = 0; k < IOP_PAIR_DEPTH; k += 2)
                memcpy((uint16_t *)panel + iop_pair_offset(first + k, column), step + k, 2 * sizeof *step);
        }
    }
}

void iop_uk_pair_rows_generic(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, void *panels,
                              int64_t panel_bytes, const iop_upcoming *upcoming) {
    (void)upcoming;
    for (int64_t first = 0; first < columns; first += WIDTH, panels = (char *)panels + panel_bytes) {
        for (int64_t k = 0; k < depth; k++) {
            uint16_t values[IOP_PAIR_DEPTH] = {0};
            if (rows[k]) round_step(dtype, iop_min(WIDTH, columns - first), value_at(dtype, rows[k], first), values);
            for (int64_t column = 0; column < WIDTH; column++)
                ((uint16_t *)panels)[iop_pair_offset(k, column)] = values[column];
        }
    }
}

static float largest_magnitude(int32_t dtype, int64_t n, const void *from) {
    uint32_t largest = 0; /* magnitudes are ordered as their bits are, and NaN comes last */
    for (int64_t i = 0; i < n; i++) {
        const uint32_t bits = iop_f32_bits(fabsf(iop_scale_at(dtype, from, i)));
        largest = bits > largest ? bits : largest;
    }
    return iop_f32_from_bits(largest);
}

float iop_uk_quad_row_generic(int32_t dtype, int64_t n, const void *from, void *to) {
    const iop_rounding rounding = iop_rounding_for(largest_magnitude(dtype, n, from));
    for (int64_t i = 0; i < iop_round_up(n, IOP_QUAD_DEPTH); i++)
        ((int8_t *)to)[i] = iop_f32_to_i8(i < n ? iop_scale_at(dtype, from, i) * rounding.boost * rounding.inverse : 0);
    return rounding.scale;
}

void iop_uk_quad_codes_generic(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming) {
    (void)upcoming;
    const int64_t depth = steps * IOP_STEP_DEPTH;
    for (int64_t k = 0; k < depth; k += 2) {
        const uint8_t *from = iop_code_at(codes, 0, k);
        for (int64_t column = 0; column < WIDTH; column++)
            memcpy((char *)panel + k / 4 * IOP_LINE_BYTES + 4 * column + k % 4, from + 2 * column, 2);
    }
    memset((char *)panel + depth * WIDTH, 0, (size_t)(steps % 2 * IOP_STEP_BYTES / 2));
}
