/* The instruction sets that have kernels, and which of them this CPU can run. */
#ifndef IOP_KERNELS_ISA_H
#define IOP_KERNELS_ISA_H

#include <stdint.h>

enum {
    IOP_FEATURE_AVX2 = 1 /* with FMA and F16C, and with the system saving the 256-bit registers */
};

typedef struct iop_isa {
    const char *name;
    uint32_t features; /* all that it needs, those of the levels beneath it too */
    const char *needs; /* the same in words */
} iop_isa;

/* From the slowest; NULL past the last. */
const iop_isa *iop_isa_at(int32_t index);

/* The CPUID words that matter. */
typedef struct iop_cpuid {
    uint32_t leaf1_ecx;
    uint32_t leaf7_ebx;
} iop_cpuid;

/* `read_xcr0` is called only where CPUID allows XGETBV. */
uint32_t iop_x86_features(iop_cpuid cpuid, uint64_t (*read_xcr0)(void));

uint32_t iop_cpu_features(void);

#endif
