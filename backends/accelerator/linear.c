#include "accelerator/operators.h"

enum { SLICE_VALUES = 1 << 23 };

static iop_tensor place_of(iop_tensor whole, const iop_weight_piece *piece) {
    whole = acc_slice(whole, 0, piece->first_matrix, piece->weight.shape[0]);
    return acc_slice(whole, 1, piece->first_row, piece->weight.shape[1]);
}

iop_tensor acc_weight(acc_job *job, const iop_tensor *handle) {
    const iop_weight *weight = iop_weight_of(handle);
    if (weight->packed) return job->device->vendor->unpacked(job, weight);
    const int64_t count = (weight->matrices - 1) * weight->piece_step + weight->pieces_per_matrix;
    if (count == 1) return weight->pieces[0].weight;

    const acc_shape shape = ACC_SHAPE(weight->matrices, weight->rows, weight->columns);
    iop_tensor whole = acc_view(weight->pieces[0].weight.data, weight->dtype, shape);
    bool joined = true;
    for (const iop_weight_piece *piece = weight->pieces; piece < weight->pieces + count; piece++) {
        const iop_tensor place = place_of(whole, piece), *found = &piece->weight;
        joined = joined && place.data == found->data && place.strides[1] == found->strides[1] &&
                 (place.shape[0] == 1 || place.strides[0] == found->strides[0]);
    }
    if (joined) return whole;
    whole = acc_scratch(job, weight->dtype, shape);
    for (const iop_weight_piece *piece = weight->pieces; piece < weight->pieces + count; piece++)
        job->kernels->copy(job, place_of(whole, piece), piece->weight);
    return whole;
}

/* x [H, M, K], weight [H, N, K], bias [H, 1, N] and out [H, M, N], in x's type. */
static void project(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor weight, iop_tensor bias) {
    weight = acc_dense(job, weight, x.dtype);
    if (!iop_present(&bias)) {
        const iop_tensor product = acc_result(job, out, x.dtype);
        job->kernels->multiply(job, product, x, weight);
        acc_deliver(job, out, product);
        return;
    }
    iop_tensor sum = acc_scratch_like(job, out, x.dtype);
    job->kernels->multiply(job, sum, x, weight);
    sum = acc_dense(job, sum, IOP_F32);
    job->kernels->add(job, sum, sum, acc_dense(job, bias, IOP_F32));
    job->kernels->copy(job, out, sum);
}

/* A weight of another type is converted a slice at a time, or a vocabulary's would need gigabytes of workspace. */
void acc_project(acc_job *job, const iop_linear_args *a, int32_t dtype) {
    const iop_tensor x = acc_dense(job, acc_swap(a->x, 0, 1), dtype), out = acc_swap(a->out, 0, 1);
    const iop_tensor weight = acc_weight(job, &a->weight), bias = acc_repeat(a->bias, 1, 1);
    const int64_t rows = weight.shape[1];
    const int64_t step = weight.dtype == dtype ? rows : iop_ceil_div(SLICE_VALUES, weight.shape[0] * weight.shape[2]);
    const size_t used = job->used;
    for (int64_t first = 0; first < rows; first += step) {
        const int64_t count = iop_min(step, rows - first);
        job->used = used;
        project(job, acc_slice(out, 2, first, count), x, acc_slice(weight, 1, first, count),
                acc_slice(bias, 2, first, count));
    }
}

void acc_linear(acc_job *job, const void *args) {
    const iop_linear_args *a = args;
    const bool narrow = job->device->vendor->multiplies_16_bit && a->out.dtype == a->x.dtype;
    acc_project(job, a, narrow ? a->x.dtype : IOP_F32);
}
