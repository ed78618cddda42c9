/* What a context keeps of its GPU. */
#pragma once

#include <cublasLt.h>
#include <mutex>

#include "indices.cuh"

#ifdef IOP_CUDA_WITH_SM90A
constexpr bool HAS_SM90A_CODE = true;
#else
constexpr bool HAS_SM90A_CODE = false;
#endif

struct gpu {
    iop_host host;
    int index;
    int multiprocessors;
    int shared_bytes; /* the most that one block can have */
    int l2_bytes;
    bool hopper;             /* the sm_90a kernels may run */
    void *encode_tensor_map; /* the driver's cuTensorMapEncodeTiled, if `hopper` */
    cublasLtHandle_t cublas;
    fault_log faults;
    std::mutex reading_faults;
    char name[256];
};

/* Makes the GPU current for as long as it lives, then restores the caller's. */
class current_gpu {
  public:
    explicit current_gpu(int index) {
        cudaGetDevice(&callers);
        changed = callers != index;
        /* Also binds the GPU's context to a thread that has not used it yet, which calls to the driver need. */
        cudaSetDevice(index);
    }
    ~current_gpu() {
        if (changed) cudaSetDevice(callers);
    }
    current_gpu(const current_gpu &) = delete;
    current_gpu &operator=(const current_gpu &) = delete;

  private:
    int callers = 0;
    bool changed;
};

/* Records why `action` failed, if it did. */
iop_status check_cuda(const iop_host &host, cudaError_t error, const char *action);

iop_status create_gpu(const iop_host *host, const iop_context_options *options, iop_backend_instance *instance);
void destroy_gpu(void *state);
extern const iop_backend_device device_functions;
