/* A product library of plain loops. It has the types that oneDNN has only on newer CPUs, and it reorders weights, so
 * that those paths of backends/products run on every machine. IOP_TEST_FAIL makes it fail. */
#include <stdlib.h>

#include "products/library.h"

static const char *version(void) {
    return "plain loops";
}

static bool multiplies(int32_t x_dtype, int32_t weight_dtype) {
    (void)x_dtype, (void)weight_dtype;
    return true;
}

static float weight_at(const iop_block *b, int64_t column, int64_t k) {
    if (b->reordered) return ((const float *)b->reordered)[k * b->columns + column];
    const iop_tensor weight = {.data = (void *)b->weight, .dtype = b->weight_dtype};
    return iop_float_at(&weight, column * b->weight_strides[0] + k * b->weight_strides[1]);
}

static const char *multiply(const iop_block *b) {
    if (getenv("IOP_TEST_FAIL")) return "it was told to";
    const iop_tensor x = {.data = (void *)b->x, .dtype = b->x_dtype};
    for (int64_t row = 0; row < b->rows; row++) {
        for (int64_t column = 0; column < b->columns; column++) {
            double sum = 0;
            for (int64_t k = 0; k < b->depth; k++)
                sum += (double)iop_float_at(&x, row * b->x_stride + k) * weight_at(b, column, k);
            if (b->weight_dtype == IOP_I8)
                ((int32_t *)b->sums)[row * b->sum_stride + column] = (int32_t)sum;
            else
                ((float *)b->sums)[row * b->sum_stride + column] = (float)sum;
        }
    }
    return NULL;
}

static const char *reorder(const iop_block *b, void **reordered) {
    float *values = getenv("IOP_TEST_FAIL") ? NULL : malloc((size_t)(b->columns * b->depth) * sizeof *values);
    if (!values) return "no memory";
    for (int64_t i = 0; i < b->columns * b->depth; i++)
        values[i] = weight_at(b, i % b->columns, i / b->columns);
    *reordered = values;
    return NULL;
}

const char iop_library_name[] = "narrow";
const iop_library iop_product_library = {
    .version = version, .multiplies = multiplies, .multiply = multiply, .reorder = reorder, .free_reordered = free};
