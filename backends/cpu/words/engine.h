/* When a product may take one of the engines of words.h, and the session that it then runs in. */
#ifndef IOP_CPU_WORDS_ENGINE_H
#define IOP_CPU_WORDS_ENGINE_H

#include "cpu/driver.h"

/* Whether values of this type may become bf16. Those of 8 bits lose nothing by it. */
static inline bool iop_may_pair(const iop_cpu *cpu, int32_t dtype) {
    return cpu->kernels.words.pairs.multiply && (cpu->allow_bf16 || (dtype != IOP_F32 && dtype != IOP_F16));
}

static inline bool iop_has_engines(const iop_cpu *cpu) {
    return cpu->kernels.words.pairs.multiply || cpu->kernels.words.quads.multiply;
}

static inline void iop_begin_session(const iop_word_engine *engine, iop_word_session *session) {
    if (engine->begin) engine->begin(session);
}

static inline void iop_end_session(const iop_word_engine *engine, iop_word_session *session) {
    if (engine->end) engine->end(session);
}

#endif
