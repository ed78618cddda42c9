/* Tiles of dot products, for a b whose rows run along the depth, as keys and stored weights do. Each lane sums every
 * sixteenth product and the lanes are added at the end, so b is read once, in place and in order.
 *
 * Both operands are whole vectors here, so a tile of 12 x 2 would wait on the second-level cache for its rows of a. */
#include "avx512/operands.h"
#include "templates/tiles.h"

#define DOT_COLUMNS 4
#define DOT_FP8_ROWS 5 /* its decoding needs more registers */

typedef struct dot_job {
    const float *a;
    int64_t a_bytes;
    const void *const *b;
    const void *const *ahead;
    int64_t b_offset;
    int64_t depth;
    int64_t columns; /* that are stored */
    float *c;
    int64_t c_stride;
} dot_job;

typedef vector dot_sums[SHORT_ROWS][DOT_COLUMNS];

INLINE void add_sixteens(int64_t rows, row_walk *a, int64_t offset, const vector b[DOT_COLUMNS], dot_sums sums) {
    UNROLL for (int64_t row = 0; row < rows; row++) {
        const vector values = load_16(IOP_F32, in_row(a, row, offset), LANES);
        UNROLL for (int i = 0; i < DOT_COLUMNS; i++) {
            sums[row][i] = fused(values, b[i], sums[row][i]);
            KEEP_APART(sums[row][i], values, b[i]);
        }
    }
}

INLINE void add_twins(int32_t dtype, int64_t rows, row_walk *a, const char *const from[DOT_COLUMNS], int64_t offset,
                      dot_sums sums) {
    __m512i halves[DOT_COLUMNS];
    if (dtype == IOP_FP8_E4M3) {
        UNROLL for (int i = 0; i < DOT_COLUMNS; i++) halves[i] = load_fp8_as_halves(from[i] + offset, 2 * LANES);
    }
    UNROLL for (int64_t half = 0; half < 2; half++) {
        vector b[DOT_COLUMNS];
        UNROLL for (int i = 0; i < DOT_COLUMNS; i++) {
            if (dtype == IOP_FP8_E4M3)
                b[i] = half ? widen_halves(halves[i]).high : widen_halves(halves[i]).low;
            else
                b[i] = load_b(dtype, element(dtype, from[i] + offset, half * LANES), LANES);
        }
        add_sixteens(rows, a, half * (int64_t)sizeof(vector), b, sums);
    }
    advance_rows(rows, a, sizeof(twin));
}

INLINE void dot_tile(int32_t dtype, int64_t rows, int64_t width, const dot_job *job) {
    dot_sums sums;
    const char *from[DOT_COLUMNS], *ahead[DOT_COLUMNS];
    UNROLL for (int64_t i = 0; i < width; i++) {
        UNROLL for (int64_t row = 0; row < rows; row++) sums[row][i] = splat(0);
        from[i] = job->b[i];
        ahead[i] = job->ahead[i];
    }
    row_walk a = start_rows(rows, job->a, job->a_bytes);
    int64_t offset = job->b_offset;
    for (const int64_t end = offset + job->depth / (2 * LANES) * twin_bytes(dtype); offset != end;
         offset += twin_bytes(dtype)) {
        OPAQUE(offset);
        UNROLL for (int i = 0; i < DOT_COLUMNS; i++) prefetch_lines(ahead[i], offset, twin_bytes(dtype));
        add_twins(dtype, rows, &a, from, offset, sums);
    }
    for (int64_t left = job->depth % (2 * LANES); left > 0; left -= LANES, offset += twin_bytes(dtype) / 2) {
        vector b[DOT_COLUMNS];
        UNROLL for (int i = 0; i < DOT_COLUMNS; i++) {
            prefetch(ahead[i], offset);
            b[i] = load_b(dtype, from[i] + offset, left);
        }
        add_sixteens(rows, &a, 0, b, sums);
        advance_rows(rows, &a, sizeof(vector));
    }
    const dot_job end = *job;
    UNROLL for (int64_t row = 0; row < rows; row++)
        fold_four(FOLD_SUM, sums[row], end.columns, end.c + row * end.c_stride);
}

EACH_SHORT_HEIGHT(DEFINE_TILE, 4, dots_f32, dot_tile, IOP_F32, const dot_job)
EACH_SHORT_HEIGHT(DEFINE_TILE, 4, dots_f16, dot_tile, IOP_F16, const dot_job)
EACH_SHORT_HEIGHT(DEFINE_TILE, 4, dots_bf16, dot_tile, IOP_BF16, const dot_job)
EACH_HEIGHT_TO_5(DEFINE_TILE, 4, dots_fp8, dot_tile, IOP_FP8_E4M3, const dot_job)
EACH_SHORT_HEIGHT(DEFINE_TILE, 4, dots_i8, dot_tile, IOP_I8, const dot_job)

/* The same four columns of each head, which is the order of a token-major cache's memory. */
static void multiply_columns(const iop_product *p, int64_t column, const void *const *ahead, dot_job *job,
                             iop_prefetcher *prefetcher) {
    static void (*const tiles[][SHORT_ROWS])(const dot_job *) = {{EACH_SHORT_HEIGHT(LIST_TILE, 4, dots_f32)},
                                                                 {EACH_SHORT_HEIGHT(LIST_TILE, 4, dots_f16)},
                                                                 {EACH_SHORT_HEIGHT(LIST_TILE, 4, dots_bf16)},
                                                                 {EACH_HEIGHT_TO_5(LIST_TILE, 4, dots_fp8)},
                                                                 {EACH_SHORT_HEIGHT(LIST_TILE, 4, dots_i8)}};
    const int64_t most_rows = p->b_dtype == IOP_FP8_E4M3 ? DOT_FP8_ROWS : SHORT_ROWS;
    for (int64_t head = 0; head < p->heads; head++) {
        job->b_offset = head * p->b_head_bytes;
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, most_rows);
            job->ahead = row == 0 ? ahead : job->b;
            job->a = p->a + (head * p->rows + row) * p->a_stride;
            job->c = p->c + (head * p->rows + row) * p->c_stride + column;
            iop_prefetch_turn(prefetcher);
            tiles[p->b_dtype - IOP_F32][rows - 1](job);
        }
    }
}

void iop_uk_multiply_transposed_avx512(const iop_product *product) {
    const iop_product *p = product;
    dot_job job = {.a_bytes = p->a_stride * 4, .depth = p->depth, .c_stride = p->c_stride};
    iop_prefetcher prefetcher = iop_start_prefetching(&p->upcoming, p->heads * iop_ceil_div(p->rows, SHORT_ROWS) *
                                                                        iop_ceil_div(p->columns, DOT_COLUMNS));
    for (int64_t column = 0; column < p->columns; column += DOT_COLUMNS) {
        const void *last[DOT_COLUMNS];
        job.columns = iop_min(DOT_COLUMNS, p->columns - column);
        job.b = p->b_rows + column;
        if (job.columns < DOT_COLUMNS) {
            for (int64_t i = 0; i < DOT_COLUMNS; i++)
                last[i] = job.b[iop_min(i, job.columns - 1)];
            job.b = last;
        }
        multiply_columns(p, column, p->ahead && job.b != last ? p->ahead + column : job.b, &job, &prefetcher);
    }
}
