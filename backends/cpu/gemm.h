/* One thread's block of a product with a weight, for every operator with such a product in it. */
#ifndef IOP_CPU_GEMM_H
#define IOP_CPU_GEMM_H

#include "cpu/words/operand.h"

#define IOP_GEMM_MAX_ROWS INT64_C(96) /* without an engine */
#define IOP_MOST_ROWS_AS_STORED 12    /* beyond this, repacking pays */
#define IOP_GEMM_MAX_COLUMNS INT64_C(512)
#define IOP_GEMM_SUM_STRIDE (IOP_GEMM_MAX_COLUMNS + 16) /* not a power of two, so that rows share no cache sets */
#define IOP_GEMM_X_BYTES INT64_C(212992) /* of a block's x at a time, which stays in the second-level cache */

/* The order of the sums follows from the method, so all blocks of a call use one. With a quantised weight and float
 * activations it also follows from the block's rows, unless the context is batch-invariant. */
typedef enum iop_gemm_method {
    IOP_GEMM_PACKED,   /* the weight is in panels already */
    IOP_GEMM_REPACKED, /* each block of the stored weight is put in panels first */
    IOP_GEMM_STORED,   /* the stored weight is read in place */
    IOP_GEMM_PAIRS,    /* the engines of words.h, on any layout */
    IOP_GEMM_QUADS
} iop_gemm_method;

static inline bool iop_takes_engine(iop_gemm_method method) {
    return method == IOP_GEMM_PAIRS || method == IOP_GEMM_QUADS;
}

static inline const iop_word_engine *iop_engine_of(const iop_cpu *cpu, iop_gemm_method method) {
    const iop_word_kernels *w = &cpu->kernels.words;
    return method == IOP_GEMM_PAIRS ? &w->pairs : method == IOP_GEMM_QUADS ? &w->quads : NULL;
}

/* `memory` has iop_operand_row_bytes for each row. */
static inline iop_operand iop_operand_for(const iop_cpu *cpu, iop_gemm_method method, void *memory, int64_t rows,
                                          int64_t depth) {
    return (iop_operand){&cpu->kernels.words, iop_engine_of(cpu, method), memory, rows, depth};
}

/* How far x may be rounded. */
typedef struct iop_gemm_input {
    int32_t dtype;       /* of the call's activations, even if they have been widened since; or IOP_I8 */
    int32_t activations; /* iop_activations */
} iop_gemm_input;

typedef struct iop_engine_choice {
    iop_gemm_method method;
    int64_t least_rows; /* INT64_MAX if no engine may run the product */
} iop_engine_choice;

typedef struct iop_gemm_scratch {
    float *x;
    float *sums; /* the result, in rows of IOP_GEMM_SUM_STRIDE */
    void *panels;
} iop_gemm_scratch;

typedef struct iop_gemm_block {
    iop_gemm_method method;
    const void *const *x;       /* where each row begins; or with an engine... */
    const iop_operand *operand; /* ...they are these, from `first_row` */
    int64_t first_row;
    int32_t x_dtype;
    int32_t activations; /* iop_activations */
    int64_t rows;        /* at most iop_gemm_block_rows */
    const iop_weight *weight;
    int64_t matrix;
    int64_t first_column; /* a row of the weight, and a multiple of IOP_PANEL_COLUMNS */
    int64_t columns;      /* at most IOP_GEMM_MAX_COLUMNS */

    /* x may also be IOP_I8 if the weight is int8 with one scale a row. A sum is then the exact integer one, plus this
     * bias of the weight's row if there is one, times the scale. */
    const int32_t *sum_bias;
} iop_gemm_block;

/* The hardware cannot guess where a block's next rows lie. */
IOP_PREFETCHER iop_prefetch_x(const iop_gemm_block *block, int64_t row, int64_t first, int64_t n) {
    const int64_t bytes = iop_element_bytes(block->x_dtype);
    for (int64_t byte = 0; row + 2 < block->rows && byte < n * bytes; byte += 64)
        __builtin_prefetch((const char *)block->x[row + 2] + first * bytes + byte);
}

iop_engine_choice iop_choose_engine(const iop_cpu *cpu, const iop_weight *weight, iop_gemm_input x);

/* The method that takes no engine, and so rounds nothing to bf16. */
iop_gemm_method iop_vector_method_for(const iop_cpu *cpu, const iop_weight *weight, int64_t rows);

/* The better of those two. */
iop_gemm_method iop_gemm_method_for(const iop_cpu *cpu, const iop_weight *weight, iop_gemm_input x, int64_t rows);

/* The height of the equal blocks that `rows` should be cut into. */
int64_t iop_gemm_block_rows(const iop_cpu *cpu, iop_gemm_method method, int64_t rows, int64_t depth);

/* For any method, and up to this many rows and this depth. */
iop_gemm_scratch iop_take_gemm_scratch(const iop_cpu *cpu, iop_arena *arena, int64_t rows, int64_t depth);

void iop_gemm(const iop_cpu *cpu, const iop_gemm_block *block, const iop_gemm_scratch *scratch);

#endif
