/* Tiles whose b is in panels, whatever is multiplied. The file that includes this one defines add_round. */
#ifndef IOP_KERNELS_AVX512_PANEL_TILES_H
#define IOP_KERNELS_AVX512_PANEL_TILES_H

#include "avx512/sums.h"

#define ROUND_LINES 4        /* of a paired panel, as a round of the planes is four of their steps */
#define BYTES_IN_FLIGHT 4096 /* prefetched ahead of a tile, over all its streams */

typedef struct panel_job {
    const char *a;
    int64_t a_bytes;
    const char *b;
    int64_t panel_bytes; /* from one of the tile's panels to the next */
    int64_t plane_bytes;
    int64_t rounds;
    tile_output output;
    iop_prefetcher prefetcher;
    iop_prefetcher later; /* takes its place when it is done */
} panel_job;

typedef struct panel_walk {
    row_walk a;
    const char *b[WIDEST_TILE];
    int64_t plane_bytes;
} panel_walk;

/* Adds the next round's products, and moves the walk on. */
INLINE void add_round(int32_t kind, int64_t rows, int64_t width, panel_walk *walk, tile_sums sums);

INLINE void advance_panels(int64_t width, panel_walk *walk, int64_t bytes) {
    UNROLL for (int64_t i = 0; i < width; i++) {
        walk->b[i] += bytes;
        OPAQUE(walk->b[i]);
    }
}

INLINE void finish_round(int64_t rows, int64_t width, panel_walk *walk, int64_t a_bytes, int64_t b_bytes) {
    advance_rows(rows, &walk->a, a_bytes);
    advance_panels(width, walk, b_bytes);
}

/* A line of a paired panel. */
INLINE __m512i load_line(int64_t width, const char *panel, int64_t line) {
    prefetch(panel, line * LINE_BYTES + BYTES_IN_FLIGHT / iop_max(width, 2));
    return _mm512_loadu_si512(panel + line * LINE_BYTES);
}

INLINE void panel_tile(int32_t kind, int64_t rows, int64_t width, panel_job *job) {
    tile_sums sums;
    start_sums(rows, width, job->output, sums);
    panel_walk walk = {.a = start_rows(rows, job->a, job->a_bytes), .plane_bytes = job->plane_bytes};
    UNROLL for (int64_t i = 0; i < width; i++) walk.b[i] = job->b + i * job->panel_bytes;
    int64_t rounds = job->rounds;
    do {
        OPAQUE(job); /* leaves the prefetcher in memory, and its registers to the rows */
        iop_prefetch_turn(&job->prefetcher);
        add_round(kind, rows, width, &walk, sums);
    } while (--rounds > 0);
    store_sums(rows, width, job->output, sums);
}

typedef void panel_tile_fn(panel_job *job);
typedef panel_tile_fn *const panel_tiles[TILE_WIDTHS][TALL_ROWS];

/* About how many tiles a product has. */
INLINE int64_t count_tiles(panel_tiles tiles, int64_t tile_rows, int64_t rows, int64_t columns) {
    const int64_t width = tiles[TILE_WIDTHS - 1][iop_min(rows, tile_rows) - 1] ? WIDEST_TILE : 2;
    return iop_ceil_div(rows, tile_rows) * iop_ceil_div(columns, width * LANES);
}

/* One row of tiles, from job->a and job->output.c. A tile's panels lie far apart, so that each of its streams runs on
 * into the next tile's. */
static inline void run_panel_tiles(panel_tiles tiles, int64_t rows, int64_t columns, const char *b, int64_t panel_bytes,
                                   panel_job *job) {
    char *const c = job->output.c;
    int64_t panel = 0;
    for (int order = TILE_WIDTHS - 1; order >= 0; order--) {
        const int64_t count = tiles[order][rows - 1] ? (columns / LANES - panel) >> order : 0;
        job->panel_bytes = count * panel_bytes;
        job->output.vector_bytes = count * (int64_t)sizeof(vector);
        for (int64_t first = panel; first < panel + count; first++) {
            job->b = b + first * panel_bytes;
            job->output.c = c + first * (int64_t)sizeof(vector);
            tiles[order][rows - 1](job);
            if (job->prefetcher.next_run == job->prefetcher.end_run &&
                job->prefetcher.line >= job->prefetcher.run_end) {
                job->prefetcher = job->later;
                job->later = (iop_prefetcher){0};
            }
        }
        panel += count << order;
    }
}

/* Each of a word product's two upcoming lists gets its share of the turns. */
static inline panel_job start_word_job(const iop_word_product *p, int64_t tiles) {
    const int64_t rounds = p->steps * IOP_STEP_LINES / ROUND_LINES;
    const int64_t first = p->upcoming[0].count * p->upcoming[0].bytes,
                  second = p->upcoming[1].count * p->upcoming[1].bytes;
    const int64_t first_tiles = second ? tiles * first / (first + second) : tiles;
    panel_job job = {.a_bytes = p->a_bytes, .rounds = rounds};
    job.prefetcher = iop_start_prefetching(&p->upcoming[0], iop_max(1, first_tiles) * rounds);
    job.later = iop_start_prefetching(&p->upcoming[1], iop_max(1, tiles - first_tiles - 1) * rounds);
    return job;
}

#endif
