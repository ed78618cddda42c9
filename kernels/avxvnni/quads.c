/* Products of int8 quads, and their operands. A tile is one panel wide. */
#include "avx2/rounding.h"
#include "avxvnni/integers.h"

#include "templates/quads.h"

typedef struct quad_job {
    const char *a;
    int64_t a_bytes;
    const char *b;
    int64_t steps;
    iop_prefetcher prefetchers[2];
    words sums[SHORT_ROWS][2];
} quad_job;

INLINE void quad_tile(int32_t kind, int64_t rows, int64_t width, quad_job *job) {
    (void)kind;
    words sums[SHORT_ROWS][2];
    UNROLL for (int64_t row = 0; row < rows; row++) sums[row][0] = sums[row][1] = no_words();
    row_walk a = start_rows(rows, job->a, job->a_bytes);
    const char *line = job->b;
    int64_t steps = job->steps;
    do {
        OPAQUE(job);
        iop_prefetch_turn(&job->prefetchers[0]);
        iop_prefetch_turn(&job->prefetchers[1]);
        UNROLL for (int64_t k = 0; k < IOP_STEP_LINES; k++, line += LINE_BYTES) {
            words b[2];
            prefetch(line, IOP_STEP_BYTES);
            UNROLL for (int64_t i = 0; i < width; i++) b[i] =
                _mm256_xor_si256(load_words(line + 32 * i), splat_word(&sign_bits));
            UNROLL for (int64_t i = 0; i < rows * width; i++) {
                sums[i / 2][i % 2] = add_quads(sums[i / 2][i % 2], b[i % 2], splat_word(in_row(&a, i / 2, 4 * k)));
                KEEP(sums[i / 2][i % 2]);
            }
        }
        advance_rows(rows, &a, LINE_BYTES);
    } while (--steps > 0);
    UNROLL for (int64_t i = 0; i < rows * width; i++) job->sums[i / 2][i % 2] = sums[i / 2][i % 2];
}

EACH_SHORT_HEIGHT(DEFINE_TILE, 2, quads, quad_tile, 0, quad_job)

void iop_uk_multiply_quads_avxvnni(const iop_word_product *product) {
    static void (*const tiles[])(quad_job *) = {EACH_SHORT_HEIGHT(LIST_TILE, 2, quads)};
    const iop_word_product *p = product;
    const int64_t turns = iop_ceil_div(p->rows, SHORT_ROWS) * p->columns / IOP_PANEL_COLUMNS * p->steps;
    quad_job job = {
        .a_bytes = p->a_bytes,
        .steps = p->steps,
        .prefetchers = {iop_start_prefetching(&p->upcoming[0], turns), iop_start_prefetching(&p->upcoming[1], turns)}};
    for (int64_t first = 0, rows; first < p->rows; first += rows) {
        rows = next_tile_rows(p->rows - first, SHORT_ROWS);
        job.a = (const char *)p->a + first * p->a_bytes;
        uint32_t excess[SHORT_ROWS];
        for (int64_t row = 0; row < rows; row++)
            excess[row] = excess_of(p, first + row);
        for (int64_t column = 0; column < p->columns; column += IOP_PANEL_COLUMNS) {
            job.b = (const char *)p->b + column / IOP_PANEL_COLUMNS * p->panel_bytes;
            tiles[rows - 1](&job);
            for (int64_t row = 0; row < rows; row++)
                finish_row(p, first + row, column, IOP_PANEL_COLUMNS, (const int32_t *)job.sums[row], excess[row]);
        }
    }
}

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE void widen_range(int32_t dtype, const void *from, words *largest, int64_t i, int64_t n) {
    const twin x = load_some(dtype, element(dtype, from, i), n);
    *largest = _mm256_max_epi32(
        *largest, _mm256_max_epi32(_mm256_castps_si256(magnitude(x.low)), _mm256_castps_si256(magnitude(x.high))));
}

INLINE void quad_step(int32_t dtype, const void *from, iop_rounding rounding, int8_t *to, int64_t i, int64_t n) {
    const words codes = round_16(load_some(dtype, element(dtype, from, i), n), rounding);
    const __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
    _mm_storeu_si128((void *)(to + i), _mm_shuffle_epi32(bytes, 0xd8));
}

INLINE float quad_row(int32_t dtype, int64_t n, const void *from, int8_t *to) {
    words largest = no_words();
    IN_TWINS(n, widen_range, dtype, from, &largest);
    const iop_rounding rounding = rounding_for_lanes(largest);
    memset(to + (n - 1) / IOP_QUAD_DEPTH * IOP_QUAD_DEPTH, 0, IOP_QUAD_DEPTH);
    IN_TWINS(n, quad_step, dtype, from, rounding, to);
    return rounding.scale;
}

float iop_uk_quad_row_avxvnni(int32_t dtype, int64_t n, const void *from, void *to) {
    return WITH_FLOAT_TYPE(dtype, quad_row, n, from, to);
}

void iop_uk_quad_codes_avxvnni(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming) {
    const iop_code_panel b = *codes;
    iop_prefetcher prefetcher = iop_start_prefetching(upcoming, steps);
    __m128i *to = panel;
    for (int64_t step = 0; step < steps; step++) {
        iop_prefetch_turn(&prefetcher);
        UNROLL for (int64_t i = 0; i < 2 * IOP_PANEL_PLANES; i++, to += 4) {
            const uint8_t *from = b.codes + i / 2 * b.plane_bytes + (2 * step + i % 2) * LINE_BYTES;
            const words first = load_words(from), second = load_words(from + 32);
            _mm256_storeu2_m128i(to + 2, to, _mm256_unpacklo_epi16(first, second));
            _mm256_storeu2_m128i(to + 3, to + 1, _mm256_unpackhi_epi16(first, second));
        }
    }
    if (steps % 2) memset(to, 0, IOP_STEP_BYTES / 2);
}
