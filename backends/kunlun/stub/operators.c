#include "kunlun/stub/stub.h"

#define QUEUE_IF(valid, kernel, scalars, ...)                                                                          \
    UNLESS_FAILING((valid) ? code_for(stub_queue(stream, STUB_TASK(__func__, kernel, scalars, __VA_ARGS__)))           \
                           : IOP_XPU_BAD_PARAMETER)

#define IS(tensor, type, ...) stub_is_exactly(tensor, type, ACC_SHAPE(__VA_ARGS__))

static bool is_like(const iop_tensor *tensor, const iop_tensor *like, int32_t dtype) {
    return stub_is_exactly(tensor, dtype, acc_shape_of(*like));
}

static bool are_alike(const iop_tensor *a, const iop_tensor *b) {
    return acc_is_dense(*b) && is_like(a, b, b->dtype);
}

static bool is_index(const iop_tensor *tensor) {
    return tensor->dtype == IOP_I32 || tensor->dtype == IOP_I64;
}

static bool is_16_bit(const iop_tensor *tensor) {
    return iop_element_bytes(tensor->dtype) == 2;
}

int iop_xpu_read_view(void *stream, const iop_tensor *dense, const iop_tensor *view) {
    return QUEUE_IF(is_like(dense, view, view->dtype), stub_copy, SCALARS(0), *dense, *view);
}

int iop_xpu_write_view(void *stream, const iop_tensor *view, const iop_tensor *dense) {
    return QUEUE_IF(is_like(dense, view, view->dtype), stub_copy, SCALARS(0), *view, *dense);
}

int iop_xpu_cast(void *stream, const iop_tensor *to, const iop_tensor *from) {
    const bool exists = (to->dtype == IOP_F32 && is_16_bit(from)) || (from->dtype == IOP_F32 && is_16_bit(to)) ||
                        (is_index(to) && is_index(from) && to->dtype != from->dtype);
    return QUEUE_IF(exists && acc_is_dense(*from) && is_like(to, from, to->dtype), stub_copy, SCALARS(0), *to, *from);
}

int iop_xpu_fill(void *stream, const iop_tensor *x, double value) {
    return QUEUE_IF(acc_is_dense(*x), stub_fill, SCALARS(.floats = {value}), *x);
}

static stub_value chosen(const stub_task *task, const stub_value *values) {
    (void)task;
    return values[1] != 0 ? values[2] : values[3];
}

static const char *choose(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, chosen);
}

int iop_xpu_select(void *stream, const iop_tensor *out, const iop_tensor *mask, const iop_tensor *if_set,
                   const iop_tensor *otherwise) {
    return QUEUE_IF(is_like(mask, out, ACC_BOOL) && are_alike(if_set, out) && are_alike(otherwise, out), choose,
                    SCALARS(0), *out, *mask, *if_set, *otherwise);
}

int iop_xpu_gather(void *stream, const iop_tensor *out, const iop_tensor *table, const iop_tensor *rows) {
    const iop_tensor expected = acc_slice(*table, 0, 0, rows->shape[0]);
    return QUEUE_IF(is_index(rows) && rows->rank == 1 && acc_is_dense(*table) && is_like(out, &expected, table->dtype),
                    stub_select_rows, SCALARS(0), *out, *table, *rows);
}

int iop_xpu_clamp(void *stream, const iop_tensor *out, const iop_tensor *x, int64_t low, int64_t high) {
    const bool fits = x->dtype == IOP_I64 || (x->dtype == IOP_I32 && low >= INT32_MIN && high <= INT32_MAX);
    return QUEUE_IF(fits && are_alike(out, x), stub_clamp, SCALARS(.ints = {low, high}), *out, *x);
}

int iop_xpu_differ(void *stream, const iop_tensor *mask, const iop_tensor *a, const iop_tensor *b) {
    return QUEUE_IF(is_index(a) && are_alike(a, b) && is_like(mask, a, ACC_BOOL), stub_differ, SCALARS(0), *mask, *a,
                    *b);
}

int iop_xpu_count_up(void *stream, const iop_tensor *out) {
    return QUEUE_IF(IS(out, IOP_I64, out->shape[0]), stub_count_up, SCALARS(.ints = {0, 1}), *out);
}

static const char *arg_max(const stub_task *task, const iop_tensor *t) {
    (void)task;
    int64_t best = 0;
    for (int64_t i = 1; i < t[1].shape[0]; i++)
        best = iop_index_at(&t[1], i) > iop_index_at(&t[1], best) ? i : best;
    stub_set(t, 0, (stub_value)best);
    return NULL;
}

int iop_xpu_arg_max(void *stream, const iop_tensor *one, const iop_tensor *x) {
    return QUEUE_IF(IS(one, IOP_I64, 1) && IS(x, IOP_I32, x->shape[0]), arg_max, SCALARS(0), *one, *x);
}

int iop_xpu_any(void *stream, const iop_tensor *one, const iop_tensor *mask) {
    return QUEUE_IF(IS(one, ACC_BOOL, 1) && IS(mask, ACC_BOOL, mask->shape[0]), stub_any, SCALARS(0), *one, *mask);
}

int iop_xpu_add(void *stream, const iop_tensor *out, const iop_tensor *a, const iop_tensor *b) {
    return QUEUE_IF((a->dtype == IOP_F32 || a->dtype == IOP_I64) && are_alike(a, out) && are_alike(b, out), stub_add,
                    SCALARS(.floats = {1}), *out, *a, *b);
}

int iop_xpu_multiply(void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *weight) {
    const int64_t m = x->shape[0], n = weight->shape[0], k = x->shape[1];
    return QUEUE_IF(IS(x, IOP_F32, m, k) && IS(weight, IOP_F32, n, k) && IS(out, IOP_F32, m, n), stub_multiply,
                    SCALARS(0), acc_repeat(*out, 0, 1), acc_repeat(*x, 0, 1), acc_repeat(*weight, 0, 1));
}

int iop_xpu_rotate(void *stream, const iop_tensor *out, const iop_tensor *x, const iop_tensor *cos,
                   const iop_tensor *sin) {
    return QUEUE_IF(x->rank == 3 && x->shape[2] % 2 == 0 && are_alike(out, x) &&
                        IS(cos, x->dtype, x->shape[0], x->shape[2]) && are_alike(sin, cos),
                    stub_rotate, SCALARS(.ints = {IOP_ROPE_INTERLEAVED}), *out, *x, *cos, *sin);
}

int iop_xpu_write_cache(void *stream, const iop_tensor *k, const iop_tensor *v, const iop_tensor *slots,
                        const iop_tensor *k_cache, const iop_tensor *v_cache) {
    const int64_t tokens = k->shape[0], heads = k->shape[1], blocks = k_cache->shape[0], rows = k_cache->shape[2];
    const bool valid = is_16_bit(k) && IS(slots, IOP_I32, tokens) && IS(k, k->dtype, tokens, heads, k->shape[2]) &&
                       IS(v, k->dtype, tokens, heads, v->shape[2]) &&
                       IS(k_cache, k->dtype, blocks, heads, rows, k->shape[2]) &&
                       IS(v_cache, k->dtype, blocks, heads, rows, v->shape[2]);
    return QUEUE_IF(valid, stub_write_cache, SCALARS(0), *k, *v, *slots, acc_swap(*k_cache, 1, 2),
                    acc_swap(*v_cache, 1, 2));
}

static bool has_valid_shapes(const iop_xpu_attention *a) {
    const int64_t tokens = a->q.shape[0], heads = a->q.shape[1], key_heads = a->k.shape[1];
    const int32_t dtype = a->q.dtype;
    if (!IS(&a->q, dtype, tokens, heads, IOP_XPU_HEAD_SIZE) || !are_alike(&a->out, &a->q) || !are_alike(&a->v, &a->k) ||
        heads % key_heads != 0 || !(a->scale > 0))
        return false;
    if (!iop_present(&a->block_table))
        return dtype == IOP_BF16 && IS(&a->k, dtype, a->k.shape[0], key_heads, IOP_XPU_HEAD_SIZE);
    return is_16_bit(&a->q) && a->k.shape[2] <= IOP_XPU_MAX_BLOCK_SIZE &&
           IS(&a->k, dtype, a->k.shape[0], key_heads, a->k.shape[2], IOP_XPU_HEAD_SIZE) &&
           IS(&a->block_table, IOP_I32, a->kv_lens.count, a->block_table.shape[1]);
}

static bool has_valid_lengths(const iop_xpu_attention *a) {
    const int64_t count = a->kv_lens.count;
    const bool paged = iop_present(&a->block_table);
    const int32_t *q_starts = a->q_starts.host, *kv_starts = a->kv_starts.host;
    bool valid = count >= 1 && a->q_starts.count == count + 1 && a->kv_starts.count == count + 1 && q_starts[0] == 0 &&
                 kv_starts[0] == 0 && q_starts[count] == a->q.shape[0] && (paged || kv_starts[count] <= a->k.shape[0]);
    for (int64_t i = 0; valid && i < count; i++) {
        const int64_t queries = q_starts[i + 1] - q_starts[i], keys = a->kv_lens.host[i];
        valid = queries >= 1 && queries <= a->most_queries && keys >= (a->causal ? queries : 1) &&
                keys <= a->most_keys && keys == kv_starts[i + 1] - kv_starts[i] &&
                (!paged || keys <= a->block_table.shape[1] * a->k.shape[2]);
    }
    return valid;
}

/* The device's copies of the lengths follow the attention's own tensors. */
static const char *attend(const stub_task *task, const iop_tensor *t) {
    const iop_tensor *q_starts = &t[STUB_ATTENTION_TENSORS], *kv_starts = q_starts + 1, *kv_lens = q_starts + 2;
    for (int64_t i = 0, count = task->value_count / 2; i < count; i++) {
        const int64_t keys = task->values[count + i];
        if (iop_index_at(q_starts, i + 1) != task->values[i] || iop_index_at(kv_lens, i) != keys ||
            iop_index_at(kv_starts, i + 1) - iop_index_at(kv_starts, i) != keys)
            return "the device's lengths are not the host's";
    }
    return stub_attend(task, t);
}

static iop_tensor on_device(iop_xpu_lengths lengths) {
    return acc_view(lengths.device, IOP_I32, ACC_SHAPE(lengths.count));
}

static iop_tensor as_cache(iop_tensor keys) {
    return keys.rank == 4 ? acc_swap(keys, 1, 2) : acc_repeat(keys, 0, 1);
}

static int queue_attention(const char *name, void *stream, const iop_xpu_attention *a) {
    static const iop_tensor none;
    if (!has_valid_shapes(a) || !has_valid_lengths(a)) return IOP_XPU_BAD_PARAMETER;
    const int64_t count = a->kv_lens.count;
    stub_task *task = STUB_TASK(
        name, attend, SCALARS(.ints = {a->k.shape[1], a->causal}, .floats = {a->scale}, .value_count = 2 * count), a->q,
        none, as_cache(a->k), none, as_cache(a->v), a->block_table, none, a->out, none, on_device(a->q_starts),
        on_device(a->kv_starts), on_device(a->kv_lens));
    for (int64_t i = 0; task && i < count; i++) {
        task->values[i] = a->q_starts.host[i + 1];
        task->values[count + i] = a->kv_lens.host[i];
    }
    return code_for(stub_queue(stream, task));
}

int iop_xpu_prefill(void *stream, const iop_xpu_attention *attention) {
    return UNLESS_FAILING(queue_attention(__func__, stream, attention));
}

int iop_xpu_decode(void *stream, const iop_xpu_attention *attention) {
    const bool valid = iop_present(&attention->block_table) && attention->most_queries == 1;
    return UNLESS_FAILING(valid ? queue_attention(__func__, stream, attention) : IOP_XPU_BAD_PARAMETER);
}
