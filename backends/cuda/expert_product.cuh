/* Tiles of rows, each times the matrix of a weight that an index on the device chooses. */
#pragma once

#include "product.cuh"

constexpr int MOST_TILE_ROWS = 256;

class expert_product {
  public:
    /* Reserves workspace, and tells `products` what to expect. */
    expert_product(job &j, multiplier &products, const iop_weight &weight, const int *tile_matrices,
                   int64_t most_tiles);

    /* The tiles of x and of out follow each other. */
    void multiply(matrix_stack x, matrix_stack out, int tiles, int tile_rows) const;

  private:
    job &j;
    const multiplier &products;
    const iop_weight &weight;
    matrix_choice choice;
    void **addresses;

    bool multiply_in_place(const product &p, int64_t piece_index) const;
};
