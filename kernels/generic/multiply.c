/* Products in plain C. A block of b is widened once, and then meets every row of a. */
#include "common/tensor_access.h"
#include "generic/generic.h"

#define BLOCK_DEPTH 64
#define WIDTH IOP_PANEL_COLUMNS

typedef const void *find_row_fn(const iop_product *p, int64_t head, int64_t row, int64_t column);

static const void *row_of_panel(const iop_product *p, int64_t head, int64_t row, int64_t column) {
    (void)head;
    return (const char *)p->panels.data + iop_panel_offset(&p->panels, row, column) * iop_element_bytes(p->b_dtype);
}

static const void *listed_row(const iop_product *p, int64_t head, int64_t row, int64_t column) {
    return (const char *)p->b_rows[row] + head * p->b_head_bytes + column * iop_element_bytes(p->b_dtype);
}

static void read_operand(int32_t dtype, int64_t n, const void *from, float *to) {
    iop_uk_widen_generic(dtype, n, from, to);
    if (iop_operand_factor(dtype) != 1) iop_uk_scale_generic(n, 1 / iop_operand_factor(dtype), to);
}

static void multiply_block(int64_t depth, const float *a, const float *b, bool accumulate, float *c) {
    float sums[WIDTH] = {0};
    if (accumulate) memcpy(sums, c, sizeof sums);
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 16
        for (int n = 0; n < WIDTH; n++)
            sums[n] += a[k] * b[k * WIDTH + n];
    }
    memcpy(c, sums, sizeof sums);
}

static void multiply(const iop_product *p, int64_t head, find_row_fn *find_row) {
    for (int64_t column = 0; column < p->columns; column += WIDTH) {
        for (int64_t first = 0; first < p->depth; first += BLOCK_DEPTH) {
            const int64_t depth = iop_min(BLOCK_DEPTH, p->depth - first);
            float b[BLOCK_DEPTH * WIDTH];
            for (int64_t k = 0; k < depth; k++)
                read_operand(p->b_dtype, WIDTH, find_row(p, head, first + k, column), b + k * WIDTH);
            for (int64_t row = head * p->rows; row < (head + 1) * p->rows; row++)
                multiply_block(depth, p->a + row * p->a_stride + first, b, p->accumulate || first > 0,
                               p->c + row * p->c_stride + column);
        }
    }
}

void iop_uk_multiply_panels_generic(const iop_product *product) {
    multiply(product, 0, row_of_panel);
}

void iop_uk_multiply_rows_generic(const iop_product *product) {
    for (int64_t head = 0; head < product->heads; head++)
        multiply(product, head, listed_row);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the type is iop_reorder_fn */
void iop_uk_reorder_generic(int32_t b_dtype, int64_t n, float *x) {
    (void)b_dtype, (void)n, (void)x; /* these kernels read b in its natural order */
}

/* `depth` is a multiple of IOP_DOT_DEPTH. */
static float dot(int64_t depth, const float *a, const float *b) {
    float sums[IOP_DOT_DEPTH] = {0};
    for (int64_t k = 0; k < depth; k += IOP_DOT_DEPTH) {
#pragma GCC unroll 16
        for (int lane = 0; lane < IOP_DOT_DEPTH; lane++)
            sums[lane] += a[k + lane] * b[k + lane];
    }
    for (int half = IOP_DOT_DEPTH / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half; lane++)
            sums[lane] += sums[lane + half];
    }
    return sums[0];
}

static void multiply_one_column(const iop_product *p, int64_t head, int64_t column) {
    enum { PIECE = 512 };
    for (int64_t first = 0; first < p->depth; first += PIECE) {
        const int64_t depth = iop_min(PIECE, p->depth - first);
        float b[PIECE];
        read_operand(p->b_dtype, depth, listed_row(p, head, column, first), b);
        memset(b + depth, 0, (size_t)(iop_round_up(depth, IOP_DOT_DEPTH) - depth) * sizeof *b);
        for (int64_t row = head * p->rows; row < (head + 1) * p->rows; row++) {
            float *c = p->c + row * p->c_stride + column;
            *c = (first ? *c : 0) + dot(iop_round_up(depth, IOP_DOT_DEPTH), p->a + row * p->a_stride + first, b);
        }
    }
}

void iop_uk_multiply_transposed_generic(const iop_product *product) {
    for (int64_t column = 0; column < product->columns; column++) {
        for (int64_t head = 0; head < product->heads; head++)
            multiply_one_column(product, head, column);
    }
}

void iop_uk_pack_panel_generic(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels) {
    for (int64_t k = 0; k < iop_round_up(depth, IOP_PANEL_DEPTH); k++) {
        const int64_t offset = iop_panel_offset(panels, k, 0);
        for (int n = 0; n < WIDTH; n++) {
            if (dtype == IOP_F32)
                ((uint32_t *)panels->data)[offset + n] = k < depth ? ((const uint32_t *)rows[n])[k] : 0;
            else
                ((uint16_t *)panels->data)[offset + n] = k < depth ? ((const uint16_t *)rows[n])[k] : 0;
        }
    }
}
