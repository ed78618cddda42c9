/* Three products through cuBLASLt, with the norms, rope and the cache write between them. */
#include "cache_rows.cuh"
#include "norm.cuh"
#include "operators.cuh"
#include "product.cuh"
#include "rotary.cuh"

namespace {

/* What quant_mode does around one product. The codes go through it as bf16, which holds them exactly. */
struct quantizer {
    cursor input_scale; /* absent if each token has its own */
    cursor input_offset;
    cursor bias;
    matrix_stack codes;
    float *steps;
    int64_t tokens;
};

__global__ void quantize_kernel(const __grid_constant__ quantizer q, matrix_stack input, int64_t length) {
    const int64_t token = whole_warp().index();
    if (token >= q.tokens) return;
    const cursor row = input.row(0, token);
    float largest = 0;
    if (!q.input_scale)
        whole_warp().for_runs(length, [&](int64_t first, int64_t count) {
            largest = largest_magnitude(load_run(row + first, count), largest);
        });
    const float step = load_or(q.input_scale, whole_warp().largest(largest) / 127), offset = load_or(q.input_offset, 0);
    if (lane_index() == 0) q.steps[token] = q.input_scale ? 1 : step;
    whole_warp().for_runs(length, [&](int64_t first, int64_t count) {
        const run values = load_run(row + first, count);
        store_aligned_run(q.codes.row(0, token) + first, make_run([&](int i) {
                              return step == 0 ? values[i] : rintf(clamp_float(values[i] / step + offset, -128, 127));
                          }));
    });
}

__global__ void dequantize_kernel(const __grid_constant__ quantizer q, weight_format format,
                                  const __grid_constant__ weight_piece piece, matrix_stack sums, matrix_stack out) {
    int64_t token = thread_index();
    const int64_t column = piece.first_row + take_digit(token, piece.rows);
    if (token >= q.tokens) return;
    const float bias = q.bias ? (float)*(const int32_t *)(q.bias + column).address : 0;
    const float scale = weight_row(format, piece, 0, column).scale(0);
    store(out.row(0, token) + column, (load(sums.row(0, token) + column) + bias) * scale * q.steps[token]);
}

struct preprocess_work {
    iop_mla_preprocess_args args;
    rotary settings;
    index_list slots;
    matrix_stack down;       /* f32 */
    matrix_stack compressed; /* f32 if it is to be quantised */
    matrix_stack up;
    int64_t q_rank;
    int64_t latent_size;
    int64_t rotary_size;
    int64_t plain_size;
};

/* A run may cross the pieces of an NZ cache. */
DEVICE void store_in_slot(const iop_tensor &cache, int64_t slot, int64_t first, const run &values, int64_t count,
                          float divisor) {
    if (slot < 0 || count <= 0) return;
    const int64_t row = take_digit(slot, cache.shape[1]), width = cache.shape[3];
    const auto place = [&](int64_t column) {
        const int64_t within = take_digit(column, width);
        return at(cache, slot, row, column) + within;
    };
    count = lesser(count, RUN);
    if ((int)first % (int)width + count <= width) return store_in_cache(place(first), values, count, divisor);
    run rest = values;
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        store_in_cache(place(first + i), rest, 1, divisor);
        rest = make_run([&](int k) { return rest[(k + 1) % RUN]; });
    }
}

DEVICE void compress_query(const preprocess_work &w, int64_t token) {
    const iop_mla_preprocess_args &a = w.args;
    const auto read = reader_of(w.down.row(0, token) + (a.kv_first ? w.latent_size + w.rotary_size : 0));
    const float factor = inverse_rms(whole_warp(), w.q_rank, (float)a.eps, read);
    whole_warp().for_runs(w.q_rank, [&](int64_t first, int64_t count) {
        run values = read(first, count) * factor * load_run(at(a.q_norm) + first, count);
        if (present(a.q_norm_bias)) values = values + load_run(at(a.q_norm_bias) + first, count);
        store_aligned_run(w.compressed.row(0, token) + first, values);
        if (present(a.q_compressed)) store_run(at(a.q_compressed, token) + first, values, count);
    });
}

DEVICE void cache_latent(const preprocess_work &w, int64_t token, cursor source) {
    const iop_mla_preprocess_args &a = w.args;
    const int64_t slot = w.slots.get(token);
    const auto read = reader_of(source);
    const float factor = inverse_rms(whole_warp(), w.latent_size, (float)a.eps, read);
    whole_warp().for_runs(w.latent_size, [&](int64_t first, int64_t count) {
        const run values = read(first, count) * factor * load_run(at(a.kv_norm) + first, count);
        if (present(a.latent)) store_run(at(a.latent, token) + first, values, count);
        store_in_slot(a.latent_cache, slot, first, values, count, load_or(at(a.latent_scale), 1));
    });
}

DEVICE void cache_rotary_key(const preprocess_work &w, int64_t token, cursor source) {
    const iop_mla_preprocess_args &a = w.args;
    const int64_t slot = w.slots.get(token);
    const auto write = [&](int64_t first, const run &values, int64_t count) {
        if (present(a.k_rope)) store_run(at(a.k_rope, token) + first, values, count);
        store_in_slot(a.rope_cache, slot, first, values, count, 1);
    };
    token_rotation(w.settings, token).rotate_row(whole_warp(), w.rotary_size, reader_of(source), write);
}

constexpr int DOWN_PARTS = 3;

/* A warp for each part of each token. */
__global__ void __launch_bounds__(BLOCK_THREADS) split_down_kernel(const __grid_constant__ preprocess_work w) {
    int64_t token = whole_warp().index();
    const int64_t part = take_digit(token, DOWN_PARTS);
    if (token >= w.args.x.shape[0]) return;
    const cursor key = w.down.row(0, token) + (w.args.kv_first ? 0 : w.q_rank);
    if (part == 0) cache_latent(w, token, key);
    if (part == 1) cache_rotary_key(w, token, key + w.latent_size);
    if (part == 2 && w.q_rank > 0) compress_query(w, token);
}

__global__ void rotate_query_kernel(const __grid_constant__ preprocess_work w, team sharers) {
    const iop_mla_preprocess_args &a = w.args;
    int64_t token = sharers.index();
    const int64_t head = take_digit(token, a.q_heads);
    if (token >= a.x.shape[0]) return;
    const cursor source = w.up.row(0, token) + head * (w.plain_size + w.rotary_size);
    if (present(a.q))
        sharers.for_runs(w.plain_size, [&](int64_t first, int64_t count) {
            store_run(at(a.q, token, head) + first, load_run(source + first, count), count);
        });
    const cursor to = present(a.q) ? at(a.q, token, head) + w.plain_size : at(a.q_rope, token, head);
    token_rotation(w.settings, token)
        .rotate_row(sharers, w.rotary_size, reader_of(source + w.plain_size),
                    [&](int64_t first, const run &values, int64_t count) { store_run(to + first, values, count); });
}

class preprocessor {
  public:
    preprocessor(job &call, const iop_mla_preprocess_args &args)
        : j(call), a(args), w_down(weight_of(j, a.w_down, "w_down")), w_up(weight_of(j, a.w_up, "w_up")),
          tokens(a.x.shape[0]), quantized(a.quant_mode != IOP_QUANT_NONE), w{a} {
        w.q_rank = a.q_norm.shape[0];
        w.latent_size = a.kv_norm.shape[0];
        w.rotary_size = w_down.rows - w.q_rank - w.latent_size;
        w.plain_size = w_up.rows / a.q_heads - w.rotary_size;
        w.settings = present(a.cos) ? rotary_by_token() : rotary_by_position(j, a.positions, a.cos_sin_table, a.style);
        w.slots = j.slots(a.slots, "slots", a.latent_cache);
        reserve();
    }

    void run() {
        const matrix_stack x = stack_of_heads(a.x);
        project(x, w_down, {at(a.x_scale), at(a.x_offset), at(a.w_down_bias)}, w.down);
        j.launch(split_down_kernel, grid_of_threads(tokens * DOWN_PARTS * WARP), w);
        project(w.q_rank ? w.compressed : x, w_up, {at(a.q_scale), at(a.q_offset), at(a.w_up_bias)}, w.up);
        const team sharers = team::for_row(w.rotary_size / 2);
        j.launch(rotate_query_kernel, grid_of_threads(tokens * a.q_heads * sharers.size), w, sharers);
        if (present(a.w_uk)) absorb();
    }

  private:
    job &j;
    const iop_mla_preprocess_args &a;
    const iop_weight &w_down, &w_up;
    const int64_t tokens;
    const bool quantized;
    preprocess_work w;
    multiplier products;
    matrix_stack codes = {}, code_sums = {};
    float *steps = nullptr;

    rotary rotary_by_token() const {
        return {{},
                at(a.cos),
                at(a.sin),
                a.cos.strides[0],
                a.sin.strides[0],
                {},
                w.rotary_size / 2,
                a.style == IOP_ROPE_INTERLEAVED};
    }

    void reserve() {
        w.down = reserve_rows(j, IOP_F32, tokens, w_down.rows);
        w.compressed = reserve_rows(j, quantized ? (int)IOP_F32 : a.x.dtype, tokens, w.q_rank);
        w.up = reserve_rows(j, a.x.dtype, tokens, w_up.rows);
        if (quantized) {
            codes = reserve_rows(j, IOP_BF16, tokens, greater(w_down.columns, w_up.columns));
            code_sums = reserve_rows(j, IOP_F32, tokens, greater(w_down.rows, w_up.rows));
            steps = j.reserve<float>(tokens);
        }
        products.expect(1, tokens, w_down.rows, w_down.columns);
        products.expect(1, tokens, w_up.rows, w_up.columns);
        products.expect(a.w_uk.shape[0], tokens, w.latent_size, w.plain_size);
        products.reserve(j);
    }

    void project(const matrix_stack &input, const iop_weight &weight, quantizer q, const matrix_stack &out) {
        if (!quantized) return products.multiply(j, {input, &weight, out, 1, tokens});
        q.codes = codes;
        q.steps = steps;
        q.tokens = tokens;
        j.launch(quantize_kernel, grid_of_threads(tokens * WARP), q, input, weight.columns);
        product p = {codes, &weight, code_sums, 1, tokens};
        p.codes_only = true;
        products.multiply(j, p);
        for (int64_t index = 0; index < weight.pieces_per_matrix; index++) {
            const weight_piece piece = device_piece(weight.pieces[index]);
            j.launch(dequantize_kernel, grid_of_threads(tokens * piece.rows), q, format_of(weight), piece, code_sums,
                     out);
        }
    }

    void absorb() {
        const iop_weight_piece piece = {a.w_uk};
        iop_weight w_uk = {sizeof w_uk, a.q_heads, w.plain_size, w.latent_size, {}, &piece, 1};
        w_uk.dtype = a.w_uk.dtype;
        const matrix_stack plain = {w.up.origin, w.plain_size + w.rotary_size, w.up.row_stride};
        product p = {plain, &w_uk, stack_of_heads(a.q_latent), a.q_heads, tokens};
        p.head_scale = at(a.q_latent_scale);
        p.transposed = true;
        products.multiply(j, p);
    }
};

} // namespace

void mla_preprocess(job &j, const iop_mla_preprocess_args &a) {
    j.name_kernel("mla_preprocess_cublaslt");
    preprocessor steps(j, a);
    if (!j.is_query) steps.run();
}
