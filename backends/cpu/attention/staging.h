/* Brings one head's part of a tile from the cache's type and layout into the form that the kernels read. */
#ifndef IOP_CPU_ATTENTION_STAGING_H
#define IOP_CPU_ATTENTION_STAGING_H

#include "cpu/attention/tile_step.h"

/* The head's keys and values, and the memory of the head that follows. */
typedef struct iop_staged {
    const void *keys[IOP_KEY_TILE];
    const void *values[IOP_KEY_TILE];
    iop_panels panels;
    const void *upcoming[2 * IOP_KEY_TILE];
    iop_upcoming during_scores;
    iop_upcoming during_values;
} iop_staged;

/* Values in a row of staged memory: an odd number of sixteens, which spreads the rows over the cache's sets. */
static inline int64_t iop_staged_stride(int64_t size) {
    return iop_round_up(size, 2 * IOP_PANEL_COLUMNS) + IOP_PANEL_COLUMNS;
}

static inline int64_t iop_stored_bytes(const iop_kv_source *source) {
    return source->size * iop_element_bytes(source->tensor->dtype);
}

/* Copies the seen rows of an NZ cache, each into one piece, and points `rows` at the copies. */
void iop_join_pieces(const iop_step *step, const iop_kv_source *source, uint64_t seen, const void **rows);

void iop_stage_head(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *s);

/* Notes the memory of the head that is staged next, whose tile need not exist. */
void iop_find_upcoming(const iop_attention_plan *plan, const iop_tile *tile, int64_t head, iop_staged *s);

#endif
