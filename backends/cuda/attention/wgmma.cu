/* Attention on sm_90a, for prefill and decode alike, where queries, keys and values have one 16-bit type. */
#include <cudaTypedefs.h>

#include "wgmma_workers.cuh"

namespace {

constexpr int LEAST_BOX_ROWS = 8; /* a lane loads a box, and the swizzle repeats after eight rows */
constexpr int MOST_BOX_ROWS = 64;

template <int DTYPE, class S>
__global__ void __launch_bounds__(3 * WARPGROUP, 1)
    wgmma_attention(const __grid_constant__ attention_problem p, const __grid_constant__ tensor_maps maps) {
    extern __shared__ __align__(1024) char wgmma_memory[];
    wgmma_shared<S> &shared = *(wgmma_shared<S> *)wgmma_memory;
    if (threadIdx.x == 0) shared.initialize();
    if (threadIdx.x == WARP) {
        prefetch_map(maps.queries[0]);
        prefetch_map(maps.caches[0].boxes);
        prefetch_map(maps.caches[1].boxes);
    }
    __syncthreads();
    await_previous_kernel();
    let_next_kernel_start();

    const int warp = in_every_lane(threadIdx.x / WARP);
    if (warp < WARPGROUP / WARP) {
        give_up_registers<56>();
        if (warp == 0) take_items_and_load_keys(p, maps, shared);
        if (warp == 1) load_values(p, maps, shared);
        if (warp == 2) load_queries(p, maps, shared);
    } else {
        take_registers<224>();
        wgmma_worker<DTYPE, S>(p, shared, warp / (WARPGROUP / WARP) - 1).run();
    }
}

struct axis {
    int64_t size;
    int64_t stride;
    int box;
};

/* Boxes are a panel wide. */
CUtensorMap map_of(job &j, const operand &source, const axis (&axes)[3]) {
    cuuint64_t sizes[4] = {(cuuint64_t)source.width}, strides[3];
    cuuint32_t box[4] = {PANEL};
    const cuuint32_t element_steps[4] = {1, 1, 1, 1};
    for (int i = 0; i < 3; i++) {
        sizes[i + 1] = axes[i].size;
        strides[i] = (axes[i].size > 1 ? axes[i].stride : source.width) * sizeof(uint16_t);
        box[i + 1] = axes[i].box;
    }
    CUtensorMap map;
    const CUresult result = ((PFN_cuTensorMapEncodeTiled_v12000)j.device.encode_tensor_map)(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, source.origin.address, sizes, strides, box, element_steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result != CUDA_SUCCESS) j.fail(IOP_ERR_BACKEND, "cuda: cuTensorMapEncodeTiled failed with %d", (int)result);
    return map;
}

tensor_maps maps_of(job &j, const attention_problem &p) {
    tensor_maps maps = {};
    for (int part = 0; part < 2; part++) {
        const operand &q = p.q[part], &cache = part == 0 || p.latent ? p.k[part] : p.v;
        const auto cache_map = [&](int rows) {
            return map_of(j, cache,
                          {{p.block_size, cache.strides[1], rows},
                           {p.key_heads, cache.strides[2], 1},
                           {p.blocks, cache.strides[0], 1}});
        };
        maps.caches[part] = {cache_map(p.tile.alignment), cache_map(1)};
        if (q.width == 0) continue;
        maps.queries[part] =
            map_of(j, q, {{p.heads, q.strides[2], p.tile.heads}, {p.tokens, q.strides[1], p.tile.tokens}, {1, 0, 1}});
    }
    return maps;
}

/* A box must not cross from one block into the next. */
int box_rows(const attention_problem &p) {
    return p.block_table ? (int)lesser(p.block_size & -p.block_size, MOST_BOX_ROWS) : MOST_BOX_ROWS;
}

template <class S>
void launch(job &j, attention_problem &p) {
    const auto kernel = p.dtype() == IOP_F16 ? wgmma_attention<IOP_F16, S> : wgmma_attention<IOP_BF16, S>;
    p.tile = tiling_for(p, S::ROWS, S::KEYS, j.device.multiprocessors);
    p.tile.alignment = box_rows(p);
    const tensor_maps maps = maps_of(j, p);
    j.allow_all_shared_memory(kernel);
    launch_planner(j, p);
    j.launch_early(kernel, {p.tile.workers, 3 * WARPGROUP, sizeof(wgmma_shared<S>)}, p, maps);
}

bool copy_engine_takes(const operand &source, int dtype, const int64_t (&sizes)[3]) {
    if (source.width == 0) return true;
    for (int axis = 0; axis < 3; axis++) {
        if (sizes[axis] == 0) return false;
        if (sizes[axis] > 1 && (source.strides[axis] <= 0 || source.strides[axis] >= INT64_C(1) << 38)) return false;
    }
    return source.origin.dtype == dtype && source.has_aligned_runs() && source.piece_stride == 0;
}

} // namespace

bool wgmma_takes(const gpu &device, const attention_problem &p) {
    if (!device.hopper || !suits_fragments(p) || box_rows(p) < LEAST_BOX_ROWS) return false;
    for (const operand &q : p.q)
        if (!copy_engine_takes(q, p.dtype(), {1, p.tokens, p.heads})) return false;
    for (const operand *cache : {&p.k[0], &p.k[1], &p.v})
        if (!copy_engine_takes(*cache, p.dtype(), {p.blocks, p.block_size, p.key_heads})) return false;
    if (p.latent) return p.v.width > 4 * PANEL && p.v.width <= 8 * PANEL && p.k[1].width > 0 && p.k[1].width <= PANEL;
    return p.key_size() <= 4 * PANEL && p.v.width <= 4 * PANEL;
}

/* A head is padded with zeros to the smallest shape that holds it. */
void run_wgmma(job &j, attention_problem &p) {
    const int key_panels = ceil_div(p.key_size(), PANEL), value_panels = ceil_div(p.v.width, PANEL);
    if (p.latent) return launch<wgmma_shape<9, 4, 64, 2, true>>(j, p);
    if (key_panels == 1 && value_panels == 1) return launch<wgmma_shape<1, 1, 128, 4>>(j, p);
    if (key_panels <= 2 && value_panels <= 2) return launch<wgmma_shape<2, 2, 128, 3>>(j, p);
    if (key_panels <= 3 && value_panels <= 2) return launch<wgmma_shape<3, 2, 128, 2>>(j, p);
    launch<wgmma_shape<4, 4, 64, 2>>(j, p);
}
