/* rms_norm, gated_activation and scale_add. */
#include "activation.cuh"
#include "common/tensor_access.h"
#include "operators.cuh"

namespace {

/* Row `row` of a tensor of any rank. */
DEVICE cursor row_of(const iop_tensor &tensor, int64_t row) {
    int64_t offset = 0;
    for (int axis = tensor.rank - 2; axis > 0; axis--)
        offset += take_digit(row, tensor.shape[axis]) * tensor.strides[axis];
    return at(tensor) + (offset + row * tensor.strides[0]);
}

constexpr int NORM_THREADS = 512;

/* A row has a team within a warp, or else a whole block. Each thread rereads and writes only its own runs, so the
 * output may be the input. */
__global__ void __launch_bounds__(NORM_THREADS)
    rms_norm_kernel(const __grid_constant__ iop_rms_norm_args a, int64_t rows, int64_t length, team sharers) {
    const int64_t row = sharers.index();
    if (row >= rows) return;
    const cursor x = row_of(a.x, row), residual = row_of(a.residual, row), out = row_of(a.out, row);
    const auto input = [&](int64_t first, int64_t count) {
        const run values = load_run(x + first, count);
        return residual ? values + load_run(residual + first, count) : values;
    };

    float squares = 0;
    sharers.for_runs(length, [&](int64_t first, int64_t count) {
        const run y = input(first, count);
        squares += sum_of(y * y);
    });
    squares = team{min(sharers.size, WARP)}.sum(squares);
    if (sharers.size > WARP) {
        __shared__ float warp_squares[NORM_THREADS / WARP];
        if (lane_index() == 0) warp_squares[threadIdx.x / WARP] = squares;
        __syncthreads();
        squares = whole_warp().sum(lane_index() < sharers.size / WARP ? warp_squares[lane_index()] : 0.0f);
    }

    const float factor = rsqrtf(squares / (float)length + (float)a.eps), offset = (float)a.weight_offset;
    sharers.for_runs(length, [&](int64_t first, int64_t count) {
        run y = input(first, count);
        const run weight = present(a.weight) ? load_run(at(a.weight) + first, count) : run{};
        if (residual) store_run(residual + first, y, count);
        y = y * factor;
        if (present(a.weight)) y = make_run([&](int i) { return y[i] * (weight[i] + offset); });
        if (present(a.bias)) y = y + load_run(at(a.bias) + first, count);
        store_run(out + first, y, count);
    });
}

/* The run of an elementwise operator that falls to this thread. */
struct place {
    int64_t row;
    int64_t first;
    int64_t count;

    DEVICE explicit place(const iop_tensor &out) : row(thread_index()) {
        const int64_t length = out.shape[out.rank - 1];
        first = take_digit(row, ceil_div(length, RUN)) * RUN;
        count = length - first;
    }
    DEVICE run read(const iop_tensor &tensor) const {
        return load_run(row_of(tensor, row) + first, count);
    }
    DEVICE void write(const iop_tensor &tensor, const run &values) const {
        store_run(row_of(tensor, row) + first, values, count);
    }
};

grid_shape thread_per_run(const iop_tensor &out) {
    return grid_of_runs(iop_row_count(&out), iop_row_length(&out));
}

__global__ void gated_activation_kernel(const __grid_constant__ iop_gated_activation_args a, int64_t rows,
                                        activation activate) {
    const place here(a.out);
    if (here.row < rows) here.write(a.out, activate(here.read(a.gate), here.read(a.up)));
}

__global__ void scale_add_kernel(const __grid_constant__ iop_scale_add_args a, int64_t rows) {
    const place here(a.out);
    if (here.row >= rows) return;
    run sum = here.read(a.a) * (float)a.alpha.value;
    if (present(a.b)) sum = sum + here.read(a.b) * (float)a.beta.value;
    const float cap = (float)a.softcap;
    if (cap != 0) sum = make_run([&](int i) { return cap * tanhf(sum[i] / cap); });
    here.write(a.out, sum);
}

} // namespace

void rms_norm(job &j, const iop_rms_norm_args &a) {
    if (j.is_query) return;
    const int64_t rows = iop_row_count(&a.x), length = iop_row_length(&a.x);
    /* Few rows want the lowest latency; with many, more runs to a thread spread the cost of the sum. */
    const int runs_per_thread = rows > 4 * j.device.multiprocessors ? 2 : 1;
    team sharers = team::for_row(length);
    while (sharers.size < NORM_THREADS && sharers.size * RUN * runs_per_thread < length)
        sharers.size *= 2;
    const grid_shape grid =
        sharers.size > WARP ? grid_shape{rows, sharers.size, 0} : grid_of_threads(rows * sharers.size);
    j.launch(rms_norm_kernel, grid, a, rows, length, sharers);
}

void gated_activation(job &j, const iop_gated_activation_args &a) {
    if (j.is_query) return;
    j.launch(gated_activation_kernel, thread_per_run(a.out), a, iop_row_count(&a.out),
             activation{a.activation, (float)a.alpha, (float)a.limit});
}

void scale_add(job &j, const iop_scale_add_args &a) {
    if (j.is_query) return;
    j.launch(scale_add_kernel, thread_per_run(a.out), a, iop_row_count(&a.out));
}
