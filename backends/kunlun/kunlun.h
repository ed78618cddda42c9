/* The Kunlun adapter's state, and what its files offer each other. */
#ifndef IOP_KUNLUN_KUNLUN_H
#define IOP_KUNLUN_KUNLUN_H

#include "accelerator/attention.h"
#include "accelerator/operators.h"
#include "kunlun/xpu.h"

#define XPU_MEMBER(name, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses): declares a member */

typedef struct xpu_api {
    XPU_RUNTIME_FUNCTIONS(XPU_MEMBER)
    XPU_SHIM_FUNCTIONS(XPU_MEMBER)
} xpu_api;

typedef struct kunlun_device {
    acc_device base;
    xpu_api api;
} kunlun_device;

static inline const xpu_api *kunlun_api(const void *state) {
    return &((const kunlun_device *)state)->api;
}

/* Turns a status of the runtime or of an operator into ours. */
iop_status kunlun_check(const void *state, const char *function, int code);
#define XPU(state, function, ...) kunlun_check(state, #function, kunlun_api(state)->function(__VA_ARGS__))

/* runtime.c */
extern const iop_backend_device kunlun_device_calls;
extern const acc_runtime kunlun_runtime;
iop_status kunlun_start(acc_device *device);

/* kernels.c */
extern const acc_kernels kunlun_kernels;
void kunlun_attention(acc_job *job, const void *args);

#endif
