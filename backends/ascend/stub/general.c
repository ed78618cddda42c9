/* The first steps of CANN's general operators. */
#include "ascend/stub/stub.h"

static bool stretches_to(const aclTensor *tensor, const aclTensor *like) {
    if (!tensor || !like || tensor->view.rank > like->view.rank) return false;
    for (int32_t axis = 0, skipped = like->view.rank - tensor->view.rank; axis < tensor->view.rank; axis++) {
        const int64_t size = tensor->view.shape[axis];
        if (size != 1 && size != like->view.shape[skipped + axis]) return false;
    }
    return tensor->format == ACL_FORMAT_ND && like->format == ACL_FORMAT_ND;
}

static bool is_mask_of(const aclTensor *mask, const aclTensor *tensor) {
    return tensor && is_exactly(mask, ACC_BOOL, acc_shape_of(tensor->view));
}

int aclnnInplaceCopyGetWorkspaceSize(aclTensor *to, const aclTensor *from, CANN_PLAN) {
    ENTER();
    REQUIRE(stretches_to(from, to));
    return PLAN(stub_copy, SCALARS(0), to->view, from->view);
}

int aclnnInplaceFillScalarGetWorkspaceSize(aclTensor *x, const aclScalar *value, CANN_PLAN) {
    ENTER();
    REQUIRE(x && value);
    return PLAN(stub_fill, SCALARS(.floats = {(double)value->value}), x->view);
}

int aclnnInplaceMaskedFillScalarGetWorkspaceSize(aclTensor *x, const aclTensor *mask, const aclScalar *value,
                                                 CANN_PLAN) {
    ENTER();
    REQUIRE(value && stretches_to(mask, x) && mask->view.dtype == ACC_BOOL);
    return PLAN(stub_fill, SCALARS(.floats = {(double)value->value}), x->view, mask->view);
}

int aclnnIndexSelectGetWorkspaceSize(const aclTensor *table, int64_t axis, const aclTensor *indices, aclTensor *out,
                                     CANN_PLAN) {
    ENTER();
    REQUIRE(axis == 0 && is_dense(table) && is_dense(indices) && is_index(indices) && indices->view.rank == 1);
    REQUIRE(is_exactly(out, table->view.dtype, acc_shape_of(acc_slice(table->view, 0, 0, indices->view.shape[0]))));
    return PLAN(stub_select_rows, SCALARS(0), out->view, table->view, indices->view);
}

static bool fits(const aclScalar *scalar, const aclTensor *indices) {
    return scalar && (indices->view.dtype == IOP_I64 || (scalar->value >= INT32_MIN && scalar->value <= INT32_MAX));
}

int aclnnClampGetWorkspaceSize(const aclTensor *x, const aclScalar *low, const aclScalar *high, aclTensor *out,
                               CANN_PLAN) {
    ENTER();
    REQUIRE(is_index(x) && fits(low, x) && fits(high, x) && IS_LIKE(out, x));
    return PLAN(stub_clamp, SCALARS(.ints = {(int64_t)low->value, (int64_t)high->value}), out->view, x->view);
}

int aclnnNeTensorGetWorkspaceSize(const aclTensor *a, const aclTensor *b, aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(stretches_to(b, a) && is_mask_of(out, a));
    return PLAN(stub_differ, SCALARS(0), out->view, a->view, b->view);
}

static stub_value is_below(const stub_task *task, const stub_value *values) {
    return values[1] < task->floats[0];
}

static const char *compare(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, is_below);
}

int aclnnLtScalarGetWorkspaceSize(const aclTensor *x, const aclScalar *limit, aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(limit && is_mask_of(out, x));
    return PLAN(compare, SCALARS(.floats = {(double)limit->value}), out->view, x->view);
}

int aclnnAnyGetWorkspaceSize(const aclTensor *x, const aclIntArray *axes, bool keep_axes, aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(is_dense(x) && x->view.rank == 1 && axes && axes->count == 1 && axes->values[0] == 0 && keep_axes);
    REQUIRE(is_exactly(out, ACC_BOOL, ACC_SHAPE(1)));
    return PLAN(stub_any, SCALARS(0), out->view, x->view);
}

int aclnnAddGetWorkspaceSize(const aclTensor *a, const aclTensor *b, const aclScalar *b_factor, aclTensor *out,
                             CANN_PLAN) {
    ENTER();
    REQUIRE(b_factor && stretches_to(b, a) && a->view.dtype == b->view.dtype && IS_LIKE(out, a));
    return PLAN(stub_add, SCALARS(.floats = {(double)b_factor->value}), out->view, a->view, b->view);
}

static stub_value scaled(const stub_task *task, const stub_value *values) {
    return values[1] * task->floats[0];
}

static const char *scale(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, scaled);
}

int aclnnMulsGetWorkspaceSize(const aclTensor *x, const aclScalar *factor, aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(factor && is_float(x) && IS_LIKE(out, x));
    return PLAN(scale, SCALARS(.floats = {(double)factor->value}), out->view, x->view);
}

int aclnnArangeGetWorkspaceSize(const aclScalar *start, const aclScalar *end, const aclScalar *step, aclTensor *out,
                                CANN_PLAN) {
    ENTER();
    REQUIRE(start && end && step && step->value > 0 && is_index(out));
    REQUIRE(is_exactly(out, out->view.dtype, ACC_SHAPE((int64_t)ceill((end->value - start->value) / step->value))));
    return PLAN(stub_count_up, SCALARS(.ints = {(int64_t)start->value, (int64_t)step->value}), out->view);
}

static iop_tensor as_batch(const aclTensor *matrix) {
    return matrix->view.rank == 2 ? acc_repeat(matrix->view, 0, 1) : matrix->view;
}

int aclnnMatmulGetWorkspaceSize(const aclTensor *a, const aclTensor *b, aclTensor *out, int8_t math_type, CANN_PLAN) {
    ENTER();
    REQUIRE(is_float(a) && is_dense(a) && b && is_dense(out) && math_type == 0);
    const iop_tensor x = as_batch(a), weight = acc_swap(as_batch(b), 1, 2), product = as_batch(out);
    REQUIRE(x.rank == 3 && weight.rank == 3 && product.rank == 3 && acc_is_dense(weight));
    REQUIRE(weight.dtype == x.dtype && product.dtype == x.dtype);
    REQUIRE(weight.shape[0] == x.shape[0] && weight.shape[2] == x.shape[2]);
    REQUIRE(product.shape[0] == x.shape[0] && product.shape[1] == x.shape[1] && product.shape[2] == weight.shape[1]);
    return PLAN(stub_multiply, SCALARS(0), product, x, weight);
}

static bool are_apart(const aclTensor *a, const aclTensor *b) {
    return !a->view.data || a->view.data != b->view.data;
}

static const char *rms_norm(const stub_task *task, const iop_tensor *t) {
    const int64_t size = iop_row_length(t);
    for (int64_t row = 0; row < iop_row_count(t); row++) {
        double squares = 0;
        for (int64_t i = 0; i < size; i++)
            squares += pow(iop_float_at(&t[1], row * size + i), 2);
        const float rstd = (float)(1 / sqrt(squares / (double)size + task->floats[0]));
        for (int64_t i = 0; i < size; i++)
            iop_set_float(t, row * size + i, iop_float_at(&t[1], row * size + i) * rstd * iop_float_at(&t[2], i));
        iop_set_float(&t[3], row, rstd);
    }
    return NULL;
}

int aclnnRmsNormGetWorkspaceSize(const aclTensor *x, const aclTensor *gamma, double eps, const aclTensor *out,
                                 const aclTensor *rstd, CANN_PLAN) {
    ENTER();
    REQUIRE(is_float(x) && is_dense(x) && IS_LIKE(out, x) && are_apart(x, out));
    const acc_shape row = ACC_SHAPE(iop_row_length(&x->view));
    REQUIRE(is_exactly(gamma, x->view.dtype, row) || is_exactly(gamma, IOP_F32, row));
    REQUIRE(is_exactly(rstd, IOP_F32, acc_shape_of(acc_slice(x->view, x->view.rank - 1, 0, 1))));
    return PLAN(rms_norm, SCALARS(.floats = {eps}), out->view, x->view, gamma->view, rstd->view);
}

static stub_value gated(const stub_task *task, const stub_value *values) {
    (void)task;
    return values[1] / (1 + exp(-(double)values[1])) * values[2];
}

static const char *swiglu(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, gated);
}

int aclnnSwiGluGetWorkspaceSize(const aclTensor *x, int64_t axis, const aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(is_float(x) && is_dense(x) && axis >= 0 && axis < x->view.rank && x->view.shape[axis] % 2 == 0);
    const int64_t size = x->view.shape[axis] / 2;
    const iop_tensor gate = acc_slice(x->view, (int32_t)axis, 0, size);
    REQUIRE(is_exactly(out, gate.dtype, acc_shape_of(gate)));
    return PLAN(swiglu, SCALARS(0), out->view, gate, acc_slice(x->view, (int32_t)axis, size, size));
}

int aclnnRotaryPositionEmbeddingGetWorkspaceSize(const aclTensor *x, const aclTensor *cos, const aclTensor *sin,
                                                 int64_t mode, aclTensor *out, CANN_PLAN) {
    ENTER();
    REQUIRE(is_float(x) && is_dense(x) && x->view.rank == 4 && x->view.shape[0] == 1);
    REQUIRE(IS_LIKE(out, x) && are_apart(x, out) && (mode == 0 || mode == 1));
    const int64_t heads = x->view.shape[2], size = x->view.shape[3];
    REQUIRE(heads < 1000 && size < 896 && size % 2 == 0);
    REQUIRE(is_exactly(cos, x->view.dtype, ACC_SHAPE(1, x->view.shape[1], 1, size)) && IS_LIKE(sin, cos));
    return PLAN(stub_rotate, SCALARS(.ints = {mode == 0 ? IOP_ROPE_HALF : IOP_ROPE_INTERLEAVED}),
                acc_item(out->view, 0), acc_item(x->view, 0), cos->view, sin->view);
}
