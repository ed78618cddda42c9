/* linear and gather_rows. */
#include "operators.cuh"
#include "product.cuh"

namespace {

struct gather_work {
    iop_tensor out;
    index_list ids;
    weight_format format;
    weight_piece piece;
    float scale;
};

/* Serves the ids in one piece of the table. The first piece also serves padding. */
__global__ void gather_rows_kernel(const __grid_constant__ gather_work w) {
    int64_t token = thread_index();
    const int64_t length = w.out.shape[1], first = take_digit(token, ceil_div(length, RUN)) * RUN;
    if (token >= w.out.shape[0]) return;
    const int64_t id = w.ids.get(token), row = greater(id, 0) - w.piece.first_row;
    if (row < 0 || row >= w.piece.rows) return;
    const run values = id < 0 ? run{} : weight_row(w.format, w.piece, 0, id).decode(first, length - first) * w.scale;
    store_run(at(w.out, token) + first, values, length - first);
}

} // namespace

void linear(job &j, const iop_linear_args &a) {
    const iop_weight &weight = weight_of(j, a.weight, "weight");
    j.name_kernel("linear_cublaslt");
    multiplier products;
    products.expect(a.x.shape[1], a.x.shape[0], weight.rows, weight.columns);
    products.reserve(j);
    if (j.is_query) return;
    products.multiply(
        j, {stack_of_heads(a.x), &weight, stack_of_heads(a.out), a.x.shape[1], a.x.shape[0], stack_of(a.bias)});
}

void gather_rows(job &j, const iop_gather_rows_args &a) {
    const iop_weight &table = weight_of(j, a.table, "table");
    if (j.is_query) return;
    for (int64_t index = 0; index < table.pieces_per_matrix; index++) {
        const gather_work w = {a.out, j.indices(a.ids, "ids", -1, table.rows - 1), format_of(table),
                               device_piece(table.pieces[index]), (float)a.scale.value};
        j.launch(gather_rows_kernel, grid_of_runs(a.out.shape[0], a.out.shape[1]), w);
    }
}
