#include "cpu/cpu.h"

const iop_backend *iop_cpu_backend(const iop_host *host) {
    static const iop_backend backend = {.struct_size = sizeof backend, .abi = IOP_BACKEND_ABI, .name = "cpu"};
    (void)host;
    return &backend;
}
