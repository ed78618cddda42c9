/* How a kernel's threads share its work, and combine what they find. */
#pragma once

#include "values.cuh"

constexpr int BLOCK_THREADS = 256;

DEVICE int lane_index() {
    return threadIdx.x % WARP;
}

DEVICE int64_t thread_index() {
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Takes the lowest digit in base `radix` off an index. A 64-bit division costs several times a 32-bit one. */
DEVICE int64_t take_digit(int64_t &index, int64_t radix) {
    const int64_t rest = (index | radix) >> 32 ? index / radix : (uint32_t)index / (uint32_t)radix;
    const int64_t digit = index - rest * radix;
    index = rest;
    return digit;
}

/* Neighbouring lanes of one warp that work on the same row; their number is a power of two. */
struct team {
    int size;

    static team for_row(int64_t length) {
        int size = 1;
        while (size < WARP && size * RUN < length)
            size *= 2;
        return {size};
    }

    DEVICE int member() const {
        return threadIdx.x & (size - 1);
    }
    DEVICE int64_t index() const {
        return thread_index() >> (__ffs(size) - 1);
    }
    template <class T, class F>
    DEVICE T combine(T value, F join) const {
        const unsigned lanes = (ALL_LANES >> (WARP - size)) << (lane_index() & -size);
        for (int distance = size / 2; distance > 0; distance /= 2)
            value = join(value, __shfl_xor_sync(lanes, value, distance));
        return value;
    }
    template <class T>
    DEVICE T sum(T value) const {
        return combine(value, [](T a, T b) { return a + b; });
    }
    template <class T>
    DEVICE T largest(T value) const {
        return combine(value, [](T a, T b) { return max(a, b); });
    }
    /* Calls visit(first, count) for this member's runs of a row. `count` may exceed a run. */
    template <class F>
    DEVICE void for_runs(int64_t length, F visit) const {
        for (int64_t first = member() * RUN; first < length; first += size * RUN)
            visit(first, length - first);
    }
};

DEVICE team whole_warp() {
    return {WARP};
}

/* The sum of `value` over the block's earlier threads, and in `total` over all of them. */
DEVICE int64_t sum_before_thread(int64_t value, int64_t &total) {
    __shared__ int64_t warp_sums[WARP];
    int64_t through_lane = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int64_t earlier = __shfl_up_sync(ALL_LANES, through_lane, distance);
        if (lane_index() >= distance) through_lane += earlier;
    }
    __syncthreads();
    if (lane_index() == WARP - 1) warp_sums[threadIdx.x / WARP] = through_lane;
    __syncthreads();
    int64_t before = through_lane - value;
    total = 0;
    for (unsigned warp = 0; warp < blockDim.x / WARP; warp++) {
        if (warp < threadIdx.x / WARP) before += warp_sums[warp];
        total += warp_sums[warp];
    }
    return before;
}

/* For kernels started by job::launch_early: returns once the stream's previous kernel has finished. */
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
