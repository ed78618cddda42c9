/* Fills the tables from the folders that this build has. */
#include "tables.h"

/* From the slowest. */
static const struct {
    uint32_t feature;
    iop_use_fn *use;
    iop_use_quantised_fn *use_quantised; /* may be NULL */
} folders[] = {
    {0, iop_use_generic, iop_use_generic_quantised},
#ifdef IOP_WITH_AVX2
    {IOP_FEATURE_AVX2, iop_use_avx2, iop_use_avx2_quantised},
#endif
#ifdef IOP_WITH_AVXVNNI
    {IOP_FEATURE_AVX_VNNI, iop_use_avxvnni, iop_use_avxvnni_quantised},
#endif
#ifdef IOP_WITH_AVX512
    {IOP_FEATURE_AVX512, iop_use_avx512, iop_use_avx512_quantised},
#endif
#ifdef IOP_WITH_AMX
    {IOP_FEATURE_AMX, iop_use_amx, NULL},
#endif
#ifdef IOP_WITH_NEON
    {IOP_FEATURE_NEON, iop_use_neon, iop_use_neon_quantised},
#endif
};

enum { FOLDERS = sizeof folders / sizeof *folders };

iop_machine iop_this_machine(void) {
    iop_machine machine = {iop_cpu_features(), 0, iop_request_tiles};
    for (int i = 0; i < FOLDERS; i++)
        machine.built |= folders[i].feature;
    if (machine.built & IOP_FEATURE_AVX512) machine.built |= IOP_FEATURE_AVX512_VNNI | IOP_FEATURE_AVX512_BF16;
    return machine;
}

void iop_kernels_init(iop_kernels *kernels, uint32_t features) {
    *kernels = (iop_kernels){0};
    for (int i = 0; i < FOLDERS; i++) {
        if (iop_has_all(features, folders[i].feature)) folders[i].use(kernels, features);
    }
}

void iop_quantised_kernels_init(iop_quantised_kernels *kernels, uint32_t features) {
    *kernels = (iop_quantised_kernels){0};
    for (int i = 0; i < FOLDERS; i++) {
        if (folders[i].use_quantised && iop_has_all(features, folders[i].feature))
            folders[i].use_quantised(kernels, features);
    }
}
