/* The rows of x as an engine reads them, converted once for all the blocks of columns that meet them.
 *
 * The depth is cut into the engine's slices, and a slice holds its part of all rows before the next begins. What a task
 * reads at a time is thus one run of memory. A row's part is followed by its scale, if it has one. */
#ifndef IOP_CPU_WORDS_OPERAND_H
#define IOP_CPU_WORDS_OPERAND_H

#include "cpu/words/engine.h"

typedef struct iop_operand {
    const iop_word_kernels *kernels;
    const iop_word_engine *engine; /* NULL if the product reads x as it is */
    char *memory;
    int64_t rows;
    int64_t depth;
} iop_operand;

typedef struct iop_operand_slice {
    char *data; /* the first row */
    int64_t row_bytes;
    int64_t depth;
    int64_t steps;
} iop_operand_slice;

/* Enough for a row with any engine of this CPU; 0 if it has none. */
int64_t iop_operand_row_bytes(const iop_cpu *cpu, int64_t depth);

static inline bool iop_holds_quads(const iop_operand *x) {
    return x->engine == &x->kernels->quads;
}

static inline int64_t iop_step_depth(const iop_operand *x) {
    return iop_holds_quads(x) ? IOP_QUAD_DEPTH : IOP_PAIR_DEPTH;
}

static inline int64_t iop_slice_depth(const iop_operand *x) {
    return x->engine->slice_steps * iop_step_depth(x);
}

/* The slice that begins at depth `first`, from this row. */
iop_operand_slice iop_slice_of(const iop_operand *x, int64_t first, int64_t row);

static inline float *iop_scale_of(const iop_operand_slice *slice) {
    return (float *)(slice->data + slice->steps * IOP_LINE_BYTES);
}

/* `dtype` is a float type or, for quads without scales, IOP_I8. */
void iop_convert_row(const iop_operand *x, int64_t row, int32_t dtype, const void *values);
void iop_copy_operand_row(const iop_operand *x, int64_t to, int64_t from);

#endif
