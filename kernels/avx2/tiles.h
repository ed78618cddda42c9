/* The interface to the register tiles, which are written in assembly: they use all sixteen registers, and given
 * intrinsics, compilers spill accumulators and lose a quarter of the speed. Both C and assembly include this file. */
#ifndef IOP_KERNELS_AVX2_TILES_H
#define IOP_KERNELS_AVX2_TILES_H

#define TILE_ROWS 6
#define SPACED_ROWS 16
#define CHUNK_BYTES 256 /* prefetched at a time */
#define SCORE_ROW_BYTES 256

/* Offsets in a tile_job. */
#define JOB_A 0
#define JOB_A_BYTES 8
#define JOB_A_HEAD_BYTES 16
#define JOB_B 24
#define JOB_B_OFFSET 32
#define JOB_B_HEAD_BYTES 40
#define JOB_PANEL_BYTES 48
#define JOB_PLANE_BYTES 56
#define JOB_AHEAD 64
#define JOB_C 72
#define JOB_C_BYTES 80
#define JOB_C_HEAD_BYTES 88
#define JOB_HEADS 96
#define JOB_COLUMNS 104
#define JOB_DEPTH 112
#define JOB_ACCUMULATE 120
#define JOB_COUNTDOWN 128
#define JOB_PERIOD 136
#define JOB_RUN 144
#define JOB_RUNS_END 152
#define JOB_RUN_OFFSET 160
#define JOB_RUN_BYTES 168
#define JOB_TAIL_MASKS 176
#define JOB_B_ROW_BYTES 240

#ifndef __ASSEMBLER__
#include "avx2/vectors.h"

/* A row of tiles: a few rows of a product, with all its columns and heads. The fields mean what an iop_product's do. */
typedef struct tile_job {
    const float *a;
    int64_t a_bytes;
    int64_t a_head_bytes;
    const void *b; /* the panels, or the list of rows */
    int64_t b_offset;
    int64_t b_head_bytes;
    int64_t panel_bytes;
    int64_t plane_bytes;
    const void *const *ahead;
    float *c;
    int64_t c_bytes;
    int64_t c_head_bytes;
    int64_t heads;
    int64_t columns;
    int64_t depth;
    int64_t accumulate;

    /* The tiles prefetch a chunk of the upcoming runs every `period` beats, and keep their place here. */
    int64_t countdown;
    int64_t period;
    const void *const *run;
    const void *const *runs_end;
    int64_t run_offset;
    int64_t run_bytes;

    /* For the last, partial sixteen of a dot product. f32: the values in it. Otherwise: its whole pairs, then its last
     * value. */
    int32_t tail_masks[2 * LANES];

    int64_t b_row_bytes;
} tile_job;

#define CHECK_OFFSET(field, offset) _Static_assert(offsetof(tile_job, field) == (offset), #field " has moved")
CHECK_OFFSET(b, JOB_B);
CHECK_OFFSET(ahead, JOB_AHEAD);
CHECK_OFFSET(heads, JOB_HEADS);
CHECK_OFFSET(countdown, JOB_COUNTDOWN);
CHECK_OFFSET(tail_masks, JOB_TAIL_MASKS);
CHECK_OFFSET(b_row_bytes, JOB_B_ROW_BYTES);
_Static_assert(SPACED_ROWS == IOP_EVEN_ROWS, "a turn of the spaced tiles is one even run");
_Static_assert(SCORE_ROW_BYTES == IOP_KEY_TILE * sizeof(float), "the tiles of multiply_rows assume the stride of a");

typedef void tile_fn(tile_job *job);

/* By b's type from IOP_F32, then by rows from 1. A beat is 128 values of b. */
extern tile_fn *const iop_avx2_panel_tiles[3][TILE_ROWS];
extern tile_fn *const iop_avx2_streamed_panel_tiles[3][TILE_ROWS]; /* these prefetch their own panels */
extern tile_fn *const iop_avx2_spaced_tiles[5][TILE_ROWS];
extern tile_fn *const iop_avx2_listed_tiles[5][TILE_ROWS];    /* these prefetch only `ahead`, and always accumulate */
extern tile_fn *const iop_avx2_dot_tiles[5][TILE_ROWS];       /* 4 columns at a time up to 2 rows, else 2 */
extern tile_fn *const iop_avx2_woven_dot_tiles[5][TILE_ROWS]; /* these prefetch only `ahead` */
#endif

#endif
