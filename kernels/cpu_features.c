#include "cpu_features.h"

#define BIT(n) (UINT64_C(1) << (n))

static uint32_t avx512_features(iop_cpuid cpuid, uint64_t xcr0) {
    const uint64_t f_dq_bw_vl = BIT(16) | BIT(17) | BIT(30) | BIT(31), vnni = BIT(11), bf16 = BIT(5);
    const uint64_t amx_bf16_tile_int8 = BIT(22) | BIT(24) | BIT(25);
    const uint64_t masks_and_zmm_saved = BIT(5) | BIT(6) | BIT(7), tiles_saved = BIT(17) | BIT(18);
    if (!iop_has_all(cpuid.leaf7_ebx, f_dq_bw_vl) || !iop_has_all(xcr0, masks_and_zmm_saved)) return 0;
    uint32_t features = IOP_FEATURE_AVX512;
    if (cpuid.leaf7_ecx & vnni) features |= IOP_FEATURE_AVX512_VNNI;
    if (cpuid.leaf7_1_eax & bf16) features |= IOP_FEATURE_AVX512_BF16;
    if (iop_has_all(cpuid.leaf7_edx, amx_bf16_tile_int8) && iop_has_all(xcr0, tiles_saved)) features |= IOP_FEATURE_AMX;
    return features;
}

uint32_t iop_x86_features(iop_cpuid cpuid, uint64_t (*read_xcr0)(void)) {
    const uint64_t fma_osxsave_avx_f16c = BIT(12) | BIT(27) | BIT(28) | BIT(29), avx2 = BIT(5), avx_vnni = BIT(4);
    const uint64_t xmm_and_ymm_saved = BIT(1) | BIT(2);
    if (!iop_has_all(cpuid.leaf1_ecx, fma_osxsave_avx_f16c) || !(cpuid.leaf7_ebx & avx2)) return 0;
    const uint64_t xcr0 = read_xcr0();
    if (!iop_has_all(xcr0, xmm_and_ymm_saved)) return 0;
    return IOP_FEATURE_AVX2 | (cpuid.leaf7_1_eax & avx_vnni ? IOP_FEATURE_AVX_VNNI : 0) | avx512_features(cpuid, xcr0);
}

uint32_t iop_aarch64_features(uint64_t hwcap, uint64_t hwcap2) {
    const uint64_t asimd = BIT(1), dotprod = BIT(20), i8mm = BIT(13), bf16 = BIT(14);
    if (!(hwcap & asimd)) return 0;
    return IOP_FEATURE_NEON | (hwcap & dotprod ? IOP_FEATURE_NEON_DOTPROD : 0) |
           (hwcap2 & i8mm ? IOP_FEATURE_NEON_I8MM : 0) | (hwcap2 & bf16 ? IOP_FEATURE_NEON_BF16 : 0);
}
