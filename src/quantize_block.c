#include "quantize_block.h"

#include <float.h>

/* Below this, no code times its scale overflows f32. */
#define LARGEST_QUANTIZED 0x1p126f

typedef struct block {
    const iop_tensor *values;
    const iop_weight_piece *piece;
    int64_t matrix;
    int64_t first_row, end_row;
    int64_t first_column, end_column;
    int64_t index[2]; /* among the scales */
} block;

typedef struct range {
    float low;
    float high;
} range;

typedef struct coding {
    float scale;
    float zero;
} coding;

static int64_t offset_of(const iop_tensor *tensor, int64_t matrix, int64_t row) {
    return matrix * tensor->strides[0] + row * tensor->strides[1];
}

static float larger(float a, float b) {
    return a > b ? a : b;
}

static float smaller(float a, float b) {
    return a < b ? a : b;
}

static float largest_of_type(int32_t dtype) {
    if (dtype == IOP_F16) return iop_f16_to_f32(0x7bff);
    return dtype == IOP_BF16 ? iop_bf16_to_f32(0x7f7f) : FLT_MAX;
}

/* How many times its scale a block's largest magnitude is, at the least. */
static float steps_to_largest(const iop_weight *weight) {
    if (weight->format == IOP_FORMAT_INT8) return IOP_I8_MAX;
    if (weight->format == IOP_FORMAT_FP8) return IOP_FP8_MAX;
    return iop_present(&weight->pieces->zero) ? 7.5f : 8;
}

float iop_quantize_limit(const iop_weight *weight) {
    if (weight->format == IOP_FORMAT_DENSE) return largest_of_type(weight->dtype);
    return weight->pieces->scale.dtype == IOP_F16 ? largest_of_type(IOP_F16) * steps_to_largest(weight)
                                                  : LARGEST_QUANTIZED;
}

/* Holds 0. */
static range range_of(const block *b) {
    range found = {0, 0};
    for (int64_t row = b->first_row; row < b->end_row; row++) {
        const int64_t start = offset_of(b->values, b->matrix, row);
        for (int64_t column = b->first_column; column < b->end_column; column++) {
            const float value = iop_float_at(b->values, start + column);
            found = (range){smaller(found.low, value), larger(found.high, value)};
        }
    }
    return found;
}

static int64_t entry_of(const block *b, const iop_tensor *entries) {
    return offset_of(entries, b->matrix, b->index[0]) + b->index[1];
}

/* Returns the scale as stored. A subnormal one is rounded away from 0, since too small a scale clips values. */
static float store_scale(const block *b, double exact) {
    const iop_tensor *scales = &b->piece->scale;
    const int64_t entry = entry_of(b, scales);
    iop_set_float(scales, entry, (float)exact);
    if (fabsf(iop_float_at(scales, entry)) < fabs(exact) * (1 - 0x1p-8)) {
        if (scales->dtype == IOP_F32)
            iop_set_float(scales, entry, iop_f32_from_bits(iop_f32_bits((float)exact) + 1));
        else
            ((uint16_t *)scales->data)[entry]++;
    }
    return iop_float_at(scales, entry);
}

static float in_steps(float value, float scale) {
    return scale == 0 ? 0 : value / scale;
}

static uint8_t nearest_int4(float steps, float zero) {
    return (uint8_t)iop_min(15, iop_max(0, lrintf(steps) + (int64_t)zero));
}

/* Ties go to the even code. */
static uint8_t nearest_e2m1(float steps) {
    const float m = fabsf(steps);
    const int code = (m > 0.25f) + (m >= 0.75f) + (m > 1.25f) + (m >= 1.75f) + (m > 2.5f) + (m >= 3.5f) + (m > 5);
    return (uint8_t)(code | (signbit(steps) ? 8 : 0));
}

static double mxfp4_error(const block *b, int exponent) {
    const float scale = ldexpf(1, exponent), inverse = ldexpf(1, -exponent);
    const int64_t start = offset_of(b->values, b->matrix, b->first_row);
    double sum = 0;
    for (int64_t column = b->first_column; column < b->end_column; column++) {
        const float magnitude = fabsf(iop_float_at(b->values, start + column));
        const double error = magnitude - iop_e2m1_magnitudes[nearest_e2m1(magnitude * inverse)] * scale;
        sum += error * error;
    }
    return sum;
}

/* The best scale puts the largest magnitude in [2, 16): a coarser one adds no useful code, and a finer one clips more
 * than 31 other values can gain. */
static coding choose_mxfp4(const block *b, float largest) {
    const int middle = largest < FLT_MIN ? -127 : ilogbf(largest) - 2;
    int best = -127;
    double least = INFINITY;
    for (int i = 0; i < 3; i++) {
        const int exponent = (int)iop_max(-127, middle + (i == 2 ? -1 : i));
        const double error = mxfp4_error(b, exponent);
        if (error < least) least = error, best = exponent;
    }
    *(uint8_t *)iop_at(&b->piece->scale, entry_of(b, &b->piece->scale)) = (uint8_t)(best + 127);
    return (coding){.scale = ldexpf(1, best)};
}

static coding choose_int4(const block *b, range r) {
    if (!iop_present(&b->piece->zero)) return (coding){store_scale(b, (r.high > -r.low ? r.high : r.low) / -8.0), 8};
    const float scale = store_scale(b, ((double)r.high - r.low) / 15);
    const uint8_t zero = nearest_int4(in_steps(-r.low, scale), 0);
    *(uint8_t *)iop_at(&b->piece->zero, entry_of(b, &b->piece->zero)) = zero;
    return (coding){scale, zero};
}

/* Also writes the block's scale and zero. */
static coding choose_coding(const block *b, const iop_weight *weight) {
    const range r = range_of(b);
    const float largest = larger(-r.low, r.high);
    if (weight->format == IOP_FORMAT_MXFP4) return choose_mxfp4(b, largest);
    if (weight->format == IOP_FORMAT_INT4) return choose_int4(b, r);
    return (coding){.scale = store_scale(b, (double)largest / steps_to_largest(weight))};
}

/* A low nibble is always written before the high one beside it. */
static void write_row(const block *b, int32_t format, coding c, int64_t row) {
    const int64_t start = offset_of(b->values, b->matrix, row);
    uint8_t *codes = iop_at(&b->piece->weight, offset_of(&b->piece->weight, b->matrix, row));
    for (int64_t column = b->first_column; column < b->end_column; column++) {
        const float steps = in_steps(iop_float_at(b->values, start + column), c.scale);
        if (format == IOP_FORMAT_INT8 || format == IOP_FORMAT_FP8) {
            codes[column] = format == IOP_FORMAT_INT8 ? (uint8_t)iop_f32_to_i8(steps) : iop_f32_to_fp8(steps);
        } else {
            const uint8_t nibble = format == IOP_FORMAT_INT4 ? nearest_int4(steps, c.zero) : nearest_e2m1(steps);
            codes[column / 2] = column % 2 ? (uint8_t)(codes[column / 2] | nibble << 4) : nibble;
        }
    }
}

void iop_quantize_blocks(const iop_tensor *values, const iop_weight *weight, int64_t matrix, int64_t row_block) {
    const int64_t height = iop_min(weight->scale_block[0], weight->rows);
    const int64_t width = iop_min(weight->scale_block[1], weight->columns);
    block b = {.values = values, .piece = weight->pieces, .matrix = matrix, .index = {row_block, 0}};
    b.first_row = row_block * height;
    b.end_row = iop_min(b.first_row + height, weight->rows);
    for (; b.first_column < weight->columns; b.first_column += width, b.index[1]++) {
        b.end_column = iop_min(b.first_column + width, weight->columns);
        const coding c = choose_coding(&b, weight);
        for (int64_t row = b.first_row; row < b.end_row; row++)
            write_row(&b, weight->format, c, row);
    }
}
