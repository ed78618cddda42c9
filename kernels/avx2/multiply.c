/* Cuts a product into rows of register tiles. */
#include "avx2/tiles.h"

#define DOT_COLUMNS INT64_C(4) /* the widest dot tile */
#define LISTED_DEPTH 4

void iop_uk_reorder_avx2(int32_t b_dtype, int64_t n, float *x) {
    for (int64_t i = 0; b_dtype == IOP_BF16 && i < n; i += 2 * LANES)
        store_16(IOP_F32, x + i, load_as_operand(IOP_BF16, x + i, 2 * LANES));
}

/* Sets all but b, the rows, and the tail. `beats` is how many the whole product has. */
INLINE void start_job(const iop_product *p, int64_t beats, tile_job *job) {
    job->a_bytes = p->a_stride * (int64_t)sizeof(float);
    job->a_head_bytes = p->rows * job->a_bytes;
    job->b_offset = 0;
    job->b_head_bytes = p->b_head_bytes;
    job->c_bytes = p->c_stride * (int64_t)sizeof(float);
    job->c_head_bytes = p->rows * job->c_bytes;
    job->heads = p->heads;
    job->columns = p->columns;
    job->depth = p->depth;
    job->accumulate = p->accumulate;
    job->countdown = INT64_MAX;
    job->run = job->runs_end = p->upcoming.runs;
    if (p->upcoming.count == 0) return;
    job->countdown = 1;
    job->period = iop_max(1, beats / (p->upcoming.count * iop_ceil_div(p->upcoming.bytes, CHUNK_BYTES)));
    job->runs_end += p->upcoming.count;
    job->run_offset = 0;
    job->run_bytes = p->upcoming.bytes;
}

INLINE void run_tiles(tile_fn *tiles, const iop_product *p, int64_t row, int64_t column, tile_job *job) {
    job->a = p->a + row * p->a_stride;
    job->c = p->c + row * p->c_stride + column;
    tiles(job);
}

INLINE int64_t broadcast_tiles(const iop_product *p) {
    return p->heads * iop_ceil_div(p->rows, TILE_ROWS) * (p->columns / IOP_PANEL_COLUMNS);
}

void iop_uk_multiply_panels_avx2(const iop_product *product) {
    const iop_product *p = product;
    tile_job job;
    start_job(p, broadcast_tiles(p) * iop_ceil_div(p->depth, IOP_PANEL_DEPTH), &job);
    job.b = p->panels.data;
    job.panel_bytes = p->panels.panel_stride * iop_element_bytes(p->b_dtype);
    job.plane_bytes = p->panels.plane_stride * iop_element_bytes(p->b_dtype);
    const bool streamed = p->rows <= TILE_ROWS && p->upcoming.count == 0;
    const int32_t type = p->b_dtype - IOP_F32;
    for (int64_t row = 0, rows; row < p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row, TILE_ROWS);
        run_tiles(streamed ? iop_avx2_streamed_panel_tiles[type][rows - 1] : iop_avx2_panel_tiles[type][rows - 1], p,
                  row, 0, &job);
    }
}

/* The job's depth, from `first`. */
static void multiply_spaced_rows(const iop_product *p, int64_t first, tile_job *job) {
    job->b = p->b_rows + first;
    for (int64_t head = 0; head < p->heads; head++) {
        job->b_offset = head * p->b_head_bytes;
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, TILE_ROWS);
            job->a = p->a + (head * p->rows + row) * p->a_stride + first;
            job->c = p->c + (head * p->rows + row) * p->c_stride;
            iop_avx2_spaced_tiles[p->b_dtype - IOP_F32][rows - 1](job);
        }
    }
}

static void multiply_listed_rows(const iop_product *p, tile_job *job) {
    for (int64_t row = 0; !p->accumulate && row < p->heads * p->rows; row++)
        memset(p->c + row * p->c_stride, 0, (size_t)p->columns * sizeof *p->c);
    job->accumulate = true;
    job->b = p->b_rows;
    job->depth = p->depth / LISTED_DEPTH * LISTED_DEPTH;
    /* Unless there is only one tile, a head takes the whole depth while its sums are in the first-level cache. */
    if (p->rows > TILE_ROWS) job->heads = 1;
    for (int64_t head = 0; job->depth > 0 && head < p->heads; head += job->heads, job->b_offset += p->b_head_bytes) {
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, TILE_ROWS);
            job->ahead = p->ahead && row == 0 ? p->ahead : p->b_rows;
            run_tiles(iop_avx2_listed_tiles[p->b_dtype - IOP_F32][rows - 1], p, head * p->rows + row, 0, job);
        }
    }
    int64_t done = job->depth;
    for (job->depth = 1; done < p->depth; done++)
        multiply_spaced_rows(p, done, job);
}

void iop_uk_multiply_rows_avx2(const iop_product *product) {
    const iop_product *p = product;
    tile_job job;
    start_job(p, broadcast_tiles(p) * (p->depth / 8), &job);
    job.b_row_bytes = p->b_row_bytes;
    if (p->b_row_bytes)
        multiply_spaced_rows(p, 0, &job);
    else
        multiply_listed_rows(p, &job);
}

static void set_tail_masks(int32_t dtype, int32_t tail, int32_t masks[2 * LANES]) {
    for (int32_t i = 0; i < 2 * LANES; i++)
        masks[i] = i < (dtype == IOP_F32 ? tail : tail / 2) ? -1 : 0;
    if (dtype != IOP_F32 && tail % 2) masks[LANES + tail / 2] = 0xffff;
}

/* The columns that do not fill a tile: the last is repeated, and the results pass through a buffer. */
static void multiply_last_columns(const iop_product *p, int64_t first, tile_job *job) {
    const void *b[DOT_COLUMNS];
    for (int64_t i = 0; i < DOT_COLUMNS; i++)
        b[i] = p->b_rows[iop_min(first + i, p->columns - 1)];
    float c[TILE_ROWS][DOT_COLUMNS];
    job->b = job->ahead = b;
    job->c = c[0];
    job->c_bytes = sizeof c[0];
    job->columns = DOT_COLUMNS;
    for (int64_t row = 0, rows; row < p->heads * p->rows; row += rows) {
        rows = next_tile_rows(p->rows - row % p->rows, TILE_ROWS);
        job->a = p->a + row * p->a_stride;
        job->b_offset = row / p->rows * p->b_head_bytes;
        iop_avx2_dot_tiles[p->b_dtype - IOP_F32][rows - 1](job);
        for (int64_t i = 0; i < rows; i++)
            memcpy(p->c + (row + i) * p->c_stride + first, c[i], (size_t)(p->columns - first) * sizeof(float));
    }
}

static void multiply_plain_columns(const iop_product *p, int64_t columns, tile_job *job) {
    /* Heads and rows of tiles take turns at a few columns, while those are in the first-level cache. */
    const int64_t at_once = p->heads > 1           ? 2 * DOT_COLUMNS
                            : p->rows <= TILE_ROWS ? columns
                            : p->depth > 1024      ? DOT_COLUMNS
                                                   : 4 * DOT_COLUMNS;
    for (int64_t column = 0; column < columns; column += at_once) {
        job->columns = iop_min(at_once, columns - column);
        job->b = p->b_rows + column;
        for (int64_t head = 0; head < p->heads; head++) {
            job->b_offset = head * p->b_head_bytes;
            for (int64_t row = 0, rows; row < p->rows; row += rows) {
                rows = next_tile_rows(p->rows - row, TILE_ROWS);
                job->ahead = (p->ahead && row == 0 ? p->ahead : p->b_rows) + column;
                run_tiles(iop_avx2_dot_tiles[p->b_dtype - IOP_F32][rows - 1], p, head * p->rows + row, column, job);
            }
        }
    }
}

void iop_uk_multiply_transposed_avx2(const iop_product *product) {
    const iop_product *p = product;
    const int64_t whole_columns = p->columns / DOT_COLUMNS * DOT_COLUMNS;
    const int64_t tiles = p->heads * iop_ceil_div(p->rows, TILE_ROWS) * whole_columns / (p->rows <= 2 ? 4 : 2);
    tile_job job;
    start_job(p, tiles * iop_ceil_div(p->depth, 64), &job);
    if (p->depth % IOP_DOT_DEPTH) set_tail_masks(p->b_dtype, (int32_t)(p->depth % IOP_DOT_DEPTH), job.tail_masks);
    if (p->woven) {
        job.b = p->b_rows;
        job.ahead = p->ahead;
        run_tiles(iop_avx2_woven_dot_tiles[p->b_dtype - IOP_F32][p->rows - 1], p, 0, 0, &job);
        return;
    }
    multiply_plain_columns(p, whole_columns, &job);
    if (whole_columns < p->columns) multiply_last_columns(p, whole_columns, &job);
}
