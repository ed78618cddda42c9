/* The microkernels' contracts, which bind every instruction set.
 *
 * A kernel is a leaf: it cannot fail, allocate, lock or keep state. Sizes are at least 1 and count elements, unless a
 * name says bytes. It touches no byte outside the ranges stated here, and needs only its elements' alignment. The
 * order of a sum is up to the instruction set, but depends on that sum's length alone: never on an address, nor on
 * how many other rows, columns or heads the call has. */
#ifndef IOP_KERNELS_KERNELS_H
#define IOP_KERNELS_KERNELS_H

#include <stdbool.h>

#include "inferop/elementwise.h"
#include "inferop/rope.h"
#include "panels.h"
#include "words.h"

/* `dtype` is any type of a cache. Narrowing rounds to nearest even, and saturates fp8 and i8. */
typedef void iop_widen_fn(int32_t dtype, int64_t n, const void *from, float *to);
typedef void iop_narrow_fn(int32_t dtype, int64_t n, const float *from, void *to);

/* Narrows from[i] / scale, for fp8 and i8. */
typedef void iop_quantize_fn(int32_t dtype, int64_t n, const float *from, float scale, void *to);

/* Copies the first `bytes` of each row to places `stride` bytes apart. */
typedef void iop_copy_rows_fn(int64_t count, const void *const *rows, int64_t bytes, char *to, int64_t stride);

/* The largest magnitude, ignoring NaN; 0 if there is none. */
typedef float iop_max_magnitude_fn(int64_t n, const float *x);

/* x[i] *= factor */
typedef void iop_scale_fn(int64_t n, float factor, float *x);

/* y[i] = alpha * x[i] + beta * y[i] */
typedef void iop_blend_fn(int64_t n, float alpha, const float *x, float beta, float *y);

/* x[i] = cap * tanh(x[i] / cap) */
typedef void iop_softcap_fn(int64_t n, float cap, float *x);

/* gate[i] = act(gate[i], up[i]) */
typedef void iop_activate_fn(int32_t activation, float alpha, float limit, int64_t n, float *gate, const float *up);

/* Rows of a float type. */
typedef struct iop_rows {
    void *data;
    int64_t stride;
    int32_t dtype;
} iop_rows;

/* `bypass_cache` asks that `out` be written straight to memory. No other thread may read it before finish_bypass. */
typedef void iop_finish_bypass_fn(void);

/* out = act(y, x) with alpha `first` and limit `second`, or for IOP_BLEND first * x + second * y. The bits are those of
 * widening, `activate` or `blend`, and narrowing. */
#define IOP_BLEND (-1)
#define IOP_COMBINE_STEP INT64_C(32)
typedef struct iop_combination {
    int32_t operation; /* or an iop_activation */
    int32_t dtype;     /* of all three, a float type */
    int64_t n;         /* a multiple of IOP_COMBINE_STEP */
    const void *y;
    const void *x;
    void *out; /* may be either of those */
    float first;
    float second;
    bool bypass_cache;
} iop_combination;
typedef void iop_combine_fn(const iop_combination *combination);

/* All rows are of one type. */
typedef struct iop_norm {
    int64_t rows;
    int64_t length;
    iop_rows x;
    iop_rows residual;   /* absent if its data is NULL */
    iop_rows out;        /* may be x */
    const float *weight; /* may be NULL */
    const float *bias;   /* may be NULL */
    float eps;
    bool bypass_cache;
} iop_norm;
typedef void iop_rms_norm_fn(const iop_norm *norm);

/* Normalises each head, if asked, and then rotates its first 2 * pairs values. */
typedef struct iop_rotation {
    int64_t heads;
    int64_t size;
    int64_t pairs; /* may be 0 */
    iop_rows x;
    iop_rows out; /* x's type; may be x, unless `normalize` is on */
    const float *cos;
    const float *sin;
    const float *weight; /* of the norm; may be NULL */
    float eps;
    int32_t style;
    bool normalize;
    bool bypass_cache;
} iop_rotation;
typedef void iop_rope_fn(const iop_rotation *rotation);

/* Products read a b of this type as its values over this factor, which is cheaper for fp8. */
static inline float iop_operand_factor(int32_t b_dtype) {
    return b_dtype == IOP_FP8_E4M3 ? 256 : 1;
}

#define IOP_EVEN_ROWS 16

/* c = a * b, or with `accumulate` c += a * b, for each head; a head's rows of a and c follow those of the one before.
 * b is of a float type or, outside panels and in rows of whole sixteens, fp8 or i8. */
typedef struct iop_product {
    int64_t heads;
    int64_t rows;
    int64_t columns;
    int64_t depth;
    const float *a;
    int64_t a_stride;
    float *c;
    int64_t c_stride;
    int32_t b_dtype;
    bool accumulate;
    bool woven; /* see most_woven_rows */

    iop_panels panels;         /* b, for multiply_panels */
    const void *const *b_rows; /* b, for the other two: where each of its rows begins for the first head */
    int64_t b_head_bytes;
    /* A hint for multiply_rows, unless 0: b is in the cache, and each IOP_EVEN_ROWS of b_rows are this far apart. */
    int64_t b_row_bytes;

    /* Hints, either of which may be absent. For a b that comes from memory, each line read from b_rows[i] prefetches
     * the same of ahead[i]. For a b that is in the cache, the upcoming memory is prefetched evenly over the call. */
    const void *const *ahead;
    iop_upcoming upcoming;
} iop_product;

/* multiply_panels: one head. `columns` is a multiple of IOP_PANEL_COLUMNS; a is zero from `depth` to the next multiple
 *     of IOP_PANEL_DEPTH. Without `upcoming`, few rows prefetch the panels themselves.
 * multiply_rows: b has `depth` rows of `columns`, a multiple of IOP_PANEL_COLUMNS. a's stride is IOP_KEY_TILE, and the
 *     rows of c are in b's order.
 * Both add the products to c one at a time in order of depth, so cutting the depth into several calls changes no bit.
 * multiply_transposed: b has `columns` rows of `depth`, and `accumulate` is off. The rows of a are padded with zeros to
 *     a multiple of IOP_DOT_DEPTH, and are in b's order. */
typedef void iop_multiply_fn(const iop_product *product);

/* Puts n floats, a multiple of IOP_DOT_DEPTH, in the order in which a b of this type is read; or back again. */
#define IOP_DOT_DEPTH 16
typedef void iop_reorder_fn(int32_t b_dtype, int64_t n, float *x);

/* Makes `depth` values of each of IOP_PANEL_COLUMNS rows the columns of the first panel, padded with zeros. */
typedef void iop_pack_panel_fn(int32_t dtype, int64_t depth, const void *const *rows, const iop_panels *panels);

/* The softmax kernels work on rows of this many scores, one after another, in powers of two rather than of e. */
#define IOP_KEY_TILE 64

/* Sets the scores whose bit in their row's mask is clear to -infinity, and gives each row's largest, ignoring NaN. */
typedef void iop_mask_scores_fn(int64_t rows, float *scores, const uint64_t *masks, float *largest);

/* score = 2^(score - shifts[row]), within 1e-6 and exactly 0 for -infinity; sums[row] is their sum. */
typedef void iop_exponentiate_fn(int64_t rows, float *scores, const float *shifts, float *sums);

/* x[i] = 1 / (1 + e^-x[i]) */
typedef void iop_sigmoid_fn(int64_t n, float *x);

/* The indices of the k <= n largest values, best first. Ties go to the lower index, and NaN comes last. `scratch` has
 * room for n, rounded up to a multiple of IOP_KEY_TILE. */
typedef void iop_top_k_fn(int64_t n, const float *values, int64_t k, int32_t *indices, int32_t *scratch);

typedef struct iop_kernels {
    iop_widen_fn *widen;
    iop_narrow_fn *narrow;
    iop_quantize_fn *quantize;
    iop_copy_rows_fn *copy_rows;
    iop_max_magnitude_fn *max_magnitude;
    iop_scale_fn *scale;
    iop_blend_fn *blend;
    iop_softcap_fn *softcap;
    iop_activate_fn *activate;
    iop_combine_fn *combine; /* may be NULL */
    iop_rms_norm_fn *rms_norm;
    iop_rope_fn *rope;
    iop_finish_bypass_fn *finish_bypass;
    iop_pack_panel_fn *pack_panel;
    iop_multiply_fn *multiply_panels;
    iop_multiply_fn *multiply_rows;
    iop_reorder_fn *reorder;
    iop_multiply_fn *multiply_transposed;
    iop_mask_scores_fn *mask_scores;
    iop_exponentiate_fn *exponentiate;
    iop_sigmoid_fn *sigmoid;
    iop_top_k_fn *top_k;
    iop_word_kernels words;
    int64_t tile_rows;   /* that multiply_panels keeps in registers: a multiple of 6 that divides 48 */
    int64_t tile_panels; /* that it needs at once for its full speed: 1 or 2 */
    /* Up to this many rows, which may be 0, multiply_transposed takes a woven a: each head's rows take turns,
     * IOP_DOT_DEPTH values at a time, which is the order of reading. `ahead` is then given, `columns` is a multiple of
     * 4, and c's stride is IOP_KEY_TILE. */
    int64_t most_woven_rows;
    const char *vectors_name; /* for kernels that use no engine of `words`; NULL for the level's own name */
    bool pairs_bf16;          /* every bf16 panel that pack_panel writes and multiply_panels reads is paired */
} iop_kernels;

/* The fastest kernels that need no more than `features`, of isa.h. */
void iop_kernels_init(iop_kernels *kernels, uint32_t features);

#endif
