#ifndef IOP_KERNELS_AMX_H
#define IOP_KERNELS_AMX_H

#include "words.h"

#define IOP_AMX_TILE_ROWS INT64_C(16)

iop_word_session_fn iop_uk_begin_amx, iop_uk_end_amx;
iop_multiply_words_fn iop_uk_multiply_pairs_amx, iop_uk_multiply_quads_amx;
iop_weigh_pairs_fn iop_uk_weigh_pairs_amx;

/* Shapes the tiles for a block of up to two tiles' rows, unless the session has done so already. */
void iop_shape_tiles(iop_word_session *session, int64_t rows);

/* gcc's tile intrinsics do not tell it which memory they read or write. */
static inline void iop_tile_barrier(const void *memory) {
    __asm__ volatile("" : : "r"(memory) : "memory");
}

#endif
