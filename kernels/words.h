/* Products on narrow operands, for instruction sets that multiply a 32-bit word at a time: a pair of bf16, or a quad of
 * int8. The rules at the top of kernels.h hold here too.
 *
 * A word's values are neighbours in depth. a is plain rows. b is panels of 16 columns, each a run of 64-byte lines:
 * line i holds word i of every column. Depth is counted in steps of 16 words, so a step of a panel is one AMX tile.
 * Both operands are padded with zeros to whole steps, and begin their rows and lines at multiples of 64 bytes. */
#ifndef IOP_KERNELS_WORDS_H
#define IOP_KERNELS_WORDS_H

#include "quantised.h"
#include "upcoming.h"

#define IOP_LINE_BYTES INT64_C(64)
#define IOP_STEP_LINES INT64_C(16)
#define IOP_STEP_BYTES (IOP_STEP_LINES * IOP_LINE_BYTES) /* of a panel; of a row of a, a step is one line */
#define IOP_QUAD_DEPTH INT64_C(64)                       /* of a step, as IOP_PAIR_DEPTH is for pairs */

/* What an instruction set has to remember between `begin` and `end`, on one thread. */
typedef struct iop_word_session {
    _Alignas(64) uint8_t found[64];
    int64_t rows;
} iop_word_session;

/* Products run only between these two, and no foreign code does. `end` leaves the thread as `begin` found it. */
typedef void iop_word_session_fn(iop_word_session *session);

/* c = a * b, or with `accumulate` c += a * b.
 * Pairs: c is f32. Subnormal operands and sums may count as zero. Cutting the depth into several calls changes no bit.
 * Quads: c is int32_t, and the caller sees to it that no sum overflows. With scales c is f32 instead, and what is
 * stored or added is the sum times b_scales[column], times the row's scale. */
typedef struct iop_word_product {
    int64_t rows;
    int64_t columns; /* a multiple of IOP_PANEL_COLUMNS */
    int64_t steps;
    const void *a;
    int64_t a_bytes; /* from row to row */
    const void *b;
    int64_t panel_bytes; /* from panel to panel */
    void *c;
    int64_t c_stride;
    bool accumulate;
    const float *a_scales; /* NULL, or the first row's; they lie a_bytes apart */
    const float *b_scales;
    iop_upcoming upcoming[2]; /* hints, to be prefetched evenly over the call */
    iop_word_session *session;
} iop_word_product;
typedef void iop_multiply_words_fn(const iop_word_product *product);

/* Attention's scores and online softmax in one pass, for at most the engine's tile_rows. A score is `factor` times an
 * element of the product, whose columns are whole tiles of IOP_KEY_TILE keys. Its c gets the weights 2^(score - shift)
 * as rows of bf16, within 1e-4 before they are rounded, and 0 for a hidden key. They are added to the row's total.
 * The shift begins at -infinity, and moves to a tile's largest score when it is too far below that. The row's results,
 * total and earlier weights are then scaled to match. */
typedef struct iop_weighing {
    float factor;
    const uint64_t *const *masks; /* for each tile, the keys that each row sees; NULL for a tile that all see whole */
    float *results;               /* rows that end with their shift and their total */
    int64_t result_stride;
    int64_t result_columns; /* a multiple of IOP_PANEL_COLUMNS */
} iop_weighing;
typedef void iop_weigh_pairs_fn(const iop_word_product *scores, const iop_weighing *weighing);

#define IOP_MOST_SLICE_STEPS INT64_C(16)
#define IOP_MOST_STRIP_COLUMNS INT64_C(64)

/* A way to multiply one kind of word, and how the drivers should cut their work for it. A task is a block of c. It goes
 * through the depth in slices; in each, one strip of b after another meets all the block's rows in one call. */
typedef struct iop_word_engine {
    iop_multiply_words_fn *multiply; /* NULL, and all the rest zero, if the CPU has no such product */
    iop_word_session_fn *begin;      /* both may be NULL */
    iop_word_session_fn *end;
    const char *name;             /* ends the names of the operators' kernels that use it */
    int64_t least_rows;           /* fewer go to the kernels of kernels.h and quantised.h, unless batch-invariant */
    int64_t least_rows_over_int8; /* the same where those round x to 8 bits; 0 if they always win; pairs only */
    int64_t least_queries;        /* the same for attention, in rows that share a key; pairs only */
    int64_t expansion_rows;       /* that take about as long to meet an operand as it takes to make it */
    int64_t tile_rows;            /* blocks and attention's bands are multiples of this where they can be; at most 64 */
    int64_t strip_columns;        /* a multiple of IOP_PANEL_COLUMNS; a strip should fit the first-level cache */
    int64_t slice_steps;          /* at most IOP_MOST_SLICE_STEPS */
    int64_t block_rows;           /* at most */
    int64_t block_elements;       /* of c, at most; with two slices of a, they should fit the second-level cache */
} iop_word_engine;

/* The kernels below make operands. Where they take a `dtype`, it is any type of a cache, and the values are rounded to
 * bf16, to nearest even; subnormal ones may become zero. `upcoming` is prefetched evenly over the call. */

/* One row of a: n values, and zeros to the end of the step. */
typedef void iop_pair_row_fn(int32_t dtype, int64_t n, const void *from, void *to);

/* One panel, whose 16 columns are `depth` values from each of `columns`. */
typedef void iop_pair_columns_fn(int32_t dtype, int64_t depth, const void *const *columns, void *panel,
                                 const iop_upcoming *upcoming);

/* b from rows of `columns` values. `depth` is whole steps, and a row that is NULL stands for zeros. The last panel is
 * padded with zeros. */
typedef void iop_pair_rows_fn(int32_t dtype, int64_t depth, int64_t columns, const void *const *rows, void *panels,
                              int64_t panel_bytes, const iop_upcoming *upcoming);

/* One panel from `steps` of the steps of quantised.h.
 * pair_codes: the weight's values with their scales, computed in f32 and rounded to bf16.
 * quad_codes: the codes of an int8 weight. Two of its steps make one here, so an odd count is padded with zeros. */
typedef void iop_expand_codes_fn(const iop_code_panel *codes, int64_t steps, void *panel, const iop_upcoming *upcoming);

/* One row of a: n values of a float type as int8, by iop_rounding_for their largest magnitude, and zeros to the end of
 * the step. Returns the scale. */
typedef float iop_quad_row_fn(int32_t dtype, int64_t n, const void *from, void *to);

typedef struct iop_word_kernels {
    iop_word_engine pairs; /* needs iop_kernels.pairs_bf16, since it reads packed bf16 weights in place */
    iop_word_engine quads;
    iop_weigh_pairs_fn *weigh_pairs; /* may be NULL */
    iop_pair_row_fn *pair_row;
    iop_pair_columns_fn *pair_columns;
    iop_pair_rows_fn *pair_rows;
    iop_expand_codes_fn *pair_codes;
    iop_quad_row_fn *quad_row;
    iop_expand_codes_fn *quad_codes;
} iop_word_kernels;

iop_pair_row_fn iop_uk_pair_row_generic;
iop_pair_columns_fn iop_uk_pair_columns_generic;
iop_pair_rows_fn iop_uk_pair_rows_generic;
iop_expand_codes_fn iop_uk_pair_codes_generic;
iop_quad_row_fn iop_uk_quad_row_generic;
iop_expand_codes_fn iop_uk_quad_codes_generic;

#endif
