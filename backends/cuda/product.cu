#include "product.cuh"

namespace {

constexpr int64_t STAGE_FLOATS = 8 << 20;
constexpr int64_t MOST_HEADS = 1 << 15; /* cuBLASLt's batches are a dimension of a grid */
constexpr int64_t MOST_ROWS = 1 << 20;
constexpr int64_t EFFICIENT_ROWS = 1024;

/* A box of [heads, rows, columns], for a kernel with a thread for each run. */
struct box {
    int64_t heads;
    int64_t rows;
    int64_t columns;

    grid_shape grid() const {
        return grid_of_runs(heads * rows, columns);
    }
    DEVICE bool locate(int64_t &head, int64_t &row, int64_t &first) const {
        head = thread_index();
        first = take_digit(head, ceil_div(columns, RUN)) * RUN;
        row = take_digit(head, rows);
        return head < heads;
    }
};

/* to = (from + bias) * head_scale */
__global__ void convert_kernel(box size, matrix_stack from, matrix_stack to, matrix_stack bias, cursor head_scale) {
    int64_t head, row, first;
    if (!size.locate(head, row, first)) return;
    const int64_t count = size.columns - first;
    run values = load_run(from.row(head, row) + first, count);
    if (bias.origin) values = values + load_run(bias.row(head, 0) + first, count);
    store_run(to.row(head, row) + first, values * load_or(head_scale + head, 1), count);
}

/* `corner` is where the box begins in the weight. */
__global__ void expand_kernel(box size, box corner, const __grid_constant__ matrix_choice choice, weight_format format,
                              bool codes_only, matrix_stack to) {
    int64_t head, row, first;
    if (!size.locate(head, row, first)) return;
    const int64_t matrix = choice.matrices ? choice.matrices[corner.heads + head] : corner.heads + head;
    if (matrix < 0) return;
    const weight_row source(format, choice.piece_of(matrix, corner.rows + row), matrix, corner.rows + row);
    const int64_t column = corner.columns + first, count = size.columns - first;
    store_aligned_run(to.row(head, row) + first,
                      codes_only ? source.codes(column, count) : source.decode(column, count));
}

matrix_stack moved(const matrix_stack &stack, int64_t head, int64_t row, int64_t column) {
    return {stack.row(head, row) + column, stack.matrix_stride, stack.row_stride};
}

/* The stride of an axis with one index means nothing, and must not decide whether cuBLASLt can take the operand. */
matrix_stack regular(matrix_stack stack, int64_t heads, int64_t rows, int64_t width) {
    if (heads == 1) stack.matrix_stride = 0;
    if (rows == 1) stack.row_stride = padded_to_runs(width);
    return stack;
}

/* A chunk of at most `most`, which leaves the next one aligned. */
int64_t aligned_chunk(int64_t whole, int64_t most) {
    return most >= whole ? whole : greater(most / RUN * RUN, RUN);
}

} // namespace

/* The part of a product that one piece of its weight gives: `whole`, from `corner`. */
class staged_product {
  public:
    staged_product(job &call, const multiplier &buffers, const product &problem, const matrix_choice &pieces, box first,
                   box size)
        : j(call), m(buffers), p(problem), choice(pieces), corner(first), whole(size), depth(p.depth()),
          dtype(operand_type(p.x.origin.dtype, *p.weight)) {
        x = regular(moved(p.x, corner.heads, 0, 0), whole.heads, whole.rows, depth);
        out = regular(moved(p.out, corner.heads, 0, corner.columns), whole.heads, whole.rows, whole.columns);
        bias = moved(p.bias, corner.heads, 0, corner.columns);
        const int64_t width = p.weight->columns;
        weight = regular(choice.piece.values, whole.heads, choice.piece.rows, width);

        stage_x = !suits_cublas(x, dtype, depth);
        stage_weight = choice.matrices || !suits_cublas(weight, dtype, width);
        stage_sums = p.head_scale || (bias.origin && !cublas_adds_bias()) ||
                     !(suits_cublas(out, dtype, whole.columns) || suits_cublas(out, IOP_F32, whole.columns));
    }

    void run() {
        if (run_in_chunks()) return;
        /* Staged operands are dense and aligned, which cuBLASLt always takes. Redoing finished chunks is harmless. */
        stage_x = stage_weight = stage_sums = true;
        if (!run_in_chunks())
            j.fail(IOP_ERR_BACKEND, "cuda: cuBLASLt has no kernel for [%lld, %lld] times [%lld, %lld]",
                   (long long)whole.rows, (long long)depth, (long long)depth, (long long)whole.columns);
    }

  private:
    job &j;
    const multiplier &m;
    const product &p;
    const matrix_choice &choice;
    const box corner, whole;
    const int64_t depth;
    const int dtype;
    matrix_stack x, weight, out, bias;
    bool stage_x, stage_weight, stage_sums;

    bool cublas_adds_bias() const {
        return whole.heads == 1 && bias.origin.dtype == dtype && out.origin.dtype == dtype &&
               bias.origin.aligned_to(16) && whole.columns % RUN == 0;
    }

    box chunk_size() const {
        const int64_t line = padded_to_runs(depth), per_float = sizeof(float) / bytes_of(dtype);
        const int64_t x_lines = stage_x ? m.x.floats * per_float / line : INT64_MAX;
        const int64_t weight_lines = stage_weight ? m.weight.floats * per_float / line / RUN * RUN : INT64_MAX;
        const int64_t sums = stage_sums ? m.sums.floats : INT64_MAX;

        const int64_t columns =
            aligned_chunk(whole.columns, lesser(weight_lines, sums / lesser(whole.rows, EFFICIENT_ROWS) / RUN * RUN));
        const int64_t width = padded_to_runs(columns);
        const int64_t rows = lesser(lesser(whole.rows, MOST_ROWS), lesser(x_lines, sums / width));
        const int64_t heads = lesser(lesser(x_lines / rows, weight_lines / width), sums / (rows * width));
        return {clamped(heads, 1, lesser(whole.heads, MOST_HEADS)), rows, columns};
    }

    static matrix_stack dense(float *buffer, int type, int64_t rows, int64_t columns) {
        return {{(char *)buffer, type}, rows * padded_to_runs(columns), padded_to_runs(columns)};
    }

    matrix_stack weight_chunk(box from, box size) {
        if (!stage_weight)
            return moved(weight, from.heads, p.transposed ? 0 : from.columns, p.transposed ? from.columns : 0);
        const int64_t head = corner.heads + from.heads, column = corner.columns + from.columns;
        const box stored = p.transposed ? box{size.heads, depth, size.columns} : box{size.heads, size.columns, depth};
        const matrix_stack staged = dense(m.weight.data, dtype, stored.rows, stored.columns);
        j.launch(expand_kernel, stored.grid(), stored, p.transposed ? box{head, 0, column} : box{head, column, 0},
                 choice, format_of(*p.weight), p.codes_only, staged);
        return staged;
    }

    matrix_stack x_chunk(box from, box size) {
        const matrix_stack given = moved(x, from.heads, from.rows, 0);
        if (!stage_x) return given;
        const box stored = {size.heads, size.rows, depth};
        const matrix_stack staged = dense(m.x.data, dtype, size.rows, depth);
        j.launch(convert_kernel, stored.grid(), stored, given, staged, matrix_stack{}, cursor{});
        return staged;
    }

    bool multiply_chunk(box from, box size, const matrix_stack &weights) {
        const matrix_stack to = moved(out, from.heads, from.rows, from.columns);
        const matrix_stack added = moved(bias, from.heads, 0, from.columns);
        const matrix_stack sums = stage_sums ? dense(m.sums.data, IOP_F32, size.rows, size.columns) : to;
        const gemm g = {x_chunk(from, size), weights,   sums,         stage_sums ? cursor{} : added.origin,
                        size.heads,          size.rows, size.columns, depth,
                        p.transposed};
        if (!try_gemm(j, g, m.cublas_workspace)) return false;
        if (stage_sums)
            j.launch(convert_kernel, size.grid(), size, sums, to, added, p.head_scale + (corner.heads + from.heads));
        return true;
    }

    bool run_in_chunks() {
        const box step = chunk_size();
        for (int64_t head = 0; head < whole.heads; head += step.heads) {
            for (int64_t column = 0; column < whole.columns; column += step.columns) {
                box size = {lesser(step.heads, whole.heads - head), 0, lesser(step.columns, whole.columns - column)};
                const matrix_stack weights = weight_chunk({head, 0, column}, size);
                for (int64_t row = 0; row < whole.rows; row += step.rows) {
                    size.rows = lesser(step.rows, whole.rows - row);
                    if (!multiply_chunk({head, row, column}, size, weights)) return false;
                }
            }
        }
        return true;
    }
};

void multiplier::expect(int64_t heads, int64_t rows, int64_t columns, int64_t depth) {
    const int64_t line = padded_to_runs(depth), width = padded_to_runs(columns);
    const int64_t bound = greater(STAGE_FLOATS, RUN * line);
    x.floats = greater(x.floats, lesser(heads * rows * line, bound));
    weight.floats = greater(weight.floats, lesser(heads * width * line, bound));
    sums.floats = greater(sums.floats, lesser(heads * rows * width, STAGE_FLOATS));
}

void multiplier::reserve(job &j) {
    cublas_workspace = j.reserve<char>(GEMM_WORKSPACE_BYTES);
    for (buffer *b : {&x, &weight, &sums})
        b->data = j.reserve<float>(b->floats);
}

void multiplier::multiply(job &j, const product &p) const {
    if (p.choice.matrices) return staged_product(j, *this, p, p.choice, {}, {p.heads, p.rows, p.columns()}).run();
    for (int64_t index = 0; index < piece_count(*p.weight); index++) {
        const iop_weight_piece &piece = p.weight->pieces[index];
        const matrix_choice only = {nullptr, nullptr, 0, device_piece(piece)};
        const box size = {piece.weight.shape[0], p.rows, p.transposed ? p.columns() : piece.weight.shape[1]};
        staged_product(j, *this, p, only, {piece.first_matrix, 0, piece.first_row}, size).run();
    }
}
