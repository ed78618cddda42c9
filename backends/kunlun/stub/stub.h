/* A stub of Kunlun's runtime and of the shim. It holds callers to the rules that xpu.h states. */
#ifndef IOP_KUNLUN_STUB_H
#define IOP_KUNLUN_STUB_H

#include "accelerator/stub/kernels.h"
#include "kunlun/xpu.h"

XPU_RUNTIME_FUNCTIONS(XPU_DECLARE)
XPU_SHIM_FUNCTIONS(XPU_DECLARE)

static inline int code_for(const char *refusal) {
    return !refusal ? 0 : refusal == stub_no_memory ? IOP_XPU_NO_MEMORY : IOP_XPU_BAD_PARAMETER;
}

/* Does nothing if the call is to fail. */
#define UNLESS_FAILING(code) (stub_must_fail(__func__) ? IOP_XPU_KERNEL_FAULT : (code))

#endif
