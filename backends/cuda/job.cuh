/* One operator call. A query and a run go through the same function, so they cannot disagree on the workspace: it
 * names its kernel and reserves its scratch, and stops there if `is_query`. */
#pragma once

#include <cstdio>

#include "device.cuh"
#include "threads.cuh"

struct grid_shape {
    int64_t blocks;
    int threads;
    size_t shared_bytes;
};

inline grid_shape grid_of_threads(int64_t threads) {
    return {ceil_div(threads, BLOCK_THREADS), BLOCK_THREADS, 0};
}

inline grid_shape grid_of_runs(int64_t rows, int64_t length) {
    return grid_of_threads(rows * ceil_div(length, RUN));
}

class job {
  public:
    const gpu &device;
    const cudaStream_t stream;
    const bool is_query;
    iop_status status = IOP_OK; /* the first failure; nothing is launched after it */

    job(const iop_call *call, iop_op_info *info, const char *operator_name, bool is_query)
        : device(*(const gpu *)call->state), stream((cudaStream_t)call->stream), is_query(is_query), info(info),
          operator_name(operator_name), workspace((uintptr_t)call->workspace) {}

    void name_kernel(const char *name) {
        snprintf(info->kernel, sizeof info->kernel, "cuda_%s", name);
    }

    template <class... Values>
    void fail(iop_status failure, const char *format, Values... values) {
        if (status == IOP_OK) status = device.host.fail(failure, format, values...);
    }

    void check(cudaError_t error, const char *action) {
        if (status == IOP_OK) status = check_cuda(device.host, error, action);
    }

    /* The next part of the workspace. */
    template <class T>
    T *reserve(int64_t count) {
        T *const part = (T *)(workspace + reserved);
        reserved += ceil_div((size_t)count * sizeof(T), IOP_WORKSPACE_ALIGNMENT) * IOP_WORKSPACE_ALIGNMENT;
        return part;
    }

    size_t workspace_size() const {
        return reserved;
    }

    index_list indices(const iop_tensor &tensor, const char *argument, int64_t lowest, int64_t highest) const {
        const int64_t row_stride = tensor.rank == 2 ? tensor.strides[0] : 0;
        return {tensor.data, row_stride,    lowest,       highest,    operator_name,
                argument,    device.faults, tensor.dtype, tensor.rank};
    }

    index_list slots(const iop_tensor &tensor, const char *argument, const iop_tensor &cache) const {
        return indices(tensor, argument, ANY_NEGATIVE, cache.shape[0] * cache.shape[1] - 1);
    }

    template <class... Parameters, class... Values>
    void launch(void (*kernel)(Parameters...), grid_shape grid, const Values &...values) {
        start(false, kernel, grid, values...);
    }

    /* The kernel may start while the previous one runs, and must call await_previous_kernel before it reads. */
    template <class... Parameters, class... Values>
    void launch_early(void (*kernel)(Parameters...), grid_shape grid, const Values &...values) {
        start(device.hopper, kernel, grid, values...);
    }

    /* Always the most, because another thread may be about to launch the same kernel with other sizes. */
    template <class Kernel>
    void allow_all_shared_memory(Kernel kernel) {
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, device.shared_bytes),
              "reserving shared memory");
    }

  private:
    iop_op_info *const info;
    const char *const operator_name;
    const uintptr_t workspace;
    size_t reserved = 0;

    template <class Kernel, class... Values>
    void start(bool early, Kernel kernel, grid_shape grid, const Values &...values) {
        if (grid.blocks > INT32_MAX)
            fail(IOP_ERR_UNSUPPORTED, "cuda: the call needs %lld blocks of threads, more than a GPU can launch",
                 (long long)grid.blocks);
        if (status != IOP_OK || grid.blocks == 0) return;
        cudaLaunchAttribute attribute = {};
        attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attribute.val.programmaticStreamSerializationAllowed = 1;
        const cudaLaunchConfig_t config = {
            dim3((unsigned)grid.blocks), dim3(grid.threads), grid.shared_bytes, stream, &attribute, early ? 1U : 0U};
        check(cudaLaunchKernelEx(&config, kernel, values...), "launching a kernel");
    }
};
