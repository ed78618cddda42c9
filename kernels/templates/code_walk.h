/* How a tile goes down a panel of codes. */
#ifndef IOP_KERNELS_TEMPLATES_CODE_WALK_H
#define IOP_KERNELS_TEMPLATES_CODE_WALK_H

#include "quantised.h"
#include "templates/tiles.h"

#define STREAM_AHEAD_BYTES 512

/* A tile's place in a panel, and in the memory that it prefetches. */
typedef struct code_walk {
    const uint8_t *codes;
    int64_t plane_bytes;
    uintptr_t ahead;
    int64_t ahead_step;
} code_walk;

/* A lone tile prefetches just ahead of itself. Several each prefetch their share of the next panel. */
INLINE code_walk start_walk(int32_t format, const iop_code_product *p, int64_t tile_rows) {
    code_walk walk = {p->b.codes, p->b.plane_bytes, (uintptr_t)p->b.codes + STREAM_AHEAD_BYTES,
                      iop_quarter_bytes(format)};
    if (p->rows > tile_rows) {
        walk.ahead = (uintptr_t)p->b.codes + (uintptr_t)p->next_panel_bytes;
        walk.ahead_step = iop_ceil_div(walk.ahead_step, iop_ceil_div(p->rows, tile_rows));
    }
    return walk;
}

INLINE void prefetch_quarter(int32_t format, const code_walk *walk, int64_t plane) {
    UNROLL for (int64_t line = 0; line < iop_quarter_bytes(format); line += 64)
        prefetch(NULL, (int64_t)walk->ahead + plane * walk->plane_bytes + line);
}

INLINE void finish_step(int32_t format, code_walk *walk) {
    walk->codes += iop_quarter_bytes(format);
    walk->ahead += (uintptr_t)walk->ahead_step;
}

/* For a tile that has no registers for each plane's address: it reads and prefetches plane 0 only, and moves that. */
INLINE void finish_quarter(int32_t format, code_walk *walk, int64_t plane) {
    const int64_t bytes = plane + 1 < IOP_PANEL_PLANES ? walk->plane_bytes : -plane * walk->plane_bytes;
    walk->codes += bytes;
    walk->ahead += (uintptr_t)bytes;
    if (plane + 1 == IOP_PANEL_PLANES) finish_step(format, walk);
    OPAQUE(walk->codes);
    OPAQUE(walk->ahead);
}

INLINE float *c_row(const iop_code_product *p, int64_t row) {
    return (float *)p->c + row * p->c_stride;
}

INLINE const char *a_row(const iop_code_product *p, int64_t row) {
    return (const char *)p->a + row * p->a_bytes;
}

#endif
