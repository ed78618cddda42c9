/* Exact int8 products on vpmaddubsw, which takes three instructions where widening takes four.
 *
 * It adds two products of an unsigned and a signed byte in 16 bits. With any weights, made unsigned, that cannot
 * saturate while the two activations sum to no more than 128 either way. Few pairs do, since the scale is set by the
 * largest value of hundreds: 2% of normal ones. Those are taken out of the row, and multiplied apart in 16 bits. */
#include "avx2/quantised_tiles.h"
#include "avx2/rounding.h"

#define OFFSET_UNIT 8
#define SPAN_VALUES (IOP_INTEGER_SPAN_STEPS * IOP_STEP_DEPTH)
#define STEPS_A_WORD 4 /* of 64 bits, with one for each pair */
#define FOUND_AT_ONCE 3

typedef struct large_pair {
    uint32_t offset; /* of its line from the span's codes, in OFFSET_UNIT */
    int16_t values[2];
} large_pair;

typedef struct split_span {
    float scale;
    int32_t excess; /* what making the weights unsigned adds to each sum */
    int32_t large_count;
    int8_t codes[]; /* and after them, the large pairs */
} split_span;

typedef struct large_marks {
    uint32_t
        bytes[IOP_INTEGER_SPAN_STEPS + STEPS_A_WORD]; /* a bit for each of a step's codes that is in a large pair */
} large_marks;

/* Magnitudes are compared as integers, where NaN is the largest. */
INLINE __m256i with_magnitudes(int32_t dtype, __m256i largest, const char *step) {
    UNROLL for (int64_t byte = 0; byte < IOP_STEP_DEPTH * iop_element_bytes(dtype); byte += 32) {
        const __m256i bits = load_256(step + byte);
        largest = dtype == IOP_F32 ? _mm256_max_epi32(largest, _mm256_and_si256(bits, _mm256_set1_epi32(INT32_MAX)))
                                   : _mm256_max_epi16(largest, _mm256_and_si256(bits, _mm256_set1_epi16(INT16_MAX)));
    }
    return largest;
}

INLINE iop_rounding rounding_of(int32_t dtype, int64_t steps, const char *x, const char *last) {
    if (dtype == IOP_I8) return (iop_rounding){1, 1, 1};
    __m256i largest = with_magnitudes(dtype, _mm256_setzero_si256(), last);
    for (int64_t step = 0; step + 1 < steps; step++)
        largest = with_magnitudes(dtype, largest, element(dtype, x, step * IOP_STEP_DEPTH));
    if (dtype == IOP_F32) return rounding_for_lanes(largest);
    const twin widened = load_operand(dtype, &largest, 2 * LANES);
    return rounding_for_lanes(_mm256_max_epi32(_mm256_castps_si256(widened.low), _mm256_castps_si256(widened.high)));
}

INLINE __m256i round_step(int32_t dtype, const char *x, float inverse) {
    if (dtype == IOP_I8) return load_256(x);
    __m256i halves[2];
    UNROLL for (int64_t i = 0; i < 2; i++) {
        const twin scaled = times(load_operand(dtype, element(dtype, x, i * 2 * LANES), 2 * LANES), all_lanes(inverse));
        halves[i] = _mm256_packs_epi32(_mm256_cvtps_epi32(scaled.low), _mm256_cvtps_epi32(scaled.high));
    }
    const __m256i codes = _mm256_packs_epi16(halves[0], halves[1]);
    if (dtype == IOP_BF16) return _mm256_permute4x64_epi64(codes, 0xd8);
    return _mm256_permutevar8x32_epi32(codes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Returns the marks of the step's large pairs, and adds the others to `total`. */
INLINE uint32_t store_step(__m256i codes, int8_t *to, __m256i *total) {
    const __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), codes);
    const __m256i large = _mm256_cmpgt_epi16(_mm256_abs_epi16(sums), _mm256_set1_epi16(128));
    _mm256_storeu_si256((void *)to, codes);
    *total = _mm256_add_epi16(*total, _mm256_andnot_si256(large, sums));
    return (uint32_t)_mm256_movemask_epi8(large);
}

/* Fills in all but the large pairs, which it marks. The last step is `last`. */
INLINE bool round_span(int32_t dtype, int64_t steps, const char *x, const char *last, split_span *to,
                       large_marks *marks) {
    const iop_rounding rounding = rounding_of(dtype, steps, x, last);
    if (rounding.boost > 1) return false;
    __m256i total = _mm256_setzero_si256();
    for (int64_t i = 0; i < steps; i++) {
        const char *from = i + 1 < steps ? element(dtype, x, i * IOP_STEP_DEPTH) : last;
        marks->bytes[i] = store_step(round_step(dtype, from, rounding.inverse), to->codes + i * IOP_STEP_DEPTH, &total);
    }
    total = _mm256_madd_epi16(total, _mm256_set1_epi16(128));
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(total), _mm256_extracti128_si256(total, 1));
    sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
    to->excess = _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1)));
    to->scale = rounding.scale;
    return true;
}

/* Lists the large pairs as 64 * word + bit, where an odd bit stands for the word's second two steps. A few are taken
 * from each word whether it has them or not, since a branch on their number could not be predicted. */
static int64_t list_marks(const large_marks *marks, int64_t steps, uint16_t *list) {
    int64_t count = 0;
    for (int64_t word = 0; word * STEPS_A_WORD < steps; word++) {
        uint64_t halves[2];
        memcpy(halves, marks->bytes + word * STEPS_A_WORD, sizeof halves);
        uint64_t bits = (halves[0] & UINT64_MAX / 3) | (halves[1] & ~(UINT64_MAX / 3));
        uint16_t *to = list + count;
        count += __builtin_popcountll(bits);
        do {
            UNROLL for (int64_t i = 0; i < FOUND_AT_ONCE; i++, bits &= bits - 1) *to++ =
                (uint16_t)(64 * word + __builtin_ctzll(bits | UINT64_C(1) << 63));
        } while (bits);
    }
    return count;
}

static void move_large_pairs(const uint16_t *list, int64_t steps, int64_t plane_bytes, split_span *to) {
    large_pair *large = (large_pair *)(to->codes + steps * IOP_STEP_DEPTH);
    for (uint64_t i = 0, count = (uint64_t)to->large_count; i < count; i++) {
        const uint64_t mark = list[i], depth = mark / 64 * 128 + mark % 2 * 64 + (mark & 62);
        const uint64_t offset =
            depth / IOP_QUARTER_DEPTH % IOP_PANEL_PLANES * (uint64_t)plane_bytes +
            (depth / IOP_STEP_DEPTH * IOP_QUARTER_DEPTH + depth % IOP_QUARTER_DEPTH) * IOP_PANEL_COLUMNS;
        int8_t *pair = to->codes + depth;
        large[i] = (large_pair){(uint32_t)(offset / OFFSET_UNIT), {pair[0], pair[1]}};
        memset(pair, 0, 2);
    }
}

int64_t iop_uk_split_span_avx2(int32_t dtype, int64_t n, const void *x, int64_t plane_bytes, void *to) {
    const int64_t steps = iop_ceil_div(n, IOP_STEP_DEPTH);
    const char *last = element(dtype, x, (steps - 1) * IOP_STEP_DEPTH);
    float padded[IOP_STEP_DEPTH];
    if (n % IOP_STEP_DEPTH)
        last = memcpy(memset(padded, 0, sizeof padded), last, (size_t)(n % IOP_STEP_DEPTH * iop_element_bytes(dtype)));
    large_marks marks;
    memset(marks.bytes + steps, 0, STEPS_A_WORD * sizeof *marks.bytes);
    if (!(dtype == IOP_I8 ? round_span(IOP_I8, steps, x, last, to, &marks)
                          : WITH_FLOAT_TYPE(dtype, round_span, steps, x, last, to, &marks)))
        return -1;
    uint16_t list[SPAN_VALUES / 2 + FOUND_AT_ONCE];
    const int64_t count = list_marks(&marks, steps, list);
    const size_t bytes = sizeof(split_span) + (size_t)(steps * IOP_STEP_DEPTH) + (size_t)count * sizeof(large_pair);
    if (bytes > (size_t)steps * sizeof(iop_wide_step) || IOP_PANEL_PLANES * plane_bytes / OFFSET_UNIT > UINT32_MAX)
        return -1;
    ((split_span *)to)->large_count = (int32_t)count;
    move_large_pairs(list, steps, plane_bytes, to);
    return count;
}

/* Makes a row of a split tile's sums the true ones. */
INLINE void finish_split_row(const split_span *x, int64_t steps, const uint8_t *codes, __m256i sums[2]) {
    const __m256i excess = _mm256_set1_epi32(x->excess);
    __m256i low = _mm256_sub_epi32(_mm256_permute2x128_si256(sums[0], sums[1], 0x20), excess);
    __m256i high = _mm256_sub_epi32(_mm256_permute2x128_si256(sums[0], sums[1], 0x31), excess);
    const large_pair *large = (const large_pair *)(x->codes + steps * IOP_STEP_DEPTH);
    for (int64_t i = x->large_count; i-- > 0;) {
        const uint8_t *line = codes + (int64_t)large[i].offset * OFFSET_UNIT;
        const __m256i pair = _mm256_set1_epi32(read_word(large[i].values));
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

/* Tiles that share b prefetch the next span's planes in turn, and otherwise their own a. The leading one has enough to
 * wait for, so it takes none if the others can. */
INLINE wide_tile_fn *share_b(int64_t tile, int64_t rows, int64_t all_rows, uintptr_t next, const char *a,
                             code_walk *walk) {
    const bool spared = all_rows > IOP_PANEL_PLANES * SPLIT_TILE_ROWS;
    const int64_t plane = tile ? tile + (spared ? -1 : 1) : spared ? IOP_PANEL_PLANES : 0;
    walk->ahead = plane < IOP_PANEL_PLANES ? next + (uintptr_t)(plane * walk->plane_bytes) : (uintptr_t)a;
    walk->ahead_step = plane < IOP_PANEL_PLANES ? iop_quarter_bytes(IOP_FORMAT_INT8) : 0;
    return tile ? iop_avx2_following_tiles[rows - 1] : iop_avx2_leading_tiles[rows - 1];
}

INLINE void multiply_span(bool scaled, const iop_code_product *p, const iop_step_span *span, code_walk *walk) {
    tile_memory memory;
    const int64_t steps = span->end - span->first, quarter = iop_quarter_bytes(IOP_FORMAT_INT8);
    const uint8_t *codes = p->b.codes + span->first * quarter;
    const uintptr_t next =
        (uintptr_t)p->b.codes + (uintptr_t)(span->end < p->steps ? span->end * quarter : p->next_panel_bytes);
    const twin scales = scaled ? load_scales(IOP_FORMAT_INT8, &p->b, span->group) : all_lanes(0);
    for (int64_t first_row = 0, tile = 0, rows; first_row < p->rows; first_row += rows, tile++) {
        rows = next_tile_rows(p->rows - first_row, SPLIT_TILE_ROWS);
        const char *a = a_row(p, first_row) + span->first * WIDE_STEP_BYTES;
        wide_tile_fn *run = p->rows > 2 * SPLIT_TILE_ROWS ? share_b(tile, rows, p->rows, next, a, walk)
                                                          : iop_avx2_split_tiles[rows - 1];
        walk->codes = codes;
        run(walk, a + sizeof(split_span), p->a_bytes, steps, memory.sums[0]);
        for (int64_t row = 0; row < rows; row++, a += p->a_bytes) {
            __m256i sum[2] = {memory.sums[row][0], memory.sums[row][1]}, *c = (__m256i *)c_row(p, first_row + row);
            finish_split_row((const split_span *)a, steps, codes, sum);
            if (scaled) {
                add_to_row((float *)c, times(sums_to_floats(sum[0], sum[1]), scales),
                           all_lanes(((const split_span *)a)->scale));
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
