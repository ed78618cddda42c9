/* The operators on rows that keep a whole step on the device. CANN does not say which kernels may run in place, so
 * results that could overwrite an input pass through the workspace. */
#include "ascend/launch.h"

static iop_tensor filled(acc_job *job, int64_t size, double value) {
    const iop_tensor row = acc_scratch(job, IOP_F32, ACC_SHAPE(size));
    ascend_fill(job, row, value);
    return row;
}

static iop_tensor factors_of(acc_job *job, iop_tensor x, iop_tensor weight, double offset) {
    if (!iop_present(&weight)) return filled(job, iop_row_length(&x), 1);
    if (offset == 0) return acc_dense(job, weight, weight.dtype == x.dtype ? x.dtype : IOP_F32);
    const iop_tensor factors = filled(job, iop_row_length(&x), offset);
    ascend_add(job, factors, factors, acc_dense(job, weight, IOP_F32));
    return factors;
}

static iop_tensor normalized(acc_job *job, iop_tensor x, iop_tensor weight, double offset, double eps) {
    x = acc_dense(job, x, x.dtype);
    const iop_tensor factors = factors_of(job, x, weight, offset), out = acc_scratch_like(job, x, x.dtype);
    const iop_tensor rstd = acc_scratch_like(job, acc_slice(x, x.rank - 1, 0, 1), IOP_F32);
    ACLNN(job, RmsNorm, TENSOR(x), TENSOR(factors), eps, TENSOR(out), TENSOR(rstd));
    return out;
}

void ascend_rms_norm(acc_job *job, const void *args) {
    const iop_rms_norm_args *a = args;
    iop_tensor x = a->x;
    if (iop_present(&a->residual)) {
        x = acc_dense(job, a->residual, x.dtype);
        ascend_add(job, x, x, acc_dense(job, a->x, x.dtype));
        acc_deliver(job, a->residual, x);
    }
    iop_tensor out = normalized(job, x, a->weight, a->weight_offset, a->eps);
    if (iop_present(&a->bias)) {
        out = acc_dense(job, out, IOP_F32);
        ascend_add(job, out, out, acc_dense(job, a->bias, IOP_F32));
    }
    ascend_copy(job, a->out, out);
}

void ascend_norm_rope_cache(acc_job *job, const void *args) {
    const iop_norm_rope_cache_args *a = args;
    const int64_t key_heads = a->k_cache.shape[2];
    const iop_tensor heads = acc_split(a->qkv, 1, a->qkv.shape[1] / a->q.shape[2]);
    const iop_tensor q = acc_slice(heads, 1, 0, a->q_heads);
    ascend_copy(job, a->q, iop_present(&a->q_norm) ? normalized(job, q, a->q_norm, 0, a->eps) : q);

    const bool rotates = iop_present(&a->positions);
    iop_rope_args rope = {
        .positions = a->positions, .cos_sin_table = a->cos_sin_table, .mrope_interleaved = a->mrope_interleaved};
    memcpy(rope.mrope_section, a->mrope_section, sizeof rope.mrope_section);
    const acc_angles angles = rotates ? acc_look_up_angles(job, &rope, q.dtype, a->style) : (acc_angles){0};
    if (rotates) acc_rotate(job, a->q, &angles, a->style);
    if (!iop_present(&a->k_cache)) return;

    iop_tensor k = acc_slice(heads, 1, a->q_heads, key_heads);
    iop_tensor v = a->tied_kv ? k : acc_slice(heads, 1, a->q_heads + key_heads, key_heads);
    k = iop_present(&a->k_norm) ? normalized(job, k, a->k_norm, 0, a->eps) : acc_duplicate(job, k, k.dtype);
    if (rotates) acc_rotate(job, k, &angles, a->style);
    if (a->normalize_v) v = normalized(job, v, (iop_tensor){0}, 0, a->eps);
    const iop_kv_write_args write = {.k = k, .v = v, .slots = a->slots, .k_cache = a->k_cache, .v_cache = a->v_cache};
    acc_write_cache(job, write, IOP_CACHE_ROWS);
}

void ascend_gated_activation(acc_job *job, const void *args) {
    const iop_gated_activation_args *a = args;
    if (!acc_needs(job, a->activation == IOP_ACTIVATION_SILU, "the activation silu")) return;
    const int32_t last = a->gate.rank - 1;
    const int64_t size = a->gate.shape[last];
    acc_shape shape = acc_shape_of(a->gate);
    shape.sizes[last] *= 2;
    const iop_tensor both = acc_scratch(job, a->gate.dtype, shape), out = acc_result(job, a->out, a->gate.dtype);
    ascend_copy(job, acc_slice(both, last, 0, size), a->gate);
    ascend_copy(job, acc_slice(both, last, size, size), a->up);
    ACLNN(job, SwiGlu, TENSOR(both), last, TENSOR(out));
    acc_deliver(job, a->out, out);
}

void ascend_scale_add(acc_job *job, const void *args) {
    const iop_scale_add_args *a = args;
    if (!acc_needs(job, a->softcap == 0, "a call without softcap")) return;
    const iop_tensor sum = acc_duplicate(job, a->a, IOP_F32);
    ascend_scale(job, sum, a->alpha.value);
    if (iop_present(&a->b)) {
        const iop_tensor b = acc_dense(job, a->b, IOP_F32);
        ACLNN(job, Add, TENSOR(sum), TENSOR(b), NUMBER(a->beta.value, b), TENSOR(sum));
    }
    ascend_copy(job, a->out, sum);
}

void ascend_gather_rows(acc_job *job, const void *args) {
    const iop_gather_rows_args *a = args;
    const iop_tensor table = acc_item(acc_weight(job, &a->table), 0);
    const acc_indices ids = acc_guard(job, a->ids, -1, table.shape[0], ACC_BAD_ID);
    const iop_tensor rows = acc_result(job, a->out, a->scale.value == 1 ? a->out.dtype : IOP_F32);
    acc_select_rows(job, rows, table, ids.safe);
    ascend_scale(job, rows, a->scale.value);
    ascend_fill_where(job, rows, acc_repeat(ids.skipped, 1, 1), 0);
    acc_deliver(job, a->out, rows);
}
