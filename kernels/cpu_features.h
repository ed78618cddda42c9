/* Reads what a CPU and its system say of themselves as the features of isa.h. */
#ifndef IOP_KERNELS_CPU_FEATURES_H
#define IOP_KERNELS_CPU_FEATURES_H

#include "isa.h"

/* The CPUID words that matter. */
typedef struct iop_cpuid {
    uint32_t leaf1_ecx;
    uint32_t leaf7_ebx;
    uint32_t leaf7_ecx;
    uint32_t leaf7_edx;
    uint32_t leaf7_1_eax;
} iop_cpuid;

/* `read_xcr0` is called only where CPUID allows XGETBV. */
uint32_t iop_x86_features(iop_cpuid cpuid, uint64_t (*read_xcr0)(void));

/* From Linux's AT_HWCAP and AT_HWCAP2. */
uint32_t iop_aarch64_features(uint64_t hwcap, uint64_t hwcap2);

#endif
