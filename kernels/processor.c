/* The only questions that dispatch puts to the CPU and the system. An emulated build links its own answers instead. */
#include <errno.h>

#include "cpu_features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t xgetbv(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (uint64_t)high << 32 | low;
}

uint32_t iop_cpu_features(void) {
    iop_cpuid cpuid = {0};
    uint32_t unused, last_subleaf = 0;
    __get_cpuid(1, &unused, &unused, &cpuid.leaf1_ecx, &unused);
    __get_cpuid_count(7, 0, &last_subleaf, &cpuid.leaf7_ebx, &cpuid.leaf7_ecx, &cpuid.leaf7_edx);
    if (last_subleaf >= 1) __get_cpuid_count(7, 1, &cpuid.leaf7_1_eax, &unused, &unused, &unused);
    return iop_x86_features(cpuid, xgetbv);
}

int iop_request_tiles(void) {
    const long arch_req_xcomp_perm = 0x1023, xfeature_xtiledata = 18;
    return syscall(SYS_arch_prctl, arch_req_xcomp_perm, xfeature_xtiledata) == 0 ? 0 : errno;
}
#else
#include <sys/auxv.h>

uint32_t iop_cpu_features(void) {
#if defined(__aarch64__)
    return iop_aarch64_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2));
#else
    return 0;
#endif
}

int iop_request_tiles(void) {
    return ENOSYS;
}
#endif
