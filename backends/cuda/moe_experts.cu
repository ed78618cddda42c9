/* The host never learns which experts were chosen. The device sorts the (token, expert) pairs into tiles of rows, each
 * of one expert, and cuBLASLt multiplies as many tiles as any choice could need, as one batch. */
#include "activation.cuh"
#include "expert_product.cuh"
#include "operators.cuh"

namespace {

constexpr int64_t PAIRS_PER_PASS = 8192; /* bounds the workspace */
constexpr int LEAST_TILE_ROWS = 16;
constexpr int SORT_THREADS = 1024;

/* One pass over some of the tokens. A negative entry of an array stands for none. */
struct pass {
    iop_moe_experts_args args;
    index_list ids;
    index_list map;
    int64_t first_token;
    int tokens;
    int top_k;
    int experts;
    int tiles;
    int tile_rows;
    int *pair_experts;
    int *pair_rows;
    int *expert_rows; /* how many each has, and then its first */
    int *tile_experts;
    int *row_tokens;
    matrix_stack inputs; /* of either product, in x's type */
    matrix_stack sums;   /* f32 */

    int64_t rows() const {
        return (int64_t)tiles * tile_rows;
    }
};

DEVICE int expert_of_pair(const pass &p, int pair) {
    const int64_t id = p.ids.get(pair % p.top_k, p.first_token + pair / p.top_k);
    return (int)(id >= 0 && p.map ? p.map.get(id) : id);
}

DEVICE void fill(int *entries, int count, int value) {
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        entries[i] = value;
}

/* The order of an expert's rows varies from run to run, which no result depends on. */
__global__ void __launch_bounds__(SORT_THREADS) sort_pairs_kernel(const __grid_constant__ pass p) {
    const int pairs = p.tokens * p.top_k;
    fill(p.expert_rows, p.experts, 0);
    fill(p.tile_experts, p.tiles, -1);
    fill(p.row_tokens, p.tiles * p.tile_rows, -1);
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        const int expert = p.pair_experts[pair] = expert_of_pair(p, pair);
        if (expert >= 0) p.pair_rows[pair] = atomicAdd(&p.expert_rows[expert], 1);
    }
    __syncthreads();
    for (int64_t first = 0, taken = 0, total = 0; first < p.experts; first += blockDim.x, taken += total) {
        const int expert = (int)first + threadIdx.x;
        const int tiles = expert < p.experts ? ceil_div(p.expert_rows[expert], p.tile_rows) : 0;
        const int first_tile = (int)(taken + sum_before_thread(tiles, total));
        if (tiles > 0) p.expert_rows[expert] = first_tile * p.tile_rows;
        for (int tile = 0; tile < tiles; tile++)
            p.tile_experts[first_tile + tile] = expert;
    }
    __syncthreads();
    for (int pair = threadIdx.x; pair < pairs; pair += blockDim.x) {
        if (p.pair_experts[pair] < 0) continue;
        p.pair_rows[pair] += p.expert_rows[p.pair_experts[pair]];
        p.row_tokens[p.pair_rows[pair]] = pair / p.top_k;
    }
}

/* Unused rows keep whatever they held: their products are never read. */
__global__ void gather_tokens_kernel(const __grid_constant__ pass p) {
    int64_t row = thread_index();
    const int64_t hidden = p.args.x.shape[1], first = take_digit(row, ceil_div(hidden, RUN)) * RUN;
    if (row >= p.tiles * p.tile_rows || p.row_tokens[row] < 0) return;
    store_aligned_run(p.inputs.row(0, row) + first,
                      load_run(at(p.args.x, p.first_token + p.row_tokens[row]) + first, hidden - first));
}

DEVICE run biased_sums(const pass &p, int64_t row, const iop_tensor &bias, int expert, int64_t first, int64_t count) {
    const run sums = load_run(p.sums.row(0, row) + first, count);
    return present(bias) ? sums + load_run(at(bias, expert) + first, count) : sums;
}

__global__ void activate_kernel(const __grid_constant__ pass p, int64_t inner, activation activate) {
    int64_t row = thread_index();
    const int64_t first = take_digit(row, ceil_div(inner, RUN)) * RUN, count = inner - first;
    if (row >= p.tiles * p.tile_rows || p.row_tokens[row] < 0) return;
    const auto read = [&](int64_t column, int64_t length) {
        return biased_sums(p, row, p.args.gate_up_bias, p.tile_experts[(int)row / p.tile_rows], column, length);
    };
    const pair_run halves = p.args.interleaved
                                ? pair_run::unzip(read(2 * first, 2 * count), read(2 * first + RUN, 2 * count - RUN))
                                : pair_run{read(first, count), read(inner + first, count)};
    store_aligned_run(p.inputs.row(0, row) + first, activate(halves.first, halves.second));
}

__global__ void combine_kernel(const __grid_constant__ pass p) {
    const iop_moe_experts_args &a = p.args;
    int64_t token = thread_index();
    const int64_t first = take_digit(token, ceil_div(a.out.shape[1], RUN)) * RUN, count = a.out.shape[1] - first;
    if (token >= p.tokens) return;
    const int64_t row = p.first_token + token;
    run total = present(a.add) ? load_run(at(a.add, row) + first, count) : run{};
    for (int k = 0; k < p.top_k; k++) {
        const int pair = (int)token * p.top_k + k, expert = p.pair_experts[pair];
        if (expert < 0) continue;
        const float weight = load(at(a.expert_weights, row) + k);
        total = total + biased_sums(p, p.pair_rows[pair], a.down_bias, expert, first, count) * weight;
    }
    store_run(at(a.out, row) + first, total, count);
}

/* Sizes the tiles to an expert's average share. A pass then has at most most_rows(pairs, experts) rows. */
void choose_tiles(pass &p) {
    const int pairs = p.tokens * p.top_k;
    const int64_t share = pairs / greater(p.experts, p.args.expert_map.shape[0]);
    p.tile_rows = LEAST_TILE_ROWS;
    while (p.tile_rows < MOST_TILE_ROWS && 2 * p.tile_rows <= share)
        p.tile_rows *= 2;
    p.tiles = (int)((pairs + lesser(p.experts, pairs) * (p.tile_rows - 1)) / p.tile_rows);
}

int64_t most_rows(int64_t pairs, int64_t experts) {
    return 2 * pairs + LEAST_TILE_ROWS * lesser(experts, pairs);
}

} // namespace

void moe_experts(job &j, const iop_moe_experts_args &a) {
    const iop_weight &gate_up = weight_of(j, a.gate_up, "gate_up"), &down = weight_of(j, a.down, "down");
    const int64_t tokens = a.x.shape[0], top_k = a.expert_ids.shape[1], experts = down.matrices;
    const int64_t hidden = down.rows, inner = down.columns;
    const int64_t pairs = lesser(tokens * top_k, greater(PAIRS_PER_PASS, top_k)), rows = most_rows(pairs, experts);
    j.name_kernel("moe_experts_cublaslt");

    pass p = {a};
    p.ids = j.indices(a.expert_ids, "expert_ids", -1, (present(a.expert_map) ? a.expert_map.shape[0] : experts) - 1);
    p.map = j.indices(a.expert_map, "expert_map", -1, experts - 1);
    p.top_k = (int)top_k;
    p.experts = (int)experts;
    p.pair_experts = j.reserve<int>(pairs);
    p.pair_rows = j.reserve<int>(pairs);
    p.expert_rows = j.reserve<int>(experts);
    p.tile_experts = j.reserve<int>(pairs);
    p.row_tokens = j.reserve<int>(rows);
    p.inputs = reserve_rows(j, a.x.dtype, rows, greater(hidden, inner));
    p.sums = reserve_rows(j, IOP_F32, rows, greater(hidden, 2 * inner));
    multiplier products;
    const expert_product first(j, products, gate_up, p.tile_experts, pairs);
    const expert_product second(j, products, down, p.tile_experts, pairs);
    products.reserve(j);
    if (j.is_query) return;

    for (; p.first_token < tokens; p.first_token += p.tokens) {
        p.tokens = (int)lesser(pairs / top_k, tokens - p.first_token);
        choose_tiles(p);
        j.launch(sort_pairs_kernel, {1, SORT_THREADS, 0}, p);
        j.launch(gather_tokens_kernel, grid_of_runs(p.rows(), hidden), p);
        first.multiply(p.inputs, p.sums, p.tiles, p.tile_rows);
        j.launch(activate_kernel, grid_of_runs(p.rows(), inner), p, inner,
                 activation{a.activation, (float)a.alpha, (float)a.limit});
        second.multiply(p.inputs, p.sums, p.tiles, p.tile_rows);
        j.launch(combine_kernel, grid_of_runs(p.tokens, hidden), p);
    }
}
