/* Products with a b whose rows run along the depth, as keys and stored weights do. Each lane sums every eighth product,
 * and the lanes are added at the end, so b is read once, in place and in order. */
#include "avx2/tiles.h"

#define MAX_ROWS 5
#define MAX_COLUMNS 4

void iop_uk_arrange_for_transposed_avx2(int32_t b_dtype, int64_t depth, float *a) {
    for (int64_t k = depth; k % IOP_DOT_DEPTH != 0; k++)
        a[k] = 0;
    for (int64_t k = 0; b_dtype == IOP_BF16 && k < depth; k += IOP_DOT_DEPTH)
        store_16(IOP_F32, a + k, cross_lanes(IOP_BF16, load_some(IOP_F32, a + k, 2 * LANES)));
}

/* The last n < 16 values of a row of b, then zeros. */
INLINE sixteen load_operand_tail(int32_t dtype, const char *from, int64_t n) {
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    if (dtype == IOP_F32) {
        const __m256i low = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), lanes);
        const __m256i high = _mm256_cmpgt_epi32(_mm256_set1_epi32((int)(n - LANES)), lanes);
        const float *values = (const float *)from;
        return (sixteen){_mm256_maskload_ps(values, low), _mm256_maskload_ps(values + iop_min(n, LANES), high)};
    }
    const __m256i pairs = _mm256_set1_epi32((int)(n / 2));
    const __m256i last = _mm256_set1_epi32(n % 2 ? ((const uint16_t *)from)[n - 1] : 0);
    const __m256i codes = _mm256_castps_si256(_mm256_maskload_ps((const void *)from, _mm256_cmpgt_epi32(pairs, lanes)));
    return widen_operand(dtype, _mm256_or_si256(codes, _mm256_and_si256(last, _mm256_cmpeq_epi32(pairs, lanes))));
}

/* Few rows take more columns, to have enough independent sums. */
INLINE int columns_for(int64_t rows) {
    return rows <= 2 ? MAX_COLUMNS : 2;
}

typedef struct tile {
    __m256 sums[MAX_ROWS][MAX_COLUMNS];
    const char *a[2];
    int64_t a_bytes;
    const char *b[MAX_COLUMNS];
} tile;

/* n values of depth, `step` sixteens past the tile's pointers and `offset` bytes into b's rows. */
INLINE void add_products(int32_t dtype, int rows, int64_t step, int64_t offset, int64_t n, tile *t) {
    UNROLL for (int column = 0; column < columns_for(rows); column += 2) {
        sixteen b[2];
        UNROLL for (int i = 0; i < 2; i++) {
            const char *from = element(dtype, t->b[column + i] + offset, step * IOP_DOT_DEPTH);
            b[i] = n == IOP_DOT_DEPTH ? load_operand(dtype, from) : load_operand_tail(dtype, from, n);
        }
        UNROLL for (int half = 0; half < 2; half++) {
            UNROLL for (int row = 0; row < rows; row++) {
                const float *from = (const float *)(t->a[row / 3] + row % 3 * t->a_bytes);
                const __m256 a = _mm256_loadu_ps(from + step * IOP_DOT_DEPTH + half * LANES);
                UNROLL for (int i = 0; i < 2; i++) t->sums[row][column + i] =
                    multiply_add(a, half ? b[i].high : b[i].low, t->sums[row][column + i]);
            }
        }
    }
}

INLINE void advance(int32_t dtype, int rows, int64_t steps, int64_t *offset, tile *t) {
    UNROLL for (int i = 0; i < (rows + 2) / 3; i++) {
        t->a[i] += steps * IOP_DOT_DEPTH * (int64_t)sizeof(float);
        PIN(t->a[i]);
    }
    *offset += steps * IOP_DOT_DEPTH * iop_element_bytes(dtype);
    PIN(*offset);
}

/* The lanes' totals of four sums, each added in the same order. */
INLINE __m128 four_totals(__m256 s0, __m256 s1, __m256 s2, __m256 s3) {
    const __m256 first = _mm256_add_ps(_mm256_unpacklo_ps(s0, s1), _mm256_unpackhi_ps(s0, s1));
    const __m256 second = _mm256_add_ps(_mm256_unpacklo_ps(s2, s3), _mm256_unpackhi_ps(s2, s3));
    const __m256 halves = _mm256_add_ps(_mm256_shuffle_ps(first, second, 0x44), _mm256_shuffle_ps(first, second, 0xee));
    return _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1));
}

INLINE void store_totals(int rows, const tile *t, float *c, int64_t stride) {
    const bool wide = columns_for(rows) == MAX_COLUMNS;
    UNROLL for (int row = 0; row < rows; row += wide ? 1 : 2) {
        const __m256 *sums = t->sums[row], *next = wide ? sums + 2 : t->sums[iop_min(row + 1, rows - 1)];
        const __m128 totals = four_totals(sums[0], sums[1], next[0], next[1]);
        if (wide) {
            _mm_storeu_ps(c + row * stride, totals);
        } else {
            _mm_storeu_si64(c + row * stride, _mm_castps_si128(totals));
            if (row + 1 < rows)
                _mm_storeu_si64(c + (row + 1) * stride, _mm_castps_si128(_mm_movehl_ps(totals, totals)));
        }
    }
}

/* Where one tile's operands are. Its rows of b are whole, so a last, narrower tile repeats one. */
typedef struct operands {
    const float *a;
    const void *const *b;
    const void *const *ahead;
    int64_t b_offset;
    float *c;
    int64_t c_stride;
} operands;

INLINE void multiply_tile(int32_t dtype, int rows, const iop_product *p, const operands *at) {
    const int columns = columns_for(rows);
    const int steps_per_line = dtype == IOP_F32 ? 1 : 2;
    tile t;
    t.a_bytes = p->a_stride * (int64_t)sizeof(float);
    t.a[0] = (const char *)at->a;
    t.a[1] = t.a[0] + (rows > 3 ? 3 * t.a_bytes : 0);
    const void *ahead[MAX_COLUMNS];
    UNROLL for (int column = 0; column < columns; column++) {
        t.b[column] = at->b[column];
        ahead[column] = at->ahead[column];
        UNROLL for (int row = 0; row < rows; row++) t.sums[row][column] = _mm256_setzero_ps();
    }
    int64_t offset = at->b_offset;
    const int64_t line_depth = (int64_t)steps_per_line * IOP_DOT_DEPTH;
    for (const int64_t end = offset + p->depth / line_depth * LINE; offset != end;) {
        UNROLL for (int column = 0; column < columns; column++) prefetch(ahead[column], offset);
        UNROLL for (int step = 0; step < steps_per_line; step++)
            add_products(dtype, rows, step, offset, IOP_DOT_DEPTH, &t);
        advance(dtype, rows, steps_per_line, &offset, &t);
    }
    if (p->depth % line_depth != 0) {
        UNROLL for (int column = 0; column < columns; column++) prefetch(ahead[column], offset);
        if (p->depth % line_depth >= IOP_DOT_DEPTH) {
            add_products(dtype, rows, 0, offset, IOP_DOT_DEPTH, &t);
            advance(dtype, rows, 1, &offset, &t);
        }
        if (p->depth % IOP_DOT_DEPTH != 0) add_products(dtype, rows, 0, offset, p->depth % IOP_DOT_DEPTH, &t);
    }
    store_totals(rows, &t, at->c, at->c_stride);
}

/* One tile of each of `heads` heads, in the order in which a token-major cache holds them. */
typedef void tiles_fn(const iop_product *p, int64_t heads, const operands *first);

INLINE void multiply_tiles(int32_t dtype, int rows, const iop_product *p, int64_t heads, const operands *first) {
    operands at = *first;
    for (int64_t head = 0;;) {
        multiply_tile(dtype, rows, p, &at);
        if (++head == heads) return;
        at.a += p->rows * p->a_stride;
        at.b_offset += p->b_head_bytes;
        at.c += p->rows * at.c_stride;
    }
}

#define DEFINE_TILES(dtype, rows)                                                                                      \
    static void tiles_##dtype##_##rows(const iop_product *p, int64_t heads, const operands *first) {                   \
        multiply_tiles(dtype, rows, p, heads, first);                                                                  \
    }
#define NAME_TILES(dtype, rows) [(dtype)-IOP_F32][(rows)-1] = tiles_##dtype##_##rows,
#define EACH_HEIGHT(X, dtype) X(dtype, 1) X(dtype, 2) X(dtype, 3) X(dtype, 4) X(dtype, 5)
#define EACH_TILES(X) EACH_HEIGHT(X, IOP_F32) EACH_HEIGHT(X, IOP_F16) EACH_HEIGHT(X, IOP_BF16)

EACH_TILES(DEFINE_TILES)

/* The columns that do not fill a tile go through a small buffer, one head at a time. */
static void multiply_last_columns(tiles_fn *tiles, const iop_product *p, const operands *first, int64_t rows,
                                  int64_t columns) {
    const void *b[MAX_COLUMNS];
    for (int64_t column = 0; column < MAX_COLUMNS; column++)
        b[column] = first->b[iop_min(column, columns - 1)];
    for (int64_t head = 0; head < p->heads; head++) {
        float c[MAX_ROWS][MAX_COLUMNS];
        tiles(p, 1,
              &(operands){first->a + head * p->rows * p->a_stride, b, b, head * p->b_head_bytes, c[0], MAX_COLUMNS});
        for (int64_t row = 0; row < rows; row++)
            memcpy(first->c + (head * p->rows + row) * p->c_stride, c[row], (size_t)columns * sizeof(float));
    }
}

void iop_uk_multiply_transposed_avx2(const iop_product *product) {
    static tiles_fn *const functions[3][MAX_ROWS] = {EACH_TILES(NAME_TILES)};
    const iop_product *p = product;
    const int64_t width = columns_for(p->rows); /* more than 2 rows are never cut into tiles of 2 */
    const void *const *ahead = p->ahead ? p->ahead : p->b_rows;
    prefetcher upcoming =
        start_prefetcher(&p->upcoming, iop_ceil_div(p->columns, width) * iop_ceil_div(p->rows, MAX_ROWS));
    for (int64_t column = 0; column < p->columns; column += width) {
        for (int64_t row = 0, rows; row < p->rows; row += rows) {
            rows = next_tile_rows(p->rows - row, MAX_ROWS);
            tiles_fn *tiles = functions[p->b_dtype - IOP_F32][rows - 1];
            const operands first = {p->a + row * p->a_stride,          p->b_rows + column, ahead + column, 0,
                                    p->c + row * p->c_stride + column, p->c_stride};
            prefetch_burst(&upcoming);
            if (column + width <= p->columns)
                tiles(p, p->heads, &first);
            else
                multiply_last_columns(tiles, p, &first, rows, p->columns - column);
        }
    }
}
