/* The kernels for quantised weights, and the layout that they read. The rules at the top of kernels.h hold here too.
 *
 * A panel is 16 rows of a weight, which are columns of the product. It is walked in steps of 32 values, and each
 * quarter of a step lies in a plane of its own, for the reason given in panels.h. Within a quarter the columns take
 * turns by the word: two 8-bit codes or eight 4-bit ones, as they were stored. */
#ifndef IOP_KERNELS_QUANTISED_H
#define IOP_KERNELS_QUANTISED_H

#include "common/tensor_access.h"
#include "panels.h"

#define IOP_STEP_DEPTH INT64_C(32)
#define IOP_QUARTER_DEPTH (IOP_STEP_DEPTH / IOP_PANEL_PLANES)
#define IOP_INT4_ZERO 8

static inline bool iop_has_nibbles(int32_t format) {
    return format == IOP_FORMAT_INT4 || format == IOP_FORMAT_MXFP4;
}

static inline int64_t iop_code_bytes(int32_t format, int64_t values) {
    return iop_has_nibbles(format) ? values / 2 : values;
}

static inline int64_t iop_word_bytes(int32_t format) {
    return iop_has_nibbles(format) ? 4 : 2;
}

/* What a step adds to each plane. */
static inline int64_t iop_quarter_bytes(int32_t format) {
    return iop_code_bytes(format, IOP_QUARTER_DEPTH * IOP_PANEL_COLUMNS);
}

/* mxfp4 is computed as these integers, times half its scale. */
#define IOP_DOUBLED_E2M1 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12
#define IOP_DOUBLED_E2M1_MAX 12

static inline float iop_halved_e8m0(uint32_t code) {
    return iop_f32_from_bits(code < 2 ? (code + 1) << 21 : (code - 1) << 23);
}

/* A group is the steps that share a scale. */
typedef struct iop_code_panel {
    uint8_t *codes;
    int64_t plane_bytes;
    void *scales;   /* [groups, IOP_PANEL_COLUMNS] */
    uint8_t *zeros; /* the same, or NULL */
    int64_t first_group_steps;
    int64_t group_steps;
    int32_t format;
    int32_t scale_dtype;
} iop_code_panel;

/* Where a panel keeps one byte of a stored row. */
static inline uint8_t *iop_code_at(const iop_code_panel *panel, int64_t column, int64_t byte) {
    const int word_bits = iop_has_nibbles(panel->format) ? 2 : 1, quarter_bits = 4 - word_bits;
    const int64_t quarter = byte >> quarter_bits, word = (byte - (quarter << quarter_bits)) >> word_bits;
    return panel->codes + quarter % IOP_PANEL_PLANES * panel->plane_bytes +
           quarter / IOP_PANEL_PLANES * iop_quarter_bytes(panel->format) +
           ((word * IOP_PANEL_COLUMNS + column) << word_bits) + (byte & ((1 << word_bits) - 1));
}

/* Steps that are summed before a scale is applied. A span ends with its group, or at a multiple of a power of two. */
typedef struct iop_step_span {
    int64_t first;
    int64_t end;
    int64_t group;
    int64_t group_end;
} iop_step_span;

#define IOP_FLOAT_SPAN_STEPS INT64_C(16)
#define IOP_INTEGER_SPAN_STEPS INT64_C(32)

/* The walk starts from a span of zeros. */
static inline bool iop_next_span(const iop_code_panel *panel, int64_t steps, int64_t longest, iop_step_span *span) {
    span->first = span->end;
    if (span->first == 0) {
        span->group_end = panel->first_group_steps;
    } else if (span->first == span->group_end) {
        span->group++;
        span->group_end += panel->group_steps;
    }
    span->end = iop_min(iop_min(steps, span->group_end), (span->first | (longest - 1)) + 1);
    return span->first < steps;
}

/* A step of 8-bit activations for an int8 weight. The steps of a span have one scale. */
typedef struct iop_wide_step {
    int16_t codes[IOP_STEP_DEPTH];
    float scale;
} iop_wide_step;

/* The same for a 4-bit weight, with a scale of its own. */
typedef struct iop_narrow_step {
    int8_t codes[IOP_STEP_DEPTH]; /* of each eight, the even ones and then the odd */
    float scale;
    float sum; /* of the codes */
    int16_t
        offsets[2]; /* minus iop_nibble_offset, times the sum of the first two of each four codes, or the last two */
} iop_narrow_step;

/* What makes a 4-bit weight's values unsigned. */
static inline int16_t iop_nibble_offset(int32_t format) {
    return format == IOP_FORMAT_MXFP4 ? IOP_DOUBLED_E2M1_MAX : IOP_INT4_ZERO;
}

/* A code is (x * boost) * inverse, rounded: two factors, since a tiny scale's inverse would overflow. */
typedef struct iop_rounding {
    float boost;
    float inverse;
    float scale; /* NaN unless all of x is finite */
} iop_rounding;

static inline iop_rounding iop_rounding_for(float largest) {
    if (largest == 0) return (iop_rounding){0, 0, 0};
    if (!isfinite(largest)) return (iop_rounding){0, 0, NAN};
    const float boost = largest < 0x1p-100f ? 0x1p64f : 1;
    return (iop_rounding){boost, IOP_I8_MAX / (largest * boost), largest / IOP_I8_MAX};
}

/* Rounds whole steps of x, which for `wide` are one span. */
typedef void iop_round_wide_fn(int64_t steps, const float *x, iop_wide_step *to);
typedef void iop_round_narrow_fn(int32_t format, int64_t steps, const float *x, iop_narrow_step *to);

/* Fills a panel's codes from `bytes` of each of its rows, and pads the last step with zeros. It prefetches what lies
 * `ahead` bytes from what it reads. */
typedef void iop_pack_codes_fn(int64_t bytes, const void *const *rows, int64_t ahead, const iop_code_panel *panel);

/* Writes the values of whole steps, scaled, to one panel of f32. */
typedef void iop_decode_panel_fn(const iop_code_panel *panel, int64_t steps, const iop_panels *to);

/* c += a * b, for the IOP_PANEL_COLUMNS columns of one panel. */
typedef struct iop_code_product {
    iop_code_panel b;
    int64_t rows;
    int64_t steps;
    const void *a;
    int64_t a_bytes; /* from row to row */
    void *c;
    int64_t c_stride;
    int64_t next_panel_bytes; /* a hint: how far on in each plane the next product's codes lie, or 0 */
} iop_code_product;

/* multiply_floats: a is f32, in spans of IOP_FLOAT_SPAN_STEPS.
 * multiply_wide: b is int8, and a is iop_wide_step, in spans of IOP_INTEGER_SPAN_STEPS.
 * multiply_narrow: b has nibbles, and a is iop_narrow_step.
 * Cutting the depth at a multiple of the span changes no bit of these.
 * sum_wide: as multiply_wide, but it reads no scale and sets c, of int32_t, to the sums of fewer than 4096 steps. */
typedef void iop_multiply_codes_fn(const iop_code_product *product);

/* Rounds one span of n values as round_wide would, or takes them as they are if they are IOP_I8. It fills the room of
 * those iop_wide_step in a form of its own, from which multiply_split and sum_split give the bits that multiply_wide
 * and sum_wide would, with a panel of these `plane_bytes`. That is faster while few pairs of neighbours are large
 * together, and it returns how many are; or -1 if it cannot hold the span. */
typedef int64_t iop_split_span_fn(int32_t dtype, int64_t n, const void *x, int64_t plane_bytes, void *to);

typedef struct iop_quantised_kernels {
    iop_round_wide_fn *round_wide;
    iop_round_narrow_fn *round_narrow;
    iop_pack_codes_fn *pack_codes;
    iop_decode_panel_fn *decode_panel;
    iop_multiply_codes_fn *multiply_floats;
    iop_multiply_codes_fn *multiply_wide;
    iop_multiply_codes_fn *multiply_narrow;
    iop_multiply_codes_fn *sum_wide;
    iop_split_span_fn *split_span; /* NULL, as are the next two, if there is no faster form */
    iop_multiply_codes_fn *multiply_split;
    iop_multiply_codes_fn *sum_split;
} iop_quantised_kernels;

/* The fastest kernels that need no more than `features`, of isa.h. */
void iop_quantised_kernels_init(iop_quantised_kernels *kernels, uint32_t features);

iop_round_wide_fn iop_uk_round_wide_generic, iop_uk_round_wide_avx2;
iop_round_narrow_fn iop_uk_round_narrow_generic, iop_uk_round_narrow_avx2;
iop_pack_codes_fn iop_uk_pack_codes_generic, iop_uk_pack_codes_avx2;
iop_decode_panel_fn iop_uk_decode_panel_generic, iop_uk_decode_panel_avx2;
iop_multiply_codes_fn iop_uk_multiply_floats_generic, iop_uk_multiply_floats_avx2;
iop_multiply_codes_fn iop_uk_multiply_wide_generic, iop_uk_multiply_wide_avx2;
iop_multiply_codes_fn iop_uk_multiply_narrow_generic, iop_uk_multiply_narrow_avx2;
iop_multiply_codes_fn iop_uk_sum_wide_generic, iop_uk_sum_wide_avx2;
iop_split_span_fn iop_uk_split_span_avx2;
iop_multiply_codes_fn iop_uk_multiply_split_avx2, iop_uk_sum_split_avx2;

/* One entry of a weight's scales, as the factor of the integers or fp8 values that its codes stand for. */
static inline float iop_scale_at(int32_t dtype, const void *scales, int64_t index) {
    switch (dtype) {
    case IOP_F32: return ((const float *)scales)[index];
    case IOP_F16: return iop_f16_to_f32(((const uint16_t *)scales)[index]);
    case IOP_BF16: return iop_bf16_to_f32(((const uint16_t *)scales)[index]);
    default: return iop_halved_e8m0(((const uint8_t *)scales)[index]);
    }
}

#endif
