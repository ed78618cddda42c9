/* Adds one tile of keys to a unit's partial result: scores, online softmax, weighted values. */
#ifndef IOP_CPU_ATTENTION_TILE_STEP_H
#define IOP_CPU_ATTENTION_TILE_STEP_H

#include "cpu/attention/partial.h"
#include "cpu/attention/tile.h"

/* How the kernels read keys and values. What changes the order of a sum follows from the sequence and the types alone.
 */
typedef struct iop_step_method {
    bool keys_in_place; /* by multiply_transposed; otherwise in panels */
    bool stage_keys;
    bool streaming; /* few rows: all heads at once, straight from the cache in the order of its memory */
    /* A value's last, partial sixteen is read as its last sixteen values, and the results wait there to be moved down.
     */
    bool values_overlap;
    bool woven;        /* the queries are, as kernels.h describes */
    int64_t streams;   /* see iop_tile_reader */
    int32_t key_dtype; /* as the kernels see them */
    int32_t value_dtype;
} iop_step_method;

typedef struct iop_step_scratch {
    float *scores;
    char *keys;
    char *values;
    void *panels;
} iop_step_scratch;

/* For paired_step.h. */
typedef struct iop_paired_scratch {
    float *scores;
    void *weights;
    char *keys;
    char *values;
} iop_paired_scratch;

typedef struct iop_step {
    const iop_attention_plan *plan;
    const iop_unit *unit;
    iop_step_method method;
    iop_step_scratch scratch;
    iop_paired_scratch paired;
    iop_word_session *session;
    const iop_view *views;
    const float *queries; /* rows of iop_query_stride, unless the unit is paired */
    float *partial;
} iop_step;

/* Woven queries are read in one stream, which padding would only lengthen. */
static inline int64_t iop_query_stride(const iop_step *step) {
    return step->method.woven ? iop_round_up(step->plan->key_size, IOP_DOT_DEPTH) : step->plan->query_stride;
}

iop_step_method iop_step_method_for(const iop_attention_plan *plan, const iop_unit *unit);
iop_step_scratch iop_take_step_scratch(const iop_attention_plan *plan, iop_arena *arena);

/* `next` is only prefetched, and need not exist. */
void iop_attend_to_tile(const iop_step *step, iop_tile *tile, const iop_tile *next);

#endif
