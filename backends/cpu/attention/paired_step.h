/* The products of attention on the engine for bf16 pairs. A step takes several tiles, so that the results stay in the
 * engine's registers for longer. Their keys and values are packed once, and then meet one band of rows after another.
 */
#ifndef IOP_CPU_ATTENTION_PAIRED_STEP_H
#define IOP_CPU_ATTENTION_PAIRED_STEP_H

#include "cpu/attention/tile_step.h"

/* Takes nothing unless the call's types may be paired. */
iop_paired_scratch iop_take_paired_scratch(const iop_attention_plan *plan, iop_arena *arena);

void iop_load_paired_queries(const iop_step *step, void *to);

/* `next` is only prefetched, and may be empty. */
void iop_attend_to_pairs(const iop_step *step, const iop_tile_run *run, const iop_tile_run *next);

#endif
