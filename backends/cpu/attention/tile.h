/* A tile of keys: who sees which, where they lie, and their scales. */
#ifndef IOP_CPU_ATTENTION_TILE_H
#define IOP_CPU_ATTENTION_TILE_H

#include "cpu/attention/plan.h"

#define IOP_ALL_KEYS UINT64_MAX

/* A tile's keys are its columns. Those that no row sees point at one that some row does, so all can be read. */
typedef struct iop_tile {
    int64_t first_key;
    uint64_t seen;               /* a bit for each column that some row sees; 0 if there is no tile */
    bool whole;                  /* every row sees every column */
    uint64_t *masks;             /* for each of a head's rows */
    int64_t slots[IOP_KEY_TILE]; /* in the cache, to find scales by */
    /* The unit's first head: keys, values, and the next tile's keys, in the order of reading, for prefetching. */
    const void *rows[3 * IOP_KEY_TILE];
} iop_tile;

#define IOP_MOST_RUN_TILES (IOP_SEGMENT_KEYS / IOP_KEY_TILE)

/* The tiles that one step takes. */
typedef struct iop_tile_run {
    iop_tile *tiles;
    int64_t count;
} iop_tile_run;

typedef struct iop_tile_reader {
    const iop_attention_plan *plan;
    const iop_unit *unit;
    const iop_view *views; /* of the unit's tokens */
    int64_t first_common;  /* every row sees the keys from here... */
    int64_t end_common;    /* ...to here */
    int64_t streams;       /* a whole tile is cut into this many runs of keys, which take turns at its columns */
} iop_tile_reader;

/* Fills `views`, which has room for the unit's tokens. */
iop_tile_reader iop_start_reading(const iop_attention_plan *plan, const iop_unit *unit, iop_view *views,
                                  int64_t streams);

/* The first tile that some row sees, from the one that holds `key` up to the key `end`; and any others that some row
 * sees before the next multiple of `most` tiles, a power of two. Without any, the first tile's `seen` is 0. */
void iop_find_tiles(const iop_tile_reader *reader, int64_t key, int64_t end, int64_t most, iop_tile_run *run);

/* One head's rows, given the first head's. */
void iop_rows_of_head(const iop_kv_source *source, const void *const *first_head, int64_t head, const void **rows);

/* Each column's own scale, for a key head. */
void iop_read_row_scales(const iop_tensor *scale, const iop_tile *tile, int64_t head, float *scales);

#endif
