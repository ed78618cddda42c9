/* Opening a GPU; its memory, streams and events. */
#include "device.cuh"

#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <new>

#define TRY(expression)                                                                                                \
    do {                                                                                                               \
        const iop_status status_ = (expression);                                                                       \
        if (status_ != IOP_OK) return status_;                                                                         \
    } while (0)

iop_status check_cuda(const iop_host &host, cudaError_t error, const char *action) {
    if (error == cudaSuccess) return IOP_OK;
    cudaGetLastError();
    return host.fail(error == cudaErrorMemoryAllocation ? IOP_ERR_NO_MEMORY : IOP_ERR_BACKEND, "cuda: %s failed: %s",
                     action, cudaGetErrorString(error));
}

namespace {

/* Asking for its attributes tells whether this build has code for the GPU. */
__global__ void probe_kernel() {}

iop_status find_gpu(const iop_host &host, int index) {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaErrorInsufficientDriver)
        return host.fail(IOP_ERR_NOT_FOUND, "cuda: found no NVIDIA driver for CUDA %d", CUDART_VERSION / 1000);
    if (error != cudaSuccess) return host.fail(IOP_ERR_NOT_FOUND, "cuda: found no GPU: %s", cudaGetErrorString(error));
    if (index < 0 || index >= count)
        return host.fail(IOP_ERR_NOT_FOUND, "cuda: device_index is %d, expected 0 to %d", index, count - 1);
    return IOP_OK;
}

iop_status describe(gpu &g, const char *isa) {
    cudaDeviceProp properties;
    cudaFuncAttributes attributes;
    TRY(check_cuda(g.host, cudaGetDeviceProperties(&properties, g.index), "reading the GPU's properties"));
    const cudaError_t error = cudaFuncGetAttributes(&attributes, probe_kernel);
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction)
        return g.host.fail(IOP_ERR_NOT_FOUND, "cuda: this build has no code for %s, of compute capability %d.%d",
                           properties.name, properties.major, properties.minor);
    TRY(check_cuda(g.host, error, "loading the kernels"));

    snprintf(g.name, sizeof g.name, "%s", properties.name);
    g.multiprocessors = properties.multiProcessorCount;
    g.shared_bytes = (int)properties.sharedMemPerBlockOptin;
    g.l2_bytes = properties.l2CacheSize;
    /* Other names are ignored, because IOP_ISA may be meant for the CPU contexts of the same program. */
    const bool portable = isa && strcmp(isa, "sm80") == 0;
    g.hopper = HAS_SM90A_CODE && !portable && properties.major == 9 && attributes.ptxVersion == 90;
    if (!g.hopper) return IOP_OK;
    return check_cuda(
        g.host,
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &g.encode_tensor_map, 12000, cudaEnableDefault),
        "finding cuTensorMapEncodeTiled");
}

iop_status open(gpu &g, const char *isa) {
    const current_gpu current(g.index);
    TRY(describe(g, isa));
    TRY(check_cuda(g.host, cudaMalloc(&g.faults.claimed, sizeof(int)), "allocating the fault log"));
    TRY(check_cuda(g.host, cudaMemset(g.faults.claimed, 0, sizeof(int)), "clearing the fault log"));
    TRY(check_cuda(g.host, cudaStreamSynchronize(cudaStreamLegacy), "clearing the fault log"));
    TRY(check_cuda(g.host, cudaHostAlloc(&g.faults.first, sizeof(fault), cudaHostAllocMapped), "pinning memory"));
    *g.faults.first = {};
    const cublasStatus_t status = cublasLtCreate(&g.cublas);
    if (status == CUBLAS_STATUS_SUCCESS) return IOP_OK;
    return g.host.fail(IOP_ERR_BACKEND, "cuda: starting cuBLASLt failed: %s", cublasLtGetStatusString(status));
}

/* Runs a call of the CUDA runtime on the context's GPU. */
template <class F>
iop_status on_gpu(void *state, const char *action, F call) {
    const gpu &g = *(gpu *)state;
    const current_gpu current(g.index);
    return check_cuda(g.host, call(), action);
}

/* For what cannot report a failure, and so must not replace the thread's last error. */
template <class F>
void release_on_gpu(void *state, F call) {
    const current_gpu current(((gpu *)state)->index);
    call();
    cudaGetLastError();
}

iop_status allocate(void *state, size_t bytes, void **memory) {
    char action[64];
    snprintf(action, sizeof action, "allocating %zu bytes", bytes);
    return on_gpu(state, action, [&] { return cudaMalloc(memory, bytes); });
}

void release(void *state, void *memory) {
    release_on_gpu(state, [&] {
        cudaDeviceSynchronize();
        cudaFree(memory);
    });
}

iop_status allocate_pinned(void *state, size_t bytes, void **memory) {
    return on_gpu(state, "pinning memory", [&] { return cudaHostAlloc(memory, bytes, cudaHostAllocDefault); });
}

void release_pinned(void *state, void *memory) {
    release_on_gpu(state, [&] { cudaFreeHost(memory); });
}

iop_status copy(void *state, void *destination, const void *source, size_t bytes, int32_t kind, void *stream) {
    const cudaMemcpyKind direction = kind == IOP_COPY_TO_DEVICE ? cudaMemcpyHostToDevice
                                     : kind == IOP_COPY_TO_HOST ? cudaMemcpyDeviceToHost
                                                                : cudaMemcpyDeviceToDevice;
    return on_gpu(state, "a copy",
                  [&] { return cudaMemcpyAsync(destination, source, bytes, direction, (cudaStream_t)stream); });
}

/* A blocking stream, so that it keeps order with the legacy default stream, which most programs use. */
iop_status create_stream(void *state, void **stream) {
    return on_gpu(state, "creating a stream", [&] { return cudaStreamCreate((cudaStream_t *)stream); });
}

void destroy_stream(void *state, void *stream) {
    release_on_gpu(state, [&] { cudaStreamDestroy((cudaStream_t)stream); });
}

iop_status describe_fault(const iop_host &host, const fault &f) {
    char place[48], expected[48];
    if (f.row < 0)
        snprintf(place, sizeof place, "%" PRId64, f.column);
    else
        snprintf(place, sizeof place, "%" PRId64 ", %" PRId64, f.row, f.column);
    if (f.lowest == ANY_NEGATIVE)
        snprintf(expected, sizeof expected, "at most %" PRId64, f.highest);
    else if (f.lowest == f.highest)
        snprintf(expected, sizeof expected, "%" PRId64, f.lowest);
    else
        snprintf(expected, sizeof expected, "%" PRId64 " to %" PRId64, f.lowest, f.highest);
    return host.fail(IOP_ERR_INVALID, "%s: %s[%s] is %" PRId64 ", expected %s", f.operator_name, f.argument, place,
                     f.value, expected);
}

iop_status synchronize(void *state, void *stream) {
    gpu &g = *(gpu *)state;
    const current_gpu current(g.index);
    TRY(check_cuda(g.host, cudaStreamSynchronize((cudaStream_t)stream), "the stream's work"));

    const std::lock_guard<std::mutex> lock(g.reading_faults);
    if (!__atomic_load_n(&g.faults.first->complete, __ATOMIC_ACQUIRE)) return IOP_OK;
    const fault first = *g.faults.first;
    g.faults.first->complete = 0;
    TRY(check_cuda(g.host, cudaMemsetAsync(g.faults.claimed, 0, sizeof(int), (cudaStream_t)stream),
                   "clearing the fault log"));
    TRY(check_cuda(g.host, cudaStreamSynchronize((cudaStream_t)stream), "clearing the fault log"));
    return describe_fault(g.host, first);
}

iop_status create_event(void *state, void **event) {
    return on_gpu(state, "creating an event", [&] { return cudaEventCreate((cudaEvent_t *)event); });
}

void destroy_event(void *state, void *event) {
    release_on_gpu(state, [&] { cudaEventDestroy((cudaEvent_t)event); });
}

iop_status record_event(void *state, void *event, void *stream) {
    return on_gpu(state, "recording an event",
                  [&] { return cudaEventRecord((cudaEvent_t)event, (cudaStream_t)stream); });
}

iop_status wait_for_event(void *state, void *stream, void *event) {
    return on_gpu(state, "waiting for an event",
                  [&] { return cudaStreamWaitEvent((cudaStream_t)stream, (cudaEvent_t)event); });
}

iop_status time_events(void *state, void *start, void *end, double *seconds) {
    float milliseconds = 0;
    TRY(on_gpu(state, "waiting for an event", [&] { return cudaEventSynchronize((cudaEvent_t)end); }));
    TRY(on_gpu(state, "timing two events",
               [&] { return cudaEventElapsedTime(&milliseconds, (cudaEvent_t)start, (cudaEvent_t)end); }));
    *seconds = milliseconds * 1e-3;
    return IOP_OK;
}

} // namespace

const iop_backend_device device_functions = {sizeof(iop_backend_device),
                                             allocate,
                                             release,
                                             copy,
                                             create_stream,
                                             destroy_stream,
                                             synchronize,
                                             create_event,
                                             destroy_event,
                                             record_event,
                                             wait_for_event,
                                             time_events,
                                             allocate_pinned,
                                             release_pinned};

iop_status create_gpu(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance) {
    if (options->batch_invariant)
        return host->fail(IOP_ERR_UNSUPPORTED, "cuda: batch_invariant is not supported: kernels and the splits of "
                                               "sums are chosen by the size of the batch");
    TRY(find_gpu(*host, options->device_index));
    gpu *g = new (std::nothrow) gpu{*host, options->device_index};
    if (!g) return host->fail(IOP_ERR_NO_MEMORY, "cuda: out of host memory");
    const iop_status status = open(*g, options->isa);
    if (status != IOP_OK) {
        destroy_gpu(g);
        return status;
    }
    instance->state = g;
    instance->isa = g->hopper ? "sm90a" : "sm80";
    instance->device_name = g->name;
    return IOP_OK;
}

void destroy_gpu(void *state) {
    gpu *g = (gpu *)state;
    release_on_gpu(g, [&] {
        if (g->cublas) cublasLtDestroy(g->cublas);
        cudaFree(g->faults.claimed);
        cudaFreeHost(g->faults.first);
    });
    delete g;
}
