#include "expert_product.cuh"

namespace {

/* The pieces travel as a kernel's parameters, so that no host memory must outlive the call or a captured graph. */
struct piece_batch {
    static constexpr int CAPACITY = 28;
    weight_piece pieces[CAPACITY];
};

__global__ void store_pieces_kernel(const __grid_constant__ piece_batch batch, weight_piece *to) {
    to[threadIdx.x] = batch.pieces[threadIdx.x];
}

void upload_pieces(job &j, const iop_weight &weight, weight_piece *to) {
    for (int64_t first = 0; first < piece_count(weight); first += piece_batch::CAPACITY) {
        const int count = (int)lesser(piece_batch::CAPACITY, piece_count(weight) - first);
        piece_batch batch = {};
        for (int i = 0; i < count; i++)
            batch.pieces[i] = device_piece(weight.pieces[first + i]);
        j.launch(store_pieces_kernel, {1, count, 0}, batch, to + first);
    }
}

/* An unused tile takes the first one's matrix, which is read anyway. */
__global__ void list_addresses_kernel(const __grid_constant__ matrix_choice choice, int64_t first_row, matrix_stack x,
                                      matrix_stack out, int64_t tiles, void **addresses) {
    const int64_t tile = thread_index();
    if (tile >= tiles) return;
    const int matrix = choice.matrices[tile] >= 0 ? choice.matrices[tile] : max(choice.matrices[0], 0);
    const weight_piece &piece = choice.piece_of(matrix, first_row);
    addresses[tile] = x.row(tile, 0).address;
    addresses[tiles + tile] = piece.values.row(matrix - piece.first_matrix, 0).address;
    addresses[2 * tiles + tile] = out.row(tile, 0).address;
}

} // namespace

expert_product::expert_product(job &call, multiplier &shared, const iop_weight &matrices, const int *tile_matrices,
                               int64_t most_tiles)
    : j(call), products(shared),
      weight(matrices), choice{tile_matrices, nullptr, matrices.piece_step, device_piece(matrices.pieces[0])} {
    shared.expect(most_tiles, MOST_TILE_ROWS, weight.rows, weight.columns);
    addresses = j.reserve<void *>(3 * most_tiles);
    weight_piece *const pieces = j.reserve<weight_piece>(piece_count(weight));
    if (j.is_query || piece_count(weight) == 1) return;
    upload_pieces(j, weight, pieces);
    choice.pieces = pieces;
}

/* Multiplies by one piece of every matrix where it lies, if all have the same form and cuBLASLt takes it. */
bool expert_product::multiply_in_place(const product &p, int64_t piece_index) const {
    const iop_weight_piece &model = weight.pieces[piece_index];
    matrix_stack form = stack_of(model.weight);
    form.matrix_stride = model.weight.shape[0] > 1 ? llabs(form.matrix_stride) : 0;
    for (int64_t index = piece_index; index < piece_count(weight); index += weight.pieces_per_matrix) {
        const iop_tensor &stored = weight.pieces[index].weight;
        if (stored.shape[1] != model.weight.shape[1] || stored.strides[1] != form.row_stride) return false;
        form.origin.address = (char *)((uintptr_t)form.origin.address | (uintptr_t)stored.data);
    }
    if (!suits_cublas(form, p.x.origin.dtype, weight.columns)) return false;

    const matrix_stack out = {p.out.origin + model.first_row, p.out.matrix_stride, p.out.row_stride};
    j.launch(list_addresses_kernel, grid_of_threads(p.heads), choice, model.first_row, p.x, out, p.heads, addresses);
    return try_gemm(j, {p.x, form, out, {}, p.heads, p.rows, model.weight.shape[1], weight.columns, false, addresses},
                    products.gemm_workspace());
}

void expert_product::multiply(matrix_stack x, matrix_stack out, int tiles, int tile_rows) const {
    x.matrix_stride = tile_rows * x.row_stride;
    out.matrix_stride = tile_rows * out.row_stride;
    product p = {x, &weight, out, tiles, tile_rows};
    p.choice = choice;
    for (int64_t piece_index = 0; piece_index < weight.pieces_per_matrix; piece_index++)
        if (!multiply_in_place(p, piece_index)) return products.multiply(j, p);
}
