#include "isa.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    AVX512 = IOP_FEATURE_AVX2 | IOP_FEATURE_AVX512,
    AVX512_EXTENSIONS = IOP_FEATURE_AVX512_VNNI | IOP_FEATURE_AVX512_BF16,
    NEON_EXTENSIONS = IOP_FEATURE_NEON_DOTPROD | IOP_FEATURE_NEON_I8MM | IOP_FEATURE_NEON_BF16
};

static const iop_isa levels[] = {
    {"generic", 0, 0, "nothing"},
    {"avx2", IOP_FEATURE_AVX2, 0, "an x86-64 CPU with AVX2, FMA and F16C, enabled by the system"},
    {"avx_vnni", IOP_FEATURE_AVX2 | IOP_FEATURE_AVX_VNNI, 0,
     "an x86-64 CPU with AVX2 and AVX-VNNI, enabled by the system"},
    {"avx512", AVX512, AVX512_EXTENSIONS, "an x86-64 CPU with AVX-512 F, DQ, BW and VL, enabled by the system"},
    {"amx", AVX512 | AVX512_EXTENSIONS | IOP_FEATURE_AMX, 0,
     "an x86-64 CPU with AMX-BF16, AMX-INT8 and AVX-512 with VNNI and BF16, enabled by the system"},
    {"neon", IOP_FEATURE_NEON, NEON_EXTENSIONS, "an AArch64 CPU with NEON"},
};

static const struct {
    const char *suffix;
    uint32_t features;
} omissions[] = {{"+novnni", IOP_FEATURE_AVX512_VNNI},
                 {"+nodotprod", IOP_FEATURE_NEON_DOTPROD},
                 {"+noi8mm", IOP_FEATURE_NEON_I8MM},
                 {"+nobf16", IOP_FEATURE_AVX512_BF16 | IOP_FEATURE_NEON_BF16}};

enum { LEVELS = sizeof levels / sizeof *levels, OMISSIONS = sizeof omissions / sizeof *omissions };

const iop_isa *iop_isa_at(int32_t index) {
    return index >= 0 && index < LEVELS ? &levels[index] : NULL;
}

__attribute__((format(printf, 2, 3))) static void explain(iop_isa_choice *choice, const char *format, ...) {
    const size_t used = strlen(choice->refusal);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(choice->refusal + used, sizeof choice->refusal - used, format, arguments);
    va_end(arguments);
}

static const char *tile_refusal(int error) {
    switch (error) {
    case ENOSPC: return "a thread's signal stack is too small for the tiles";
    case EINVAL: return "the kernel is older than 5.16";
    default: return strerror(error);
    }
}

static iop_status try_level(iop_machine machine, const iop_isa *level, uint32_t omitted, iop_isa_choice *choice) {
    *choice = (iop_isa_choice){.name = level->name,
                               .features = level->features | (level->extensions & machine.features & ~omitted)};
    if (!iop_has_all(machine.features, level->features)) {
        explain(choice, "isa %s needs %s", level->name, level->needs);
    } else if (!iop_has_all(machine.built, level->features)) {
        explain(choice, "isa %s was left out of this build", level->name);
    } else {
        const int error = level->features & IOP_FEATURE_AMX ? machine.request_tiles() : 0;
        if (!error) return IOP_OK;
        explain(choice, "isa %s needs Linux's permission, which was refused: %s", level->name, tile_refusal(error));
    }
    return IOP_ERR_UNSUPPORTED;
}

/* Steps over `word` if the text goes on with it, and then ends or has another suffix. */
static bool take_word(const char **text, const char *word) {
    const size_t length = strlen(word);
    if (strncmp(*text, word, length) != 0 || ((*text)[length] && (*text)[length] != '+')) return false;
    *text += length;
    return true;
}

static uint32_t take_omission(const char **text, const iop_isa *level) {
    for (int i = 0; i < OMISSIONS; i++) {
        if ((omissions[i].features & level->extensions) && take_word(text, omissions[i].suffix))
            return omissions[i].features;
    }
    return 0;
}

static iop_status refuse_name(const char *wanted, iop_isa_choice *choice) {
    explain(choice, "isa is \"%.64s\", expected one of ", wanted);
    for (int i = 0; i < LEVELS; i++)
        explain(choice, "%s%s", i ? ", " : "", levels[i].name);
    return IOP_ERR_INVALID;
}

static iop_status refuse_suffix(const char *wanted, const iop_isa *level, iop_isa_choice *choice) {
    explain(choice, "isa is \"%.64s\", expected %s", wanted, level->name);
    for (int i = 0; i < OMISSIONS; i++) {
        if (omissions[i].features & level->extensions) explain(choice, "[%s]", omissions[i].suffix);
    }
    return IOP_ERR_INVALID;
}

static iop_status try_named(iop_machine machine, const char *wanted, iop_isa_choice *choice) {
    for (const iop_isa *level = levels; level < levels + LEVELS; level++) {
        const char *rest = wanted;
        if (!take_word(&rest, level->name)) continue;
        uint32_t omitted = 0;
        while (*rest) {
            const uint32_t more = take_omission(&rest, level);
            if (!more) return refuse_suffix(wanted, level, choice);
            omitted |= more;
        }
        return try_level(machine, level, omitted, choice);
    }
    return refuse_name(wanted, choice);
}

iop_status iop_choose_isa(iop_machine machine, const char *wanted, iop_isa_choice *choice) {
    *choice = (iop_isa_choice){0};
    if (wanted) return try_named(machine, wanted, choice);
    int best = LEVELS - 1;
    while (try_level(machine, &levels[best], 0, choice) != IOP_OK) /* generic always works */
        best--;
    return IOP_OK;
}
