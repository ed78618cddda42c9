#include "cpu/attention/partial.h"

void iop_clear_partial(const iop_attention_plan *plan, float *partial, int64_t rows) {
    memset(partial, 0, (size_t)(rows * plan->out_stride) * sizeof *partial);
    for (int64_t row = 0; row < rows; row++)
        iop_softmax_of(plan, partial, row)->shift = -INFINITY;
}

/* What a result's weights are multiplied by when it takes another shift. */
static float correction(float own, float shift) {
    return own == shift ? 1 : exp2f(own - shift);
}

static void merge_last_two(iop_merge_tree *tree) {
    const iop_attention_plan *plan = tree->plan;
    float *left = tree->partials[tree->depth - 2], *right = tree->partials[tree->depth - 1];
    for (int64_t row = 0; row < tree->rows; row++) {
        iop_row_softmax *into = iop_softmax_of(plan, left, row);
        const iop_row_softmax *from = iop_softmax_of(plan, right, row);
        const float shift = into->shift > from->shift ? into->shift : from->shift;
        const float left_factor = correction(into->shift, shift), right_factor = correction(from->shift, shift);
        plan->k->blend(iop_round_up(plan->value_size, IOP_PANEL_COLUMNS), right_factor, right + row * plan->out_stride,
                       left_factor, left + row * plan->out_stride);
        *into = (iop_row_softmax){shift, left_factor * into->total + right_factor * from->total};
    }
    tree->depth--;
}

void iop_tree_make_room(iop_merge_tree *tree, int64_t position) {
    /* The higher the first bit in which two positions differ, the higher they meet in the tree. */
    while (tree->depth >= 2) {
        const int64_t last = tree->positions[tree->depth - 1], before = tree->positions[tree->depth - 2];
        if ((before ^ last) > (last ^ position)) return;
        merge_last_two(tree);
    }
}

void iop_tree_push(iop_merge_tree *tree, float *partial, int64_t position) {
    tree->partials[tree->depth] = partial;
    tree->positions[tree->depth++] = position;
}

float *iop_tree_finish(iop_merge_tree *tree) {
    while (tree->depth >= 2)
        merge_last_two(tree);
    return tree->partials[0];
}

void iop_store_results(const iop_attention_plan *plan, const iop_unit *unit, int64_t first_row, int64_t rows,
                       float *partial) {
    const iop_attention_args *a = plan->a;
    for (int64_t row = 0; row < rows; row++) {
        const iop_row_place place = iop_place_of_row(plan, unit, first_row + row);
        iop_prefetch_later_row(plan, unit, &a->out, first_row + row);
        iop_row_softmax softmax = *iop_softmax_of(plan, partial, row);
        float factor = 1;
        if (iop_present(&a->sinks)) {
            const float sink = iop_float_at(&a->sinks, place.head) * (float)M_LOG2E, shift = fmaxf(softmax.shift, sink);
            factor = correction(softmax.shift, shift);
            if (sink != -INFINITY) softmax = (iop_row_softmax){shift, factor * softmax.total + correction(sink, shift)};
        }
        factor = softmax.total == 0 ? 0 : factor / softmax.total;
        if (a->v_scale.rank == 1) factor *= iop_float_at(&a->v_scale, iop_scale_offset(&a->v_scale, 0, place.key_head));

        float *values = partial + row * plan->out_stride;
        plan->k->scale(iop_round_up(plan->value_size, IOP_PANEL_COLUMNS), factor, values);
        plan->k->narrow(a->out.dtype, plan->value_size, values,
                        iop_at(&a->out, place.token * a->out.strides[0] + place.head * a->out.strides[1]));
        if (iop_present(&a->lse))
            iop_set_float(&a->lse, place.token * a->lse.strides[0] + place.head,
                          softmax.shift * (float)M_LN2 + logf(softmax.total));
    }
}
