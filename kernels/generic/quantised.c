/* Quantised products in plain C. A step of b is decoded once, and then meets several rows of a. */
#include "words.h"

#define WIDTH IOP_PANEL_COLUMNS
#define TILE_ROWS 16

/* Magnitudes are ordered as their bits are, and NaN comes last. */
static iop_rounding rounding_of(int64_t n, const float *x) {
    uint32_t largest = 0;
    for (int64_t i = 0; i < n; i++) {
        const uint32_t bits = iop_f32_bits(fabsf(x[i]));
        largest = bits > largest ? bits : largest;
    }
    return iop_rounding_for(iop_f32_from_bits(largest));
}

static int8_t code_of(float x, iop_rounding rounding) {
    return iop_f32_to_i8(x * rounding.boost * rounding.inverse);
}

void iop_uk_round_wide_generic(int64_t steps, const float *x, iop_wide_step *to) {
    const iop_rounding rounding = rounding_of(steps * IOP_STEP_DEPTH, x);
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH) {
        for (int64_t k = 0; k < IOP_STEP_DEPTH; k++)
            to[step].codes[k] = (int16_t)code_of(x[k], rounding);
        to[step].scale = rounding.scale;
    }
}

static int64_t narrow_place(int64_t k) {
    return k / 8 * 8 + k % 2 * 4 + k % 8 / 2;
}

void iop_uk_round_narrow_generic(int32_t format, int64_t steps, const float *x, iop_narrow_step *to) {
    for (int64_t step = 0; step < steps; step++, x += IOP_STEP_DEPTH, to++) {
        const iop_rounding rounding = rounding_of(IOP_STEP_DEPTH, x);
        int32_t sums[2] = {0};
        for (int64_t k = 0; k < IOP_STEP_DEPTH; k++) {
            const int64_t place = narrow_place(k);
            to->codes[place] = code_of(x[k], rounding);
            sums[place / 2 % 2] += to->codes[place];
        }
        to->scale = rounding.scale;
        to->sum = (float)(sums[0] + sums[1]);
        for (int half = 0; half < 2; half++)
            to->offsets[half] = (int16_t)(-iop_nibble_offset(format) * sums[half]);
    }
}

void iop_uk_pack_codes_generic(int64_t bytes, const void *const *rows, int64_t ahead, const iop_code_panel *panel) {
    (void)ahead;
    const iop_code_panel to = *panel;
    const int64_t padded = iop_round_up(bytes, iop_code_bytes(to.format, IOP_STEP_DEPTH));
    for (int64_t byte = 0; byte < padded; byte++) {
        uint8_t *line = iop_code_at(&to, 0, byte);
        for (int64_t n = 0; n < WIDTH; n++)
            line[n * iop_word_bytes(to.format)] = byte < bytes ? ((const uint8_t *)rows[n])[byte] : 0;
    }
}

/* The values at depth k, without their scales. */
static void decode_line(const iop_code_panel *b, int64_t group, int64_t k, float values[WIDTH]) {
    static const float doubled[16] = {IOP_DOUBLED_E2M1};
    const uint8_t *line = iop_code_at(b, 0, iop_code_bytes(b->format, k));
    const int shift = k % 2 ? 4 : 0;
    if (b->format == IOP_FORMAT_INT8) {
        for (int64_t n = 0; n < WIDTH; n++)
            values[n] = (int8_t)line[2 * n];
    } else if (b->format == IOP_FORMAT_FP8) {
        for (int64_t n = 0; n < WIDTH; n++)
            values[n] = iop_fp8_to_f32(line[2 * n]);
    } else if (b->format == IOP_FORMAT_MXFP4) {
        for (int64_t n = 0; n < WIDTH; n++)
            values[n] = doubled[line[4 * n] >> shift & 15];
    } else {
        for (int64_t n = 0; n < WIDTH; n++)
            values[n] = (float)((line[4 * n] >> shift & 15) - (b->zeros ? b->zeros[group * WIDTH + n] : IOP_INT4_ZERO));
    }
}

static void read_scales(const iop_code_panel *b, int64_t group, float scales[WIDTH]) {
    for (int64_t n = 0; n < WIDTH; n++)
        scales[n] = iop_scale_at(b->scale_dtype, b->scales, group * WIDTH + n);
}

void iop_uk_decode_panel_generic(const iop_code_panel *panel, int64_t steps, const iop_panels *to) {
    for (iop_step_span span = {0}; iop_next_span(panel, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        float scales[WIDTH];
        read_scales(panel, span.group, scales);
        for (int64_t k = span.first * IOP_STEP_DEPTH; k < span.end * IOP_STEP_DEPTH; k++) {
            float *values = (float *)to->data + iop_panel_offset(to, k, 0);
            decode_line(panel, span.group, k, values);
            for (int64_t n = 0; n < WIDTH; n++)
                values[n] *= scales[n];
        }
    }
}

void iop_uk_pair_codes_generic(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming) {
    (void)upcoming;
    for (iop_step_span span = {0}; iop_next_span(codes, steps, IOP_FLOAT_SPAN_STEPS, &span);) {
        float scales[WIDTH], values[WIDTH];
        read_scales(codes, span.group, scales);
        for (int64_t k = span.first * IOP_STEP_DEPTH; k < span.end * IOP_STEP_DEPTH; k++) {
            decode_line(codes, span.group, k, values);
            for (int64_t n = 0; n < WIDTH; n++)
                ((uint16_t *)panel)[iop_pair_offset(k, n)] = iop_f32_to_bf16(values[n] * scales[n]);
        }
    }
}

/* Gives a step of one row of a as floats, and returns its scale. */
typedef float read_step_fn(const void *row, int64_t step, float x[IOP_STEP_DEPTH]);

static float read_float_step(const void *row, int64_t step, float x[IOP_STEP_DEPTH]) {
    memcpy(x, (const float *)row + step * IOP_STEP_DEPTH, IOP_STEP_DEPTH * sizeof *x);
    return 1;
}

static float read_wide_step(const void *row, int64_t step, float x[IOP_STEP_DEPTH]) {
    const iop_wide_step *from = (const iop_wide_step *)row + step;
    for (int64_t k = 0; k < IOP_STEP_DEPTH; k++)
        x[k] = from->codes[k];
    return from->scale;
}

static float read_narrow_step(const void *row, int64_t step, float x[IOP_STEP_DEPTH]) {
    const iop_narrow_step *from = (const iop_narrow_step *)row + step;
    for (int64_t k = 0; k < IOP_STEP_DEPTH; k++)
        x[k] = from->codes[narrow_place(k)];
    return from->scale;
}

typedef struct tile {
    int64_t first_row;
    int64_t rows;
    float sums[TILE_ROWS][WIDTH];
    float x_scales[TILE_ROWS];
} tile;

/* A span of integer products stays within 2^24, so floats sum it exactly. */
static void sum_span(const iop_code_product *p, read_step_fn *read_step, const iop_step_span *span, tile *t) {
    memset(t->sums, 0, (size_t)t->rows * sizeof t->sums[0]);
    for (int64_t step = span->first; step < span->end; step++) {
        float b[IOP_STEP_DEPTH][WIDTH], x[IOP_STEP_DEPTH], sums[WIDTH];
        for (int64_t k = 0; k < IOP_STEP_DEPTH; k++)
            decode_line(&p->b, span->group, step * IOP_STEP_DEPTH + k, b[k]);
        for (int64_t row = 0; row < t->rows; row++) {
            t->x_scales[row] = read_step((const char *)p->a + (t->first_row + row) * p->a_bytes, step, x);
            memcpy(sums, t->sums[row], sizeof sums);
            for (int64_t k = 0; k < IOP_STEP_DEPTH; k++) {
#pragma GCC unroll 16
                for (int n = 0; n < WIDTH; n++)
                    sums[n] += x[k] * b[k][n];
            }
            memcpy(t->sums[row], sums, sizeof sums);
        }
    }
}

typedef void add_tile_fn(const iop_code_product *p, const iop_step_span *span, const tile *t);

static void add_scaled(const iop_code_product *p, const iop_step_span *span, const tile *t) {
    float scales[WIDTH];
    read_scales(&p->b, span->group, scales);
    for (int64_t row = 0; row < t->rows; row++) {
        float *c = (float *)p->c + (t->first_row + row) * p->c_stride;
        for (int64_t n = 0; n < WIDTH; n++)
            c[n] += t->sums[row][n] * scales[n] * t->x_scales[row];
    }
}

static void add_integers(const iop_code_product *p, const iop_step_span *span, const tile *t) {
    for (int64_t row = 0; row < t->rows; row++) {
        int32_t *c = (int32_t *)p->c + (t->first_row + row) * p->c_stride;
        for (int64_t n = 0; n < WIDTH; n++)
            c[n] = (span->first ? c[n] : 0) + (int32_t)t->sums[row][n];
    }
}

static void multiply(const iop_code_product *p, read_step_fn *read_step, int64_t span_steps, add_tile_fn *add_tile) {
    for (tile t = {0}; t.first_row < p->rows; t.first_row += TILE_ROWS) {
        t.rows = iop_min(TILE_ROWS, p->rows - t.first_row);
        for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, span_steps, &span);) {
            sum_span(p, read_step, &span, &t);
            add_tile(p, &span, &t);
        }
    }
}

void iop_uk_multiply_floats_generic(const iop_code_product *product) {
    multiply(product, read_float_step, IOP_FLOAT_SPAN_STEPS, add_scaled);
}

void iop_uk_multiply_wide_generic(const iop_code_product *product) {
    multiply(product, read_wide_step, IOP_INTEGER_SPAN_STEPS, add_scaled);
}

void iop_uk_multiply_narrow_generic(const iop_code_product *product) {
    multiply(product, read_narrow_step, 1, add_scaled);
}

void iop_uk_sum_wide_generic(const iop_code_product *product) {
    multiply(product, read_wide_step, IOP_INTEGER_SPAN_STEPS, add_integers);
}
