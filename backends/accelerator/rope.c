#include "accelerator/operators.h"

iop_tensor acc_pairs(iop_tensor tensor, int32_t style) {
    const int32_t last = tensor.rank - 1;
    if (style == IOP_ROPE_INTERLEAVED) return acc_split(tensor, last, tensor.shape[last] / 2);
    return acc_swap(acc_split(tensor, last, 2), last, last + 1);
}

static iop_tensor spread(acc_job *job, iop_tensor values, int32_t dtype, int32_t style) {
    const iop_tensor both = acc_scratch(job, dtype, ACC_SHAPE(values.shape[0], 2 * values.shape[1]));
    job->kernels->copy(job, acc_pairs(both, style), acc_repeat(values, 2, 1));
    return both;
}

acc_angles acc_spread_angles(acc_job *job, iop_tensor cos, iop_tensor sin, int32_t dtype, int32_t style) {
    const iop_tensor cosines = spread(job, cos, dtype, style);
    return (acc_angles){cosines, spread(job, sin, dtype, style), style};
}

/* Of rows [T, 2, R / 2], the pairs that take their position from row 1 or 2 of mrope. */
static iop_tensor pairs_of_section(iop_tensor rows, const iop_rope_args *rope, int64_t section) {
    const int64_t *sizes = rope->mrope_section;
    if (!rope->mrope_interleaved) return acc_slice(rows, 2, sizes[0] + (section == 2 ? sizes[1] : 0), sizes[section]);
    rows = acc_slice(rows, 2, section, iop_min(sizes[section], (rows.shape[2] - section + 2) / 3));
    rows.strides[2] = 3;
    return rows;
}

acc_angles acc_look_up_angles(acc_job *job, const iop_rope_args *rope, int32_t dtype, int32_t style) {
    const iop_tensor table = rope->cos_sin_table;
    const iop_tensor positions = rope->positions.rank == 2 ? rope->positions : acc_repeat(rope->positions, 0, 1);
    const int64_t sections = positions.shape[0], tokens = positions.shape[1], size = table.shape[1];
    const acc_indices guarded = acc_guard(job, positions, INT64_MIN, table.shape[0], ACC_BAD_POSITION);
    iop_tensor found = acc_scratch(job, table.dtype, ACC_SHAPE(sections * tokens, size));
    acc_select_rows(job, found, table, acc_reshape(guarded.safe, ACC_SHAPE(sections * tokens)));

    found = acc_reshape(found, ACC_SHAPE(sections, tokens, 2, size / 2));
    const iop_tensor rows = acc_item(found, 0), halves = acc_swap(rows, 0, 1);
    for (int64_t section = 1; section < sections; section++) {
        const iop_tensor taken = pairs_of_section(acc_item(found, section), rope, section);
        if (acc_count(taken)) job->kernels->copy(job, pairs_of_section(rows, rope, section), taken);
    }
    const acc_angles angles = acc_spread_angles(job, acc_item(halves, 0), acc_item(halves, 1), dtype, style);
    for (int64_t section = 0; section < sections; section++) {
        const iop_tensor unrotated = acc_reshape(acc_item(guarded.skipped, section), ACC_SHAPE(tokens, 1));
        job->kernels->fill_where(job, angles.cos, unrotated, 1);
        job->kernels->fill_where(job, angles.sin, unrotated, 0);
    }
    return angles;
}

static void copy_pairs(acc_job *job, iop_tensor to, int32_t to_style, iop_tensor from, int32_t from_style) {
    if (to_style == from_style)
        job->kernels->copy(job, to, from);
    else
        job->kernels->copy(job, acc_pairs(to, to_style), acc_pairs(from, from_style));
}

void acc_rotate(acc_job *job, iop_tensor x, const acc_angles *angles, int32_t style) {
    x = acc_slice(x, 2, 0, angles->cos.shape[1]);
    const iop_tensor before = acc_scratch_like(job, x, x.dtype), after = acc_scratch_like(job, x, x.dtype);
    copy_pairs(job, before, angles->style, x, style);
    job->kernels->rotate(job, after, before, angles->cos, angles->sin, angles->style);
    copy_pairs(job, x, style, after, angles->style);
}

void acc_rope(acc_job *job, const void *args) {
    const iop_rope_args *a = args;
    const int32_t style = job->device->vendor->rotates_halves ? a->style : IOP_ROPE_INTERLEAVED;
    const acc_angles angles = acc_look_up_angles(job, a, a->q.dtype, style);
    acc_rotate(job, a->q, &angles, a->style);
    if (iop_present(&a->k)) acc_rotate(job, a->k, &angles, a->style);
}
