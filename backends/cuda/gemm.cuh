/* One call of cuBLASLt, in row-major terms. Sums are in f32, and f32 operands never go through tf32. */
#pragma once

#include "weights.cuh"

constexpr int64_t GEMM_WORKSPACE_BYTES = 32 << 20;

/* out [rows, columns] = x [rows, depth] * transpose(weight [columns, depth]) + bias, `batch` times. */
struct gemm {
    matrix_stack x;
    matrix_stack weight; /* of x's type */
    matrix_stack out;    /* of x's type, or f32 */
    cursor bias;         /* absent, or aligned and of out's type */
    int64_t batch;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    bool transposed; /* the weight is [depth, columns] */
    /* If not NULL, device arrays of `batch` addresses each: of x, the weight and out. The stacks then give only types,
     * row strides and, through their origins and matrix strides, alignment. */
    void *const *addresses;
};

/* Returns false, having done nothing, if cuBLASLt has no kernel for this form. */
bool try_gemm(job &j, const gemm &g, void *workspace);
