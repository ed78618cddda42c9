/* The instruction sets that have kernels, and the choice among them. */
#ifndef IOP_KERNELS_ISA_H
#define IOP_KERNELS_ISA_H

#include <stdbool.h>
#include <stdint.h>

#include "inferop/base.h"

/* Each also says that the system saves the registers that it needs. */
enum {
    IOP_FEATURE_AVX2 = 1 << 0, /* with FMA and F16C */
    IOP_FEATURE_AVX_VNNI = 1 << 1,
    IOP_FEATURE_AVX512 = 1 << 2, /* F, DQ, BW and VL, as on Skylake */
    IOP_FEATURE_AVX512_VNNI = 1 << 3,
    IOP_FEATURE_AVX512_BF16 = 1 << 4,
    IOP_FEATURE_AMX = 1 << 5, /* TILE, BF16 and INT8 */
    IOP_FEATURE_NEON = 1 << 6,
    IOP_FEATURE_NEON_DOTPROD = 1 << 7,
    IOP_FEATURE_NEON_I8MM = 1 << 8,
    IOP_FEATURE_NEON_BF16 = 1 << 9
};

static inline bool iop_has_all(uint64_t bits, uint64_t wanted) {
    return (bits & wanted) == wanted;
}

typedef struct iop_isa {
    const char *name;
    uint32_t features;   /* all that it needs, those of the levels beneath it too */
    uint32_t extensions; /* what it also uses, where the CPU has it */
    const char *needs;   /* `features` in words */
} iop_isa;

/* From the slowest; NULL past the last. */
const iop_isa *iop_isa_at(int32_t index);

uint32_t iop_cpu_features(void);

/* Asks Linux to let this process use AMX. Returns 0, or the errno of the refusal. */
int iop_request_tiles(void);

/* What a choice depends on, so that tests can make up a machine. */
typedef struct iop_machine {
    uint32_t features;
    uint32_t built; /* the features whose kernels this build has */
    int (*request_tiles)(void);
} iop_machine;

iop_machine iop_this_machine(void);

typedef struct iop_isa_choice {
    const char *name;  /* of the level; static */
    uint32_t features; /* for the kernel tables */
    char refusal[256]; /* the message, if the choice fails */
} iop_isa_choice;

/* `wanted` is a level, with "+noNAME" after it for each extension to leave unused: "avx512+novnni+nobf16" is Skylake.
 * NULL is the best level that works. Tiles are requested only if nothing else stands in the way of amx. */
iop_status iop_choose_isa(iop_machine machine, const char *wanted, iop_isa_choice *choice);

#endif
