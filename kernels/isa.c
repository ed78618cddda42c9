#include "isa.h"

#include <stdbool.h>
#include <stddef.h>

static const iop_isa levels[] = {
    {"generic", 0, "nothing"},
    {"avx2", IOP_FEATURE_AVX2, "an x86-64 CPU with AVX2, FMA and F16C, enabled by the system"},
};

const iop_isa *iop_isa_at(int32_t index) {
    return index >= 0 && (size_t)index < sizeof levels / sizeof *levels ? &levels[index] : NULL;
}

static bool has_all(uint64_t bits, uint64_t wanted) {
    return (bits & wanted) == wanted;
}

uint32_t iop_x86_features(iop_cpuid cpuid, uint64_t (*read_xcr0)(void)) {
    const uint32_t fma = 1U << 12, osxsave = 1U << 27, avx = 1U << 28, f16c = 1U << 29, avx2 = 1U << 5;
    const uint64_t xmm_and_ymm_saved = 0x6;
    if (!has_all(cpuid.leaf1_ecx, fma | osxsave | avx | f16c) || !has_all(cpuid.leaf7_ebx, avx2)) return 0;
    return has_all(read_xcr0(), xmm_and_ymm_saved) ? IOP_FEATURE_AVX2 : 0;
}

#if defined(__x86_64__)
#include <cpuid.h>

static uint64_t xgetbv(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}

uint32_t iop_cpu_features(void) {
    iop_cpuid cpuid = {0, 0};
    uint32_t unused;
    __get_cpuid(1, &unused, &unused, &cpuid.leaf1_ecx, &unused);
    __get_cpuid_count(7, 0, &unused, &cpuid.leaf7_ebx, &unused, &unused);
    return iop_x86_features(cpuid, xgetbv);
}
#else
uint32_t iop_cpu_features(void) {
    return 0;
}
#endif
