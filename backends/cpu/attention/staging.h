/* Brings one head's part of a tile from the cache's type and layout into the form that the kernels read. */
#ifndef IOP_CPU_ATTENTION_STAGING_H
#define IOP_CPU_ATTENTION_STAGING_H

#include "cpu/attention/tile_step.h"

#define IOP_KEYS_AHEAD 4

/* One head's keys or values. */
typedef struct iop_staged {
    const void *rows[IOP_KEY_TILE + IOP_KEYS_AHEAD]; /* the last few are for prefetching */
    int64_t row_bytes;                               /* between them, or 0 if they are in place */
    iop_panels panels;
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

/* Latent keys hold the values too. */
void iop_stage_keys(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *keys);
void iop_stage_values(const iop_step *step, const iop_tile *tile, int64_t head, iop_staged *values);

/* One of `heads` equal parts of the rows of that many heads, given the first head's. The parts follow the order in
 * which a token-major cache is read fastest: four streams, each in the order of its memory. */
iop_upcoming iop_part_in_streams(const iop_kv_source *source, const void *const *first_head, int64_t part,
                                 int64_t heads, const void *runs[IOP_KEY_TILE]);

#endif
