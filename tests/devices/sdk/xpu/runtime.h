/* This folder stands in for Kunlun's SDK, so that the shim is at least compiled. It declares what the shim calls, with
 * the parameter types of the sources in docs/kunlun.md. */
#pragma once

#include <stdint.h>

enum XPUMemoryKind { XPU_MEM_MAIN };
enum XPUMemcpyKind { XPU_DEVICE_TO_HOST, XPU_HOST_TO_DEVICE, XPU_DEVICE_TO_DEVICE };

int xpu_memcpy_async(void *, const void *, uint64_t, enum XPUMemcpyKind, void *);
