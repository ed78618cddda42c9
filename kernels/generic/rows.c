/* The kernels that read and write rows of any float type. They widen a piece of a row at a time. */
#include "common/tensor_access.h"
#include "generic/generic.h"

#define PIECE 128
#define LANES 8 /* partial sums, which a compiler can keep in vectors */

static void *place(const iop_rows *rows, int64_t row, int64_t column) {
    return (char *)rows->data + (row * rows->stride + column) * iop_element_bytes(rows->dtype);
}

static void read_norm_input(const iop_norm *norm, int64_t row, int64_t first, int64_t n, float y[PIECE]) {
    iop_uk_widen_generic(norm->x.dtype, n, place(&norm->x, row, first), y);
    if (!norm->residual.data) return;
    float residual[PIECE];
    iop_uk_widen_generic(norm->residual.dtype, n, place(&norm->residual, row, first), residual);
    iop_uk_blend_generic(n, 1, residual, 1, y);
}

static float inverse_rms(const iop_norm *norm, int64_t row) {
    double total = 0;
    for (int64_t first = 0; first < norm->length; first += PIECE) {
        float y[PIECE] = {0}, sums[LANES] = {0};
        read_norm_input(norm, row, first, iop_min(PIECE, norm->length - first), y);
        for (int i = 0; i < PIECE; i += LANES) {
            for (int lane = 0; lane < LANES; lane++)
                sums[lane] += y[i + lane] * y[i + lane];
        }
        for (int lane = 0; lane < LANES; lane++)
            total += sums[lane];
    }
    return (float)(1 / sqrt(total / (double)norm->length + norm->eps));
}

void iop_uk_rms_norm_generic(const iop_norm *norm) {
    for (int64_t row = 0; row < norm->rows; row++) {
        const float factor = inverse_rms(norm, row);
        for (int64_t first = 0; first < norm->length; first += PIECE) {
            const int64_t n = iop_min(PIECE, norm->length - first);
            float y[PIECE];
            read_norm_input(norm, row, first, n, y);
            if (norm->residual.data)
                iop_uk_narrow_generic(norm->residual.dtype, n, y, place(&norm->residual, row, first));
            for (int64_t i = 0; i < n; i++) {
                y[i] = y[i] * factor * (norm->weight ? norm->weight[first + i] : 1);
                if (norm->bias) y[i] += norm->bias[first + i];
            }
            iop_uk_narrow_generic(norm->out.dtype, n, y, place(&norm->out, row, first));
        }
    }
}

/* n values of a head from `first`, normalised if that is asked. */
static void read_head(const iop_rotation *r, int64_t head, float factor, int64_t first, int64_t n, float *values) {
    iop_uk_widen_generic(r->x.dtype, n, place(&r->x, head, first), values);
    for (int64_t i = 0; r->normalize && i < n; i++)
        values[i] *= factor * (r->weight ? r->weight[first + i] : 1);
}

static void rotate_pairs(const iop_rotation *r, int64_t head, float factor, int64_t first, int64_t n) {
    const bool half = r->style == IOP_ROPE_HALF;
    const int64_t columns[2] = {half ? first : 2 * first, half ? first + r->pairs : 2 * first + n};
    const int64_t step = half ? 1 : 2, partner = half ? n : 1;
    float values[2 * PIECE];
    for (int side = 0; side < 2; side++)
        read_head(r, head, factor, columns[side], n, values + side * n);
    for (int64_t i = 0; i < n; i++) {
        const float a = values[i * step], b = values[i * step + partner], c = r->cos[first + i], s = r->sin[first + i];
        values[i * step] = a * c - b * s;
        values[i * step + partner] = b * c + a * s;
    }
    for (int side = 0; side < 2; side++)
        iop_uk_narrow_generic(r->out.dtype, n, values + side * n, place(&r->out, head, columns[side]));
}

void iop_uk_rope_generic(const iop_rotation *rotation) {
    const iop_rotation *r = rotation;
    const iop_norm norm = {.length = r->size, .x = r->x, .eps = r->eps};
    for (int64_t head = 0; head < r->heads; head++) {
        const float factor = r->normalize ? inverse_rms(&norm, head) : 1;
        for (int64_t first = 0; first < r->pairs; first += PIECE)
            rotate_pairs(r, head, factor, first, iop_min(PIECE, r->pairs - first));
        for (int64_t first = 2 * r->pairs; r->x.data != r->out.data && first < r->size; first += PIECE) {
            const int64_t n = iop_min(PIECE, r->size - first);
            float values[PIECE];
            read_head(r, head, factor, first, n, values);
            iop_uk_narrow_generic(r->out.dtype, n, values, place(&r->out, head, first));
        }
    }
}

void iop_uk_finish_bypass_generic(void) {} /* these kernels write through the caches */
