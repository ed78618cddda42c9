/* Exact int8 products on vpmaddubsw, which takes three instructions where widening takes four.
 *
 * It adds two products of an unsigned and a signed byte in 16 bits. With any weights, made unsigned, that cannot
 * saturate while the two activations sum to no more than 128 either way. Few pairs do, since the scale is set by the
 * largest value of hundreds: 2% of normal ones. Those are taken out of the row, and multiplied apart in 16 bits. */
#include "avx2/quantised_tiles.h"

#define STEP_PAIRS (IOP_STEP_DEPTH / 2)
#define STEPS_A_MASK (64 / STEP_PAIRS)
#define OFFSET_UNIT 8

typedef struct large_pair {
    uint32_t offset; /* of its line from the span's codes, in OFFSET_UNIT */
    int32_t values;
} large_pair;

/* It takes the place of a span of iop_wide_step, if that has IOP_LEAST_SPLIT_STEPS. */
typedef struct split_span {
    float scale;
    int32_t excess; /* what making the weights unsigned adds to each sum */
    int32_t large_count;
    int8_t codes[]; /* and after them, the large pairs */
} split_span;

#define MOST_LARGE_PAIRS(steps) (4 * (steps)) /* in one span */
#define USUAL_LARGE_PAIRS(steps) (steps)      /* beyond this on average, splitting does not pay */

_Static_assert(sizeof(split_span) + IOP_LEAST_SPLIT_STEPS * IOP_STEP_DEPTH +
                       MOST_LARGE_PAIRS(IOP_LEAST_SPLIT_STEPS) * sizeof(large_pair) <=
                   IOP_LEAST_SPLIT_STEPS * sizeof(iop_wide_step),
               "a split span must fit");

INLINE __m256i pair_sums(const iop_wide_step *x, int64_t half) {
    return _mm256_madd_epi16(load_256(x->codes + half * STEP_PAIRS), _mm256_set1_epi16(1));
}

INLINE __m256i are_large(__m256i sums) {
    return _mm256_cmpgt_epi32(_mm256_abs_epi32(sums), _mm256_set1_epi32(128));
}

INLINE int32_t sum_of_words(__m256i words) {
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1)));
}

INLINE int64_t count_large_pairs(const iop_wide_step *x, int64_t steps) {
    __m256i counts = _mm256_setzero_si256();
    for (const iop_wide_step *end = x + steps; x < end; x++)
        counts = _mm256_sub_epi32(counts, _mm256_add_epi32(are_large(pair_sums(x, 0)), are_large(pair_sums(x, 1))));
    return sum_of_words(counts);
}

/* It gives up as soon as the spans so far are well over their share. */
static bool suits_splitting(const iop_code_product *p) {
    int64_t excess = 0;
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
        const int64_t steps = span.end - span.first;
        for (int64_t row = 0; row < p->rows && steps >= IOP_LEAST_SPLIT_STEPS; row++) {
            const int64_t count = count_large_pairs((const iop_wide_step *)a_row(p, row) + span.first, steps);
            excess += count - USUAL_LARGE_PAIRS(steps);
            if (count > MOST_LARGE_PAIRS(steps) || excess > MOST_LARGE_PAIRS(IOP_INTEGER_SPAN_STEPS)) return false;
        }
    }
    return excess < 0 && IOP_PANEL_PLANES * p->b.plane_bytes / OFFSET_UNIT <= UINT32_MAX;
}

/* Returns a bit for each large pair. */
INLINE uint64_t split_step(const iop_wide_step *x, __m256i *codes, __m256i *total) {
    __m256i small[2];
    uint64_t mask = 0;
    UNROLL for (int64_t half = 0; half < 2; half++) {
        const __m256i sums = pair_sums(x, half), large = are_large(sums);
        small[half] = _mm256_andnot_si256(large, load_256(x->codes + half * STEP_PAIRS));
        *total = _mm256_add_epi32(*total, _mm256_andnot_si256(large, sums));
        mask |= (uint64_t)_mm256_movemask_ps(_mm256_castsi256_ps(large)) << half * LANES;
    }
    *codes = _mm256_permute4x64_epi64(_mm256_packs_epi16(small[0], small[1]), 0xd8);
    return mask;
}

/* `lines` has the place of each pair in STEPS_A_MASK steps: its line's offset, and its own. */
static void split_one_span(const large_pair *lines, int64_t steps, void *memory) {
    const iop_wide_step *x = memory;
    __m256i codes[IOP_INTEGER_SPAN_STEPS], total = _mm256_setzero_si256();
    large_pair large[MOST_LARGE_PAIRS(IOP_INTEGER_SPAN_STEPS)], *end = large;
    for (int64_t first = 0; first < steps; first += STEPS_A_MASK) {
        uint64_t mask = 0;
        UNROLL for (int64_t i = 0; i < STEPS_A_MASK; i++) {
            if (first + i < steps) mask |= split_step(x + first + i, codes + first + i, &total) << i * STEP_PAIRS;
        }
        const uint32_t offset = (uint32_t)(first * iop_quarter_bytes(IOP_FORMAT_INT8) / OFFSET_UNIT);
        for (; mask; mask &= mask - 1) {
            const large_pair *place = lines + __builtin_ctzll(mask);
            *end++ = (large_pair){offset + place->offset, read_word((const char *)(x + first) + place->values)};
        }
    }
    const split_span head = {x->scale, 128 * sum_of_words(total), (int32_t)(end - large)};
    int8_t *to = ((split_span *)memcpy(memory, &head, sizeof head))->codes;
    memcpy(to, codes, (size_t)(steps * IOP_STEP_DEPTH));
    memcpy(to + steps * IOP_STEP_DEPTH, large, (size_t)head.large_count * sizeof *large);
}

bool iop_uk_split_wide_avx2(const iop_code_product *product, void *a) {
    const iop_code_product *p = product;
    if (!suits_splitting(p)) return false;
    large_pair lines[STEPS_A_MASK * STEP_PAIRS];
    for (int64_t pair = 0; pair < STEPS_A_MASK * STEP_PAIRS; pair++)
        lines[pair] = (large_pair){(uint32_t)((iop_code_at(&p->b, 0, 2 * pair) - p->b.codes) / OFFSET_UNIT),
                                   (int32_t)(pair / STEP_PAIRS * WIDE_STEP_BYTES + pair % STEP_PAIRS * 4)};
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);) {
        for (int64_t row = 0; row < p->rows && span.end - span.first >= IOP_LEAST_SPLIT_STEPS; row++)
            split_one_span(lines, span.end - span.first, (char *)a + row * p->a_bytes + span.first * WIDE_STEP_BYTES);
    }
    return true;
}

/* Makes a row of a split tile's sums the true ones. */
INLINE void finish_split_row(const split_span *x, int64_t steps, const uint8_t *codes, __m256i sums[2]) {
    const __m256i excess = _mm256_set1_epi32(x->excess);
    __m256i low = _mm256_sub_epi32(_mm256_permute2x128_si256(sums[0], sums[1], 0x20), excess);
    __m256i high = _mm256_sub_epi32(_mm256_permute2x128_si256(sums[0], sums[1], 0x31), excess);
    const large_pair *large = (const large_pair *)(x->codes + steps * IOP_STEP_DEPTH);
    for (int64_t i = x->large_count; i-- > 0;) {
        const uint8_t *line = codes + (int64_t)large[i].offset * OFFSET_UNIT;
        const __m256i pair = _mm256_set1_epi32(large[i].values);
        low = _mm256_add_epi32(low, _mm256_madd_epi16(_mm256_cvtepi8_epi16(load_128(line)), pair));
        high = _mm256_add_epi32(high, _mm256_madd_epi16(_mm256_cvtepi8_epi16(load_128(line + 16)), pair));
    }
    sums[0] = low;
    sums[1] = high;
}

typedef struct tile_memory {
    _Alignas(64) __m256i sums[SPLIT_TILE_ROWS][2];
    __m256i quads[IOP_INTEGER_SPAN_STEPS * IOP_STEP_DEPTH / 2];
} tile_memory;

/* Tiles that share b prefetch the next span's planes in turn, and after that their own a. */
INLINE wide_tile_fn *share_b(int64_t tile, int64_t rows, uintptr_t next, const char *a, code_walk *walk) {
    const int64_t plane = tile ? tile + 1 : 0;
    walk->ahead = plane < IOP_PANEL_PLANES ? next + (uintptr_t)(plane * walk->plane_bytes) : (uintptr_t)a;
    walk->ahead_step = plane < IOP_PANEL_PLANES ? iop_quarter_bytes(IOP_FORMAT_INT8) : 0;
    return (tile ? iop_avx2_following_tiles : iop_avx2_leading_tiles)[rows - 1];
}

INLINE void multiply_span(bool scaled, const iop_code_product *p, const iop_step_span *span, code_walk *walk) {
    tile_memory memory;
    const int64_t steps = span->end - span->first, quarter = iop_quarter_bytes(IOP_FORMAT_INT8);
    const bool split = steps >= IOP_LEAST_SPLIT_STEPS;
    const uint8_t *codes = p->b.codes + span->first * quarter;
    const uintptr_t next = (uintptr_t)p->b.codes + (uintptr_t)(span->end < p->steps ? span->end * quarter : p->next_panel_bytes);
    const twin scales = scaled ? load_scales(IOP_FORMAT_INT8, &p->b, span->group) : all_lanes(0);
    for (int64_t first_row = 0, tile = 0, rows; first_row < p->rows; first_row += rows, tile++) {
        rows = next_tile_rows(p->rows - first_row, SPLIT_TILE_ROWS);
        const char *a = a_row(p, first_row) + span->first * WIDE_STEP_BYTES;
        wide_tile_fn *run = !split ? iop_avx2_wide_tiles[rows - 1] : p->rows > 2 * SPLIT_TILE_ROWS ? share_b(tile, rows, next, a, walk) : iop_avx2_split_tiles[rows - 1];
        walk->codes = codes;
        run(walk, split ? a + sizeof(split_span) : a, p->a_bytes, steps, memory.sums[0]);
        for (int64_t row = 0; row < rows; row++, a += p->a_bytes) {
            __m256i sum[2] = {memory.sums[row][0], memory.sums[row][1]}, *c = (__m256i *)c_row(p, first_row + row);
            if (split) finish_split_row((const split_span *)a, steps, codes, sum);
            if (scaled) {
                add_to_row((float *)c, times(sums_to_floats(sum[0], sum[1]), scales),
                           all_lanes(split ? ((const split_span *)a)->scale : ((const iop_wide_step *)a)->scale));
                continue;
            }
            UNROLL for (int64_t i = 0; i < 2; i++)
                _mm256_storeu_si256(c + i, span->first ? _mm256_add_epi32(sum[i], load_256(c + i)) : sum[i]);
        }
    }
}

INLINE void multiply_split(bool scaled, const iop_code_product *p) {
    code_walk walk = start_walk(IOP_FORMAT_INT8, p, SPLIT_TILE_ROWS);
    for (iop_step_span span = {0}; iop_next_span(&p->b, p->steps, IOP_INTEGER_SPAN_STEPS, &span);)
        multiply_span(scaled, p, &span, &walk);
}

void iop_uk_multiply_split_avx2(const iop_code_product *product) {
    multiply_split(true, product);
}

void iop_uk_sum_split_avx2(const iop_code_product *product) {
    multiply_split(false, product);
}
