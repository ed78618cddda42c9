/* Attention over some of the keys, not yet normalised, and how such results are merged. */
#ifndef IOP_CPU_ATTENTION_PARTIAL_H
#define IOP_CPU_ATTENTION_PARTIAL_H

#include "cpu/attention/plan.h"

/* A partial result is rows of plan->out_stride floats. Each has the values weighted by 2^(score - shift), where the
 * shift is near the largest score, and in its padding the two numbers below. Without any key, the values and the total
 * are zero and the shift is -infinity. */
typedef struct iop_row_softmax {
    float shift;
    float total;
} iop_row_softmax;

static inline iop_row_softmax *iop_softmax_of(const iop_attention_plan *plan, float *partial, int64_t row) {
    return (iop_row_softmax *)(partial + (row + 1) * plan->out_stride) - 1;
}

void iop_clear_partial(const iop_attention_plan *plan, float *partial, int64_t rows);

/* Merges leaves, given from left to right, as a binary tree over their positions would. Leaves may be missing, since
 * merging with an empty result changes no bit; and a merged subtree may stand for its leaves. */
typedef struct iop_merge_tree {
    const iop_attention_plan *plan;
    int64_t rows;
    int64_t depth;
    float *partials[64];
    int64_t positions[64];
} iop_merge_tree;

/* Merges all that lies in finished subtrees. The leaf at `position` then goes in at tree->depth, by iop_tree_push. */
void iop_tree_make_room(iop_merge_tree *tree, int64_t position);
void iop_tree_push(iop_merge_tree *tree, float *partial, int64_t position);

/* Merges everything into the first leaf, and returns it. */
float *iop_tree_finish(iop_merge_tree *tree);

/* Normalises `rows` rows from the unit's `first_row`, which `partial` begins with, into the call's outputs. */
void iop_store_results(const iop_attention_plan *plan, const iop_unit *unit, int64_t first_row, int64_t rows,
                       float *partial);

#endif
