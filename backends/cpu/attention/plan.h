/* How an attention call is cut into tasks.
 *
 * A row is one query head of one token. A unit is some rows of one sequence, with the key heads that they read. Keys
 * are cut into tiles, and tiles grouped into segments, at fixed positions; each segment has its own softmax, and
 * segments are merged pairwise along a fixed binary tree (partial.h). A task takes a whole unit or one subtree of it,
 * so the threads decide who computes a sum but never its order. */
#ifndef IOP_CPU_ATTENTION_PLAN_H
#define IOP_CPU_ATTENTION_PLAN_H

#include "common/visibility.h"
#include "cpu/driver.h"

#define IOP_SEGMENT_KEYS INT64_C(256) /* usually */
#define IOP_MOST_STREAMING_ROWS 12    /* of a key head, that wait on memory rather than on arithmetic */

/* A key head's rows run by token, then by query head. In a unit, each key head's follow those of the one before. */
typedef struct iop_unit {
    iop_sequence sequence;
    int64_t first_row;
    int64_t rows; /* of each head */
    int64_t first_head;
    int64_t heads;
    int64_t first_key; /* no row sees a key outside these */
    int64_t end_key;
    bool paired;           /* it runs on the plan's engine */
    int64_t segment_keys;  /* follows from the sequence, not from the threads */
    int64_t pieces;        /* tasks; if more than one, they leave partial results to merge */
    int64_t piece_keys;    /* a power of two of segments; pieces begin at its multiples */
    int64_t first_partial; /* where those results are */
} iop_unit;

typedef struct iop_attention_task {
    const iop_unit *unit;
    int64_t piece;
} iop_attention_task;

/* Rows of keys or values, paged or contiguous. */
typedef struct iop_kv_source {
    const iop_tensor *tensor;
    int64_t size;
    int64_t piece_size; /* less than `size` in an NZ cache, whose pieces are head_bytes apart */
    int64_t row_bytes;  /* strides */
    int64_t head_bytes;
} iop_kv_source;

typedef struct iop_attention_plan {
    const iop_call *call;
    const iop_attention_args *a;
    const iop_kernels *k;
    /* With latent attention, a key is a row of `keys` and then one of `values`, and the first of those is the value. */
    const iop_mla_attention_args *latent;
    iop_kv_source keys;
    iop_kv_source values;
    int64_t key_size;
    int64_t value_size;
    int64_t key_heads;
    int64_t group;                 /* query heads for each key head */
    bool may_pair;                 /* by the types */
    const iop_word_engine *engine; /* NULL unless the sizes too speak for it */

    /* Bounds that follow from the sizes alone, and grow with them. */
    int64_t most_rows; /* of a unit, over all its heads */
    int64_t query_stride;
    int64_t query_floats;
    int64_t out_stride;
    int64_t partial_floats;
    int64_t most_partials;
    int64_t tree_depth;
    int64_t shared_bytes;

    iop_unit *units;
    iop_attention_task *tasks;
    const iop_unit **split_units;
    float *partials;

    int64_t threads;
    int64_t task_count;
    int64_t split_unit_count;
    int64_t most_split_rows; /* of those units */
} iop_attention_plan;

/* Everything but the tasks. Reads no data; with a workspace, also places the shared arrays in it. */
iop_attention_plan iop_size_attention(const iop_call *call, const iop_attention_args *a,
                                      const iop_mla_attention_args *latent);

/* Reads the lengths, and fills in the units and tasks. */
void iop_plan_attention(iop_attention_plan *plan);

/* Whether a sequence's keys are read in place, by multiply_transposed, rather than put in panels. */
bool iop_reads_keys_in_place(const iop_attention_plan *plan, const iop_sequence *sequence);

static inline int64_t iop_unit_rows(const iop_unit *unit) {
    return unit->heads * unit->rows;
}

/* The first key of a piece, before it is clipped to the unit's. */
static inline int64_t iop_piece_start(const iop_unit *unit, int64_t piece) {
    return (unit->first_key / unit->piece_keys + piece) * unit->piece_keys;
}

/* The token and the query head of one of a unit's rows. */
typedef struct iop_row_place {
    int64_t token;
    int64_t head;
    int64_t key_head;
} iop_row_place;

static inline iop_row_place iop_place_of_row(const iop_attention_plan *plan, const iop_unit *unit, int64_t row) {
    const int64_t key_head = unit->first_head + row / unit->rows, in_sequence = unit->first_row + row % unit->rows;
    return (iop_row_place){unit->sequence.first_token + in_sequence / plan->group,
                           key_head * plan->group + in_sequence % plan->group, key_head};
}

static inline const void *iop_query_at(const iop_tensor *q, iop_row_place place) {
    return iop_at(q, place.token * q->strides[0] + place.head * q->strides[1]);
}

/* A unit's rows of q and of out lie too far apart for the hardware to prefetch, so `row` fetches a later one. */
IOP_PREFETCHER iop_prefetch_later_row(const iop_attention_plan *plan, const iop_unit *unit, const iop_tensor *rows,
                                      int64_t row) {
    const int64_t later = row + 8, bytes = rows->shape[2] * iop_element_bytes(rows->dtype);
    if (later >= iop_unit_rows(unit)) return;
    const char *first = iop_query_at(rows, iop_place_of_row(plan, unit, later));
    for (int64_t i = 0; i < bytes; i += 64)
        __builtin_prefetch(first + i);
}

/* `scale` times the factors of 8-bit keys and queries that all keys share. They leave out a latent key's rotary part.
 */
static inline double iop_key_factor(const iop_attention_plan *plan, iop_row_place place, double scale) {
    const iop_attention_args *a = plan->a;
    if (a->k_scale.rank == 1) scale *= iop_float_at(&a->k_scale, iop_scale_offset(&a->k_scale, 0, place.key_head));
    if (plan->latent && a->q.dtype == IOP_I8) scale /= iop_float_at(&plan->latent->q_latent_scale, place.head);
    return scale;
}

#endif
