/* Activations times a weight, in any type, format and layout. What cuBLASLt cannot take as it is stored goes through
 * the workspace, in pieces of bounded size. */
#pragma once

#include "gemm.cuh"

/* out [heads, rows, weight.rows] = x [heads, rows, weight.columns] * transpose(weight) + bias, times head_scale. */
struct product {
    matrix_stack x;
    const iop_weight *weight;
    matrix_stack out;
    int64_t heads;
    int64_t rows;
    matrix_stack bias; /* may be absent; a row for each head */
    cursor head_scale; /* may be absent */
    bool transposed;   /* the weight is dense, and its rows are what is summed over */
    bool codes_only;   /* leave out the weight's scales */
    matrix_choice choice;

    int64_t depth() const {
        return transposed ? weight->rows : weight->columns;
    }
    int64_t columns() const {
        return transposed ? weight->columns : weight->rows;
    }
};

/* A tensor [rows, heads, columns], or [rows, columns], as a matrix for each head. */
inline matrix_stack stack_of_heads(const iop_tensor &tensor) {
    return {at(tensor), tensor.rank == 3 ? tensor.strides[1] : 0, tensor.strides[0]};
}

inline int64_t padded_to_runs(int64_t length) {
    return ceil_div(length, RUN) * RUN;
}

/* Dense rows in the workspace, with room for f32 whatever their type, so that types do not change its size. */
inline matrix_stack reserve_rows(job &j, int dtype, int64_t rows, int64_t length) {
    return {{(char *)j.reserve<float>(rows * padded_to_runs(length)), dtype}, 0, padded_to_runs(length)};
}

/* Workspace that the products of one call share. */
class multiplier {
  public:
    /* Call this for every product, or for bounds on its sizes, and then `reserve`. */
    void expect(int64_t heads, int64_t rows, int64_t columns, int64_t depth);
    void reserve(job &j);
    void multiply(job &j, const product &p) const;

    void *gemm_workspace() const {
        return cublas_workspace;
    }

  private:
    struct buffer {
        float *data;
        int64_t floats;
    };
    buffer x = {}, weight = {}, sums = {};
    void *cublas_workspace = nullptr;

    friend class staged_product;
};

/* The type in which cuBLASLt gets both operands. */
inline int operand_type(int x_dtype, const iop_weight &weight) {
    return weight.format == IOP_FORMAT_DENSE && weight.dtype != x_dtype ? (int)IOP_F32 : x_dtype;
}

/* Whether cuBLASLt can read or write matrices of this width where they lie. */
inline bool suits_cublas(const matrix_stack &stack, int dtype, int64_t width) {
    return stack.origin.dtype == dtype && stack.matrix_stride >= 0 && stack.row_stride >= width &&
           stack.row_stride <= INT32_MAX;
}
