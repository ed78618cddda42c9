/* Products whose b is a list of rows, as attention's values are. */
#include "avx512/operands.h"
#include "avx512/sums.h"

#define SCORE_ROW_BYTES (IOP_KEY_TILE * (int64_t)sizeof(float))

/* Tiles of one shape, side by side. */
typedef struct listed_job {
    const float *a;
    const void *const *b;
    const void *const *ahead;
    int64_t b_offset;
    int64_t ahead_offset; /* beyond b_offset */
    int64_t depth;
    int64_t tiles;
    tile_output output;
    iop_prefetcher prefetcher;
} listed_job;

__attribute__((noinline)) static void prefetch_turn(iop_prefetcher *prefetcher) {
    iop_prefetch_turn(prefetcher);
}

INLINE void add_listed_row(int32_t dtype, int64_t rows, int64_t width, const float *a, const char *from,
                           tile_sums sums) {
    vector b[WIDEST_TILE];
    if (width == 1) b[0] = load_b(dtype, from, LANES);
    UNROLL for (int64_t i = 0; i + 2 <= width; i += 2) {
        const twin two = load_two_of_b(dtype, element(dtype, from, i * LANES));
        b[i] = two.low;
        b[i + 1] = two.high;
    }
    row_walk scores = start_rows(rows, a, SCORE_ROW_BYTES);
    add_products(rows, width, &scores, 0, b, sums);
}

/* Leaves the job at the column after its last. */
INLINE void listed_tiles(int32_t dtype, int64_t rows, int64_t width, listed_job *job) {
    const int64_t tile_bytes = width * LANES * iop_element_bytes(dtype), depth = job->depth;
    const void *const *const b_end = job->b + depth, *const *const ahead_end = job->ahead + depth;
    for (int64_t left = job->tiles; left > 0; left--) {
        if (job->prefetcher.lines_a_turn) prefetch_turn(&job->prefetcher);
        tile_output output = job->output;
        output.vector_bytes = sizeof(vector);
        tile_sums sums;
        start_sums(rows, width, output, sums);
        const int64_t b_offset = job->b_offset, ahead_offset = b_offset + job->ahead_offset;
        const float *a = job->a;
        int64_t k = -depth;
        do {
            OPAQUE(a);
            prefetch_lines(ahead_end[k], ahead_offset, tile_bytes);
            add_listed_row(dtype, rows, width, a++, (const char *)b_end[k] + b_offset, sums);
        } while (++k != 0);
        store_sums(rows, width, output, sums);
        job->b_offset += tile_bytes;
        job->output.c += width * (int64_t)sizeof(vector);
    }
}

DEFINE_TILES(rows_f32, listed_tiles, IOP_F32, listed_job)
DEFINE_TILES(rows_f16, listed_tiles, IOP_F16, listed_job)
DEFINE_TILES(rows_bf16, listed_tiles, IOP_BF16, listed_job)
DEFINE_TILES(rows_fp8, listed_tiles, IOP_FP8_E4M3, listed_job)
DEFINE_TILES(rows_i8, listed_tiles, IOP_I8, listed_job)

static void run_listed_tiles(const iop_product *p, int64_t rows, listed_job *job) {
    static void (*const tiles[][TILE_WIDTHS][TALL_ROWS])(listed_job *) = {
        {TILES(rows_f32)}, {TILES(rows_f16)}, {TILES(rows_bf16)}, {TILES(rows_fp8)}, {TILES(rows_i8)}};
    int64_t vectors = p->columns / LANES;
    for (int order = rows <= SHORT_ROWS ? 2 : 1; order >= 0 && vectors > 0; order--) {
        job->tiles = vectors >> order;
        vectors -= job->tiles << order;
        /* NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): it misreads tables of three dimensions */
        if (job->tiles) tiles[p->b_dtype - IOP_F32][order][rows - 1](job);
    }
}

void iop_uk_multiply_rows_avx512(const iop_product *product) {
    const iop_product *p = product;
    const int64_t tile_columns = p->rows <= SHORT_ROWS ? WIDEST_TILE * LANES : 2 * LANES;
    listed_job job = {
        .b = p->b_rows, .depth = p->depth, .output = {.row_bytes = p->c_stride * 4, .accumulate = p->accumulate}};
    if (p->upcoming.count)
        job.prefetcher = iop_start_prefetching(&p->upcoming, p->heads * iop_ceil_div(p->rows, TALL_ROWS) *
                                                                 iop_ceil_div(p->columns, tile_columns));
    for (int64_t head = 0; head < p->heads; head++) {
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, TALL_ROWS);
            /* With nothing to fetch from memory, a tile brings the next one's columns into the first-level cache. */
            const bool from_memory = p->ahead && row == 0;
            job.ahead = from_memory ? p->ahead : p->b_rows;
            job.ahead_offset = from_memory ? 0 : tile_columns * iop_element_bytes(p->b_dtype);
            job.b_offset = head * p->b_head_bytes;
            job.a = p->a + (head * p->rows + row) * IOP_KEY_TILE;
            job.output.c = (char *)(p->c + (head * p->rows + row) * p->c_stride);
            run_listed_tiles(p, rows, &job);
        }
    }
}

void iop_uk_reorder_avx512(int32_t b_dtype, int64_t n, float *x) {
    for (int64_t i = 0; b_dtype == IOP_BF16 && i < n; i += LANES) {
        const vector values = _mm512_loadu_ps(x + i);
        _mm512_storeu_ps(x + i, _mm512_shuffle_f32x4(values, values, 0xd8));
    }
}
