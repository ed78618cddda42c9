/* acc_kernels, and a few more of their kind, each as one call of CANN. */
#include "ascend/launch.h"

enum { KEEP_DTYPE = 0, ROTATE_HALVES = 0, ROTATE_PAIRS = 1 };

void ascend_copy(acc_job *job, iop_tensor to, iop_tensor from) {
    ACLNN(job, InplaceCopy, TENSOR(to), TENSOR(from));
}

void ascend_fill(acc_job *job, iop_tensor x, double value) {
    ACLNN(job, InplaceFillScalar, TENSOR(x), NUMBER(value, x));
}

void ascend_fill_where(acc_job *job, iop_tensor x, iop_tensor mask, double value) {
    ACLNN(job, InplaceMaskedFillScalar, TENSOR(x), TENSOR(mask), NUMBER(value, x));
}

void ascend_select_rows(acc_job *job, iop_tensor out, iop_tensor table, iop_tensor rows) {
    ACLNN(job, IndexSelect, TENSOR(table), 0, TENSOR(rows), TENSOR(out));
}

void ascend_clamp(acc_job *job, iop_tensor out, iop_tensor indices, int64_t low, int64_t high) {
    ACLNN(job, Clamp, TENSOR(indices), ascend_integer(&launch, low), ascend_integer(&launch, high), TENSOR(out));
}

void ascend_differ(acc_job *job, iop_tensor mask, iop_tensor a, iop_tensor b) {
    ACLNN(job, NeTensor, TENSOR(a), TENSOR(b), TENSOR(mask));
}

void ascend_any(acc_job *job, iop_tensor one, iop_tensor mask) {
    ACLNN(job, Any, TENSOR(mask), ascend_array(&launch, &(int64_t){0}, 1), true, TENSOR(one));
}

void ascend_add(acc_job *job, iop_tensor out, iop_tensor a, iop_tensor b) {
    ACLNN(job, Add, TENSOR(a), TENSOR(b), NUMBER(1, a), TENSOR(out));
}

void ascend_scale(acc_job *job, iop_tensor x, double factor) {
    if (factor != 1) ACLNN(job, Muls, TENSOR(x), NUMBER(factor, x), TENSOR(x));
}

iop_tensor ascend_below(acc_job *job, iop_tensor x, double limit) {
    const iop_tensor mask = acc_scratch_like(job, x, ACC_BOOL);
    ACLNN(job, LtScalar, TENSOR(x), NUMBER(limit, x), TENSOR(mask));
    return mask;
}

iop_tensor ascend_count_up(acc_job *job, int32_t dtype, int64_t count, int64_t step) {
    const iop_tensor out = acc_scratch(job, dtype, ACC_SHAPE(count));
    ACLNN(job, Arange, ascend_integer(&launch, 0), ascend_integer(&launch, count * step), ascend_integer(&launch, step),
          TENSOR(out));
    return out;
}

void ascend_multiply(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor weight) {
    weight = acc_swap(weight, 1, 2);
    if (out.shape[0] == 1) {
        out = acc_item(out, 0);
        x = acc_item(x, 0);
        weight = acc_item(weight, 0);
    }
    ACLNN(job, Matmul, TENSOR(x), TENSOR(weight), TENSOR(out), KEEP_DTYPE);
}

/* As one batch of the layout BSND. */
void ascend_rotate(acc_job *job, iop_tensor out, iop_tensor x, iop_tensor cos, iop_tensor sin, int32_t style) {
    acc_needs(job, x.shape[1] < 1000 && x.shape[2] < 896, "fewer than 1000 heads and a rotary size below 896");
    const acc_shape angles = ACC_SHAPE(1, x.shape[0], 1, x.shape[2]);
    ACLNN(job, RotaryPositionEmbedding, TENSOR(acc_repeat(x, 0, 1)), TENSOR(acc_reshape(cos, angles)),
          TENSOR(acc_reshape(sin, angles)), style == IOP_ROPE_HALF ? ROTATE_HALVES : ROTATE_PAIRS,
          TENSOR(acc_repeat(out, 0, 1)));
}

iop_tensor ascend_stored_cache(acc_job *job, iop_tensor cache, int32_t layout) {
    if (layout == IOP_CACHE_NZ) cache = acc_swap(cache, 1, 2);
    acc_needs(job, acc_is_dense(cache), "each cache dense and apart, and token-major unless NZ");
    return cache;
}

void ascend_write_cache(acc_job *job, const iop_kv_write_args *a, int32_t cache_layout) {
    const iop_tensor keys = ascend_stored_cache(job, a->k_cache, cache_layout);
    const iop_tensor values = ascend_stored_cache(job, a->v_cache, cache_layout);
    char rows[] = "Norm", tiles[] = "PA_NZ";
    ACLNN(job, ScatterPaKvCache, TENSOR(a->k), TENSOR(keys), TENSOR(a->slots), TENSOR(a->v), TENSOR(values), NULL, NULL,
          NULL, cache_layout == IOP_CACHE_NZ ? tiles : rows, NULL, NULL, NULL);
}
