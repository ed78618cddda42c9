/* What the quantised AVX2 products share. Both C and assembly include this file. */
#ifndef IOP_KERNELS_AVX2_QUANTISED_TILES_H
#define IOP_KERNELS_AVX2_QUANTISED_TILES_H

#define WIDE_TILE_ROWS 6
#define SPLIT_TILE_ROWS 5
#define WIDE_STEP_BYTES 68

/* Offsets in a code_walk. */
#define WALK_CODES 0
#define WALK_PLANE_BYTES 8
#define WALK_AHEAD 16
#define WALK_AHEAD_STEP 24

/* Offsets in a scaled_spans. */
#define SPANS_C 0
#define SPANS_C_BYTES 8
#define SPANS_SCALES 16
#define SPANS_SCALE_DTYPE 24
#define SPANS_COUNT 28
#define SCALES_F16 2 /* f32 is below it, and bf16 above */

/* Offsets in an iop_narrow_step, a spread_step and a nibble_job. */
#define NARROW_SCALE 32
#define NARROW_SUM 36
#define NARROW_OFFSETS 40
#define NARROW_STEP_BYTES 44
#define SPREAD_SCALES 512
#define SPREAD_ZEROS 576
#define SPREAD_STEP_BYTES 640
#define NIBBLE_C 0
#define NIBBLE_C_BYTES 8
#define NIBBLE_HAS_ZEROS 16

#ifndef __ASSEMBLER__
#include "avx2/vectors.h"
#include "templates/code_walk.h"

_Static_assert(offsetof(code_walk, ahead_step) == WALK_AHEAD_STEP, "code_walk has changed");
_Static_assert(sizeof(iop_wide_step) == WIDE_STEP_BYTES, "iop_wide_step has changed");

/* Sums `steps` of int8 codes times iop_wide_step into sums[rows][16], and moves the walk on. By rows from 1. */
typedef void wide_tile_fn(code_walk *walk, const void *a, int64_t a_bytes, int64_t steps, __m256i *sums);
extern wide_tile_fn *const iop_avx2_wide_tiles[WIDE_TILE_ROWS];

/* Spans of one length, each with the next row of scales. */
typedef struct scaled_spans {
    float *c;
    int64_t c_bytes;
    const void *scales;
    int32_t scale_dtype;
    int32_t count;
} scaled_spans;

_Static_assert(offsetof(scaled_spans, count) == SPANS_COUNT, "scaled_spans has changed");
_Static_assert(IOP_F32<SCALES_F16 && IOP_F16 == SCALES_F16 && IOP_BF16> SCALES_F16, "iop_dtype has changed");

/* Adds what a wide tile would sum for each span, times its scales, to c. It counts the spans down. */
typedef void scaled_tile_fn(code_walk *walk, const void *a, int64_t a_bytes, int64_t steps, scaled_spans *spans);
extern scaled_tile_fn *const iop_avx2_scaled_tiles[WIDE_TILE_ROWS];

/* As a wide tile, for rows of int8 in which no pair sums to more than 128 either way, with 128 added to the codes. The
 * columns come out as 0-3, 8-11, 4-7, 12-15. */
extern wide_tile_fn *const iop_avx2_split_tiles[SPLIT_TILE_ROWS];

/* Split tiles that share the work of making b. A leading one leaves it after the sums of SPLIT_TILE_ROWS rows, where
 * the following ones read it. They prefetch two planes and one. */
extern wide_tile_fn *const iop_avx2_leading_tiles[SPLIT_TILE_ROWS], *const iop_avx2_following_tiles[SPLIT_TILE_ROWS];

/* A step of a 4-bit panel, with a byte for each code. */
typedef struct spread_step {
    __m256i quads[IOP_STEP_DEPTH / 4][2];
    twin scales;
    twin negated_zeros;
} spread_step;

typedef struct nibble_job {
    float *c;
    int64_t c_bytes;
    int64_t has_zeros;
} nibble_job;

_Static_assert(offsetof(iop_narrow_step, sum) == NARROW_SUM && offsetof(iop_narrow_step, offsets) == NARROW_OFFSETS &&
                   sizeof(iop_narrow_step) == NARROW_STEP_BYTES && sizeof(spread_step) == SPREAD_STEP_BYTES,
               "a step has changed");

/* Adds `steps` of iop_narrow_step times spread_step, which are the walk's codes, to c. It prefetches two planes. */
typedef void nibble_tile_fn(code_walk *walk, const void *a, int64_t a_bytes, int64_t steps, const nibble_job *job);
extern nibble_tile_fn *const iop_avx2_nibble_tiles[WIDE_TILE_ROWS];

/* Keeps the compiler from regrouping a chain of sums, for which it would spill the terms. */
#define PIN(vector) __asm__("" : "+x"(vector))

INLINE __m256i load_8_bytes(const uint8_t *from) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)from));
}

/* As iop_halved_e8m0. */
INLINE __m256 halved_e8m0(const uint8_t *from) {
    const __m256i codes = load_8_bytes(from), one = _mm256_set1_epi32(1);
    return _mm256_castsi256_ps(_mm256_max_epi32(_mm256_slli_epi32(_mm256_sub_epi32(codes, one), 23),
                                                _mm256_slli_epi32(_mm256_add_epi32(codes, one), 21)));
}

INLINE twin load_float_scales(int32_t dtype, const void *scales, int64_t group) {
    const char *from = element(dtype, scales, group * IOP_PANEL_COLUMNS);
    prefetch(from, STREAM_AHEAD_BYTES);
    return load_some(dtype, from, 2 * LANES);
}

INLINE twin load_scales(int32_t format, const iop_code_panel *b, int64_t group) {
    if (format != IOP_FORMAT_MXFP4) return WITH_FLOAT_TYPE(b->scale_dtype, load_float_scales, b->scales, group);
    const uint8_t *from = (const uint8_t *)b->scales + group * IOP_PANEL_COLUMNS;
    prefetch(from, STREAM_AHEAD_BYTES);
    return (twin){halved_e8m0(from), halved_e8m0(from + LANES)};
}

/* Minus the zero points, plus `offset`. */
INLINE twin load_negated_zeros(const iop_code_panel *b, int64_t group, float offset) {
    if (!b->zeros) return all_lanes(offset - IOP_INT4_ZERO);
    const uint8_t *from = b->zeros + group * IOP_PANEL_COLUMNS;
    prefetch(from, STREAM_AHEAD_BYTES);
    return (twin){_mm256_sub_ps(_mm256_set1_ps(offset), _mm256_cvtepi32_ps(load_8_bytes(from))),
                  _mm256_sub_ps(_mm256_set1_ps(offset), _mm256_cvtepi32_ps(load_8_bytes(from + LANES)))};
}

/* The low or high nibbles as bytes; for mxfp4, its doubled values plus `offset`. */
INLINE __m256i nibbles_of(int32_t format, __m256i codes, int64_t high, char offset) {
    const __m256i nibbles = _mm256_and_si256(high ? _mm256_srli_epi16(codes, 4) : codes, _mm256_set1_epi8(15));
    if (format != IOP_FORMAT_MXFP4) return nibbles;
    static const int8_t doubled[32] = {IOP_DOUBLED_E2M1, IOP_DOUBLED_E2M1};
    return _mm256_shuffle_epi8(_mm256_add_epi8(load_256(doubled), _mm256_set1_epi8(offset)), nibbles);
}

INLINE twin sums_to_floats(__m256i low, __m256i high) {
    return (twin){_mm256_cvtepi32_ps(low), _mm256_cvtepi32_ps(high)};
}

INLINE void add_to_row(float *c, twin a, twin b) {
    store_16(IOP_F32, c, times_plus(a, b, load_some(IOP_F32, c, 2 * LANES)));
}
#endif

#endif
