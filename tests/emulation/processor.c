/* In place of kernels/processor.c: the CPU that IOP_EMULATED_CPU names, by default one that has everything. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "isa.h"
#include "model.h"

enum {
    ALDER_LAKE = IOP_FEATURE_AVX2 | IOP_FEATURE_AVX_VNNI,
    SKYLAKE = IOP_FEATURE_AVX2 | IOP_FEATURE_AVX512,
    ICE_LAKE = SKYLAKE | IOP_FEATURE_AVX512_VNNI,
    SAPPHIRE_RAPIDS = ALDER_LAKE | ICE_LAKE | IOP_FEATURE_AVX512_BF16 | IOP_FEATURE_AMX
};

_Thread_local model_tiles emulated_tiles;

void model_fault(const char *why) {
    (void)fprintf(stderr, "emulation: %s\n", why);
    abort();
}

uint32_t iop_cpu_features(void) {
    const char *name = getenv("IOP_EMULATED_CPU");
    if (!name || strcmp(name, "sapphirerapids") == 0) return SAPPHIRE_RAPIDS;
    if (strcmp(name, "icelake") == 0) return ICE_LAKE;
    if (strcmp(name, "skylake") == 0) return SKYLAKE;
    if (strcmp(name, "alderlake") == 0) return ALDER_LAKE;
    model_fault("IOP_EMULATED_CPU is not one of alderlake, skylake, icelake and sapphirerapids");
}

int iop_request_tiles(void) {
    return 0;
}
