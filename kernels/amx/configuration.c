/* The tile configuration belongs to the thread, and other libraries set it too: some before each use, some only once.
 * So a session assumes nothing about it, and puts back what it found. */
#include <immintrin.h>

#include "amx/amx.h"

typedef struct configuration {
    _Alignas(64) uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} configuration;

void iop_uk_begin_amx(iop_word_session *session) {
    _tile_storeconfig(session->found);
    iop_tile_barrier(session->found);
    session->rows = 0;
}

/* Released tiles also spare the system from saving 8 KiB at each switch of threads. */
void iop_uk_end_amx(iop_word_session *session) {
    iop_tile_barrier(session->found);
    if (session->found[offsetof(configuration, palette)])
        _tile_loadconfig(session->found);
    else
        _tile_release();
}

/* blocks.h says what each tile holds. */
void iop_shape_tiles(iop_word_session *session, int64_t rows) {
    if (session->rows == rows) return;
    session->rows = rows;
    const bool tall = rows > IOP_AMX_TILE_ROWS;
    const uint8_t lines = IOP_STEP_LINES, upper = (uint8_t)iop_min(rows, IOP_AMX_TILE_ROWS);
    const uint8_t lower = tall ? (uint8_t)(rows - upper) : upper, spare = tall ? lower : lines;
    const configuration wanted = {.palette = 1,
                                  .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                                  .rows = {upper, upper, spare, spare, upper, lower, lines, lines}};
    iop_tile_barrier(&wanted);
    _tile_loadconfig(&wanted);
    iop_tile_barrier(&wanted);
}
