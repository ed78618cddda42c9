/* Attention on the tensor cores of sm_80 and later, for 16-bit queries over a cache of any type and layout. */
#include "softmax.cuh"

namespace {

constexpr int WARPS = 4;
constexpr int MOST_WARP_COLUMNS = 256; /* of the result; two warps share a wider row, and each computes its scores */
constexpr int LANES_PER_ROW = 8;

/* Without a source, writes zeros. */
template <int BYTES>
DEVICE void copy_async(void *to, const void *from, bool has_source) {
    const int size = has_source ? BYTES : 0;
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(size)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(to)), "l"(from), "r"(size)
                     : "memory");
}

DEVICE void end_copy_group() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int STILL_RUNNING>
DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STILL_RUNNING) : "memory");
}

/* Four 8 x 8 matrices, each from the rows that eight lanes point to. */
template <bool TRANSPOSED>
DEVICE uint4 load_matrices(const uint16_t *row) {
    uint4 m;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(shared_address(row))
                     : "memory");
    return m;
}

#define MMA(type)                                                                                                      \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                                         \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                         \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                                   \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b_low), "r"(b_high))

template <int DTYPE>
DEVICE void multiply_8_columns(float *sums, uint4 a, uint32_t b_low, uint32_t b_high) {
    if (DTYPE == IOP_F16) MMA("f16");
    if (DTYPE == IOP_BF16) MMA("bf16");
}

/* sums [16, 16] += a [16, 16] * b */
template <int DTYPE>
DEVICE void multiply(float *sums, uint4 a, uint4 b) {
    multiply_8_columns<DTYPE>(sums, a, b.x, b.y);
    multiply_8_columns<DTYPE>(sums + 4, a, b.z, b.w);
}

ANYWHERE int padded_width(int width) {
    return ceil_div(width, 16) * 16;
}

/* An odd number of 16-byte units, so that eight rows fall in different banks. */
ANYWHERE int row_pitch(int width) {
    return padded_width(width) + RUN;
}

/* Rows in shared memory, in the queries' type. Each warp fills a quarter of them. */
template <int DTYPE>
struct shared_rows {
    uint16_t *data;
    int pitch;
    int count;

    /* The row whose source this lane looks up. */
    DEVICE int own_row() const {
        return threadIdx.x / WARP * (count / WARPS) + (lane_index() & (count / WARPS - 1));
    }

    /* Starts to fill `width` columns from `first_column`, and returns the scale that `convert` needs. Bytes arrive
     * where their 16-bit values will lie. */
    DEVICE float fetch(const operand &source, key_place place, int head, int first_column, int width) const {
        const int dtype = source.origin.dtype;
        const uintptr_t own = place.block < 0 ? 0 : (uintptr_t)source.row(place.block, place.row, head).address;
        for_own_rows(own, [&](uint16_t *row, uintptr_t address) {
            for (int column = lane_index() % LANES_PER_ROW * RUN; column < width; column += LANES_PER_ROW * RUN) {
                const bool real = address && column < source.width;
                const cursor from = real ? cursor{(char *)address, dtype} + source.column(column) : source.origin;
                uint16_t *const to = row + first_column + column;
                if (dtype == DTYPE)
                    copy_async<16>(to, from.address, real);
                else if (bytes_of(dtype) == 1)
                    copy_async<8>(to, from.address, real);
                else
                    *(uint4 *)to = real ? pack_run<DTYPE>(load_aligned_run(from)) : uint4{};
            }
        });
        return place.block < 0 ? 0 : source.factor(place.block, place.row, head);
    }

    /* Once the copies have arrived. A thread converts the bytes that it fetched itself. */
    DEVICE void convert(const operand &source, float own_scale, int width) const {
        const int dtype = source.origin.dtype;
        if (bytes_of(dtype) != 1) return;
        for_own_rows(own_scale, [&](uint16_t *row, float scale) {
#pragma unroll 2
            for (int column = lane_index() % LANES_PER_ROW * RUN; column < width; column += LANES_PER_ROW * RUN)
                *(uint4 *)(row + column) = pack_run<DTYPE>(unpack_bytes(*(uint2 *)(row + column), dtype) * scale);
        });
    }

    /* The columns that the first part of a row fills: the last part brings the padding. */
    static DEVICE int first_width(const operand (&parts)[2]) {
        return parts[1].width ? parts[0].width : padded_width(parts[0].width);
    }

    DEVICE float fetch(const operand (&parts)[2], key_place place, int head) const {
        const int first = parts[0].width;
        if (parts[1].width) fetch(parts[1], place, head, first, padded_width(first + parts[1].width) - first);
        return fetch(parts[0], place, head, 0, first_width(parts));
    }

  private:
    /* Calls visit(row, the `own` of the lane that looked that row up). */
    template <class T, class F>
    DEVICE void for_own_rows(T own, F visit) const {
        for (int row = lane_index() / LANES_PER_ROW; row < count / WARPS; row += WARP / LANES_PER_ROW)
            visit(data + (threadIdx.x / WARP * (count / WARPS) + row) * pitch, __shfl_sync(ALL_LANES, own, row));
    }
};

ANYWHERE int tile_rows(const attention_problem &p) {
    return 16 * WARPS / ceil_div(p.v.width, MOST_WARP_COLUMNS);
}

template <int DTYPE, int KEYS, int COLUMNS>
class mma_worker {
  public:
    DEVICE mma_worker(const attention_problem &problem, const work_item &work, uint16_t *shared)
        : p(problem),
          item(work), q{shared, row_pitch(p.key_size()), tile_rows(p)}, k{q.data + q.count * q.pitch, q.pitch, KEYS},
          v(p.latent ? k : rows{k.data + KEYS * k.pitch, row_pitch(p.v.width), KEYS}),
          first_row(threadIdx.x / WARP * 16 % q.count), first_column(threadIdx.x / WARP * 16 / q.count * COLUMNS) {}

    /* The next keys load while this step's values are used, and the next values while the next keys are. */
    DEVICE void run_item() {
        online_softmax<KEYS> softmax(p, item, first_row);
        const bool has_rows = first_row < item.tokens * p.tile.heads;
        float sums[COLUMNS / 2] = {};
        if (item.steps > 0) start_loading();
        for (int step = 0; step < item.steps; step++) {
            const table_entry entry = entry_in_step(step + 1);
            float scores[KEYS / 2] = {};
            await_copies<1>();
            k.convert(p.k[0], key_scale, rows::first_width(p.k));
            __syncthreads();
            if (has_rows) score(scores);
            const key_place next = place_of_entry(p, item, entry);
            if (!p.latent) {
                __syncthreads();
                fetch_keys(next, step + 1);
            }
            if (has_rows) rescale(sums, softmax.weigh(scores, item.first_key + step * KEYS));
            if (!p.latent) {
                await_copies<1>();
                v.convert(p.v, value_scale, padded_width(p.v.width));
                __syncthreads();
            }
            if (has_rows) accumulate(scores, sums);
            __syncthreads();
            if (p.latent) fetch_keys(next, step + 1);
            fetch_values(next, step + 1);
        }
        if (has_rows) softmax.template store_results<DTYPE>(sums, first_column);
    }

  private:
    using rows = shared_rows<DTYPE>;
    const attention_problem &p;
    const work_item &item;
    const rows q, k, v;
    const int first_row, first_column;
    float key_scale = 0, value_scale = 0;

    DEVICE table_entry entry_in_step(int step) const {
        return entry_of_key(p, item, step < item.steps ? item.first_key + step * KEYS + k.own_row() : INT_MAX);
    }

    DEVICE void fetch_keys(key_place place, int step) {
        if (step < item.steps) key_scale = k.fetch(p.k, place, item.key_head);
        end_copy_group();
    }

    DEVICE void fetch_values(key_place place, int step) {
        if (step < item.steps && !p.latent)
            value_scale = v.fetch(p.v, place, item.key_head, 0, padded_width(p.v.width));
        end_copy_group();
    }

    DEVICE void start_loading() {
        const tile_row row(p, item, q.own_row());
        const float scale = q.fetch(p.q, {row.live ? 0 : -1, row.token}, row.head);
        end_copy_group();
        const key_place first = place_of_entry(p, item, entry_in_step(0));
        fetch_keys(first, 0);
        fetch_values(first, 0);
        await_copies<2>();
        q.convert(p.q[0], scale, rows::first_width(p.q));
    }

    DEVICE void score(float (&scores)[KEYS / 2]) const {
        const int lane = lane_index();
        const uint16_t *const queries = q.data + (first_row + lane % 16) * q.pitch + lane / 16 * 8;
        const uint16_t *const keys = k.data + (lane % 8 + lane / 16 * 8) * k.pitch + lane / 8 % 2 * 8;
#pragma unroll 2
        for (int column = 0; column < p.key_size(); column += 16) {
            const uint4 a = load_matrices<false>(queries + column);
#pragma unroll
            for (int key = 0; key < KEYS; key += 16)
                multiply<DTYPE>(scores + key / 2, a, load_matrices<false>(keys + key * k.pitch + column));
        }
    }

    DEVICE void accumulate(const float (&scores)[KEYS / 2], float (&sums)[COLUMNS / 2]) const {
        const uint16_t *const values = v.data + lane_index() % 16 * v.pitch + lane_index() / 16 * 8 + first_column;
        uint32_t weights[KEYS / 4];
        pack_weights<DTYPE>(scores, weights);
#pragma unroll
        for (int column = 0; column < COLUMNS; column += 16) {
            if (first_column + column >= p.v.width) break;
#pragma unroll
            for (int key = 0; key < KEYS; key += 16) {
                const uint32_t *const a = weights + key / 4;
                multiply<DTYPE>(sums + column / 2, {a[0], a[1], a[2], a[3]},
                                load_matrices<true>(values + key * v.pitch + column));
            }
        }
    }
};

constexpr int ITEM_BYTES = 128;
static_assert(sizeof(work_item) <= ITEM_BYTES);

constexpr int blocks_by_registers(int columns) {
    return columns < MOST_WARP_COLUMNS ? 3 : 2;
}

template <int DTYPE, int KEYS, int COLUMNS, int BLOCKS = blocks_by_registers(COLUMNS)>
__global__ void __launch_bounds__(WARPS *WARP, BLOCKS) mma_attention(const __grid_constant__ attention_problem p) {
    extern __shared__ uint4 mma_shared[];
    work_item &item = *(work_item *)mma_shared;
    await_previous_kernel();
    let_next_kernel_start();
    for (bool first = true;; first = false) {
        if (threadIdx.x < WARP) {
            const work_item found = item_at(p, first ? blockIdx.x : claim_item(p));
            if (threadIdx.x == 0) item = found;
        }
        __syncthreads();
        if (item.sequence < 0) return;
        mma_worker<DTYPE, KEYS, COLUMNS>(p, item, (uint16_t *)((char *)mma_shared + ITEM_BYTES)).run_item();
        __syncthreads();
    }
}

bool is_narrow(const attention_problem &p) {
    return p.v.width <= MOST_WARP_COLUMNS / 2;
}

int keys_per_step(const attention_problem &p) {
    return is_narrow(p) ? 64 : 32;
}

size_t shared_bytes(const attention_problem &p) {
    const size_t keys = keys_per_step(p), values = p.latent ? 0 : keys * row_pitch(p.v.width);
    return ITEM_BYTES + ((tile_rows(p) + keys) * row_pitch(p.key_size()) + values) * sizeof(uint16_t);
}

template <int DTYPE>
auto kernel_for(const attention_problem &p) {
    return is_narrow(p) ? mma_attention<DTYPE, 64, MOST_WARP_COLUMNS / 2> : mma_attention<DTYPE, 32, MOST_WARP_COLUMNS>;
}

} // namespace

bool mma_takes(const gpu &device, const attention_problem &p) {
    for (const operand *source : {&p.q[0], &p.q[1], &p.k[0], &p.k[1], &p.v})
        if (!source->has_aligned_runs()) return false;
    return suits_fragments(p) && p.v.width <= 2 * MOST_WARP_COLUMNS && shared_bytes(p) <= (size_t)device.shared_bytes;
}

void run_mma(job &j, attention_problem &p) {
    const auto kernel = p.dtype() == IOP_F16 ? kernel_for<IOP_F16>(p) : kernel_for<IOP_BF16>(p);
    /* The driver keeps 1 KiB for each block, which shared_bytes already leaves out once. */
    const int by_memory = (j.device.shared_bytes + 1024) / (int)(shared_bytes(p) + 1024);
    const int by_registers = blocks_by_registers(is_narrow(p) ? MOST_WARP_COLUMNS / 2 : MOST_WARP_COLUMNS);
    p.tile = tiling_for(p, tile_rows(p), keys_per_step(p), j.device.multiprocessors * min(by_memory, by_registers));
    j.allow_all_shared_memory(kernel);
    launch_planner(j, p);
    j.launch_early(kernel, {p.tile.workers, WARPS * WARP, shared_bytes(p)}, p);
}
