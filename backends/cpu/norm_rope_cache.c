/* A token's heads stay in the first-level cache from the projection to their place, and are rounded once. */
#include "cpu/cache_rows.h"
#include "cpu/rotary.h"

typedef struct buffers {
    float *q_norm;
    float *k_norm;
    float *angles;
    float *heads;
    float *head;
} buffers;

typedef struct step {
    const iop_norm_rope_cache_args *a;
    const iop_kernels *k;
    buffers buffers;
    int64_t head_size;
} step;

static iop_rotary rotary_of(const iop_norm_rope_cache_args *a) {
    return (iop_rotary){&a->positions, &a->cos_sin_table, a->mrope_section, a->mrope_interleaved, a->style};
}

static int64_t key_heads(const iop_norm_rope_cache_args *a) {
    return iop_present(&a->k_cache) ? a->k_cache.shape[2] : 0;
}

static buffers take_buffers(const iop_norm_rope_cache_args *a, iop_arena *scratch) {
    const int64_t size = a->q.shape[2];
    buffers b;
    b.q_norm = iop_take_floats(scratch, size);
    b.k_norm = iop_take_floats(scratch, size);
    b.angles = iop_take_floats(scratch, size);
    b.head = iop_take_floats(scratch, size);
    b.heads = iop_take_floats(scratch, iop_max(a->q_heads, key_heads(a)) * size);
    return b;
}

static iop_rows float_heads(const step *s) {
    return (iop_rows){s->buffers.heads, s->head_size, IOP_F32};
}

static iop_rows normalized(const step *s, iop_rows x, int64_t heads, const float *weight) {
    const iop_norm norm = {.rows = heads,
                           .length = s->head_size,
                           .x = x,
                           .out = float_heads(s),
                           .weight = weight,
                           .eps = (float)s->a->eps};
    s->k->rms_norm(&norm);
    return norm.out;
}

/* The values of each head from `first` on, which are not rotated. One side is f32 unless the types are the same. */
static void pass_through(const step *s, const iop_rotation *r, int64_t first) {
    const int64_t n = s->head_size - first, x_bytes = iop_element_bytes(r->x.dtype);
    for (int64_t head = 0; n > 0 && r->x.data != r->out.data && head < r->heads; head++) {
        const char *from = (const char *)iop_row_of(&r->x, head) + first * x_bytes;
        char *to = (char *)iop_row_of(&r->out, head) + first * iop_element_bytes(r->out.dtype);
        if (r->x.dtype == r->out.dtype)
            memcpy(to, from, (size_t)(n * x_bytes));
        else
            s->k->narrow(r->out.dtype, n, (const float *)from, to);
    }
}

static void rotate(const step *s, iop_rotation rotation, iop_rows x, int64_t heads, iop_rows out) {
    rotation.heads = heads;
    rotation.x = x;
    rotation.out = out;
    if (rotation.pairs > 0) s->k->rope(&rotation);
    pass_through(s, &rotation, 2 * rotation.pairs);
}

static void store_keys(const step *s, const iop_rotation *rotation, iop_rows keys, const float *weight, int64_t slot) {
    const iop_tensor *cache = &s->a->k_cache;
    const int64_t heads = cache->shape[2];
    if (weight) keys = normalized(s, keys, heads, weight);
    if (keys.dtype == cache->dtype || (keys.dtype == IOP_F32 && iop_element_bytes(cache->dtype) > 1)) {
        rotate(s, *rotation, keys, heads, iop_cache_slot(cache, slot));
        return;
    }
    const iop_rows floats = float_heads(s);
    if (keys.data != floats.data) s->k->widen(keys.dtype, heads * s->head_size, keys.data, floats.data);
    rotate(s, *rotation, floats, heads, floats);
    iop_store_slot(s->k, &floats, cache, &s->a->k_scale, slot, s->buffers.head);
}

static const float *weight_of(const step *s, const iop_tensor *weight, float *buffer) {
    return iop_present(weight) ? iop_floats_of(s->k, weight, 0, s->head_size, buffer) : NULL;
}

static iop_rows heads_from(const step *s, int64_t token, int64_t head) {
    const iop_tensor *qkv = &s->a->qkv;
    return (iop_rows){iop_at(qkv, token * qkv->strides[0] + head * s->head_size), s->head_size, qkv->dtype};
}

static void process_tokens(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    const iop_norm_rope_cache_args *a = job;
    iop_arena scratch = iop_scratch_of(call, 0, worker);
    const step s = {a, iop_kernels_of(call), take_buffers(a, &scratch), a->q.shape[2]};
    const iop_rotary rotary = rotary_of(a);
    const float *q_norm = weight_of(&s, &a->q_norm, s.buffers.q_norm),
                *k_norm = weight_of(&s, &a->k_norm, s.buffers.k_norm);
    for (int64_t token = first; token < end; token++) {
        const iop_rotation rotation = iop_rotation_of(s.k, &rotary, token, s.buffers.angles);
        iop_rows queries = heads_from(&s, token, 0);
        if (q_norm) queries = normalized(&s, queries, a->q_heads, q_norm);
        rotate(&s, rotation, queries, a->q_heads, iop_heads_of(&a->q, token));

        const int64_t slot = iop_present(&a->slots) ? iop_index_at(&a->slots, token) : -1;
        if (slot < 0) continue;
        store_keys(&s, &rotation, heads_from(&s, token, a->q_heads), k_norm, slot);
        iop_rows values = heads_from(&s, token, a->q_heads + (a->tied_kv ? 0 : key_heads(a)));
        if (a->normalize_v) values = normalized(&s, values, key_heads(a), NULL);
        iop_store_slot(s.k, &values, &a->v_cache, &a->v_scale, slot, s.buffers.head);
    }
}

iop_status iop_cpu_norm_rope_cache_query(const iop_call *call, iop_op_info *info) {
    iop_arena scratch = {0};
    take_buffers(call->args, &scratch);
    return iop_answer(call, info, "norm_rope_cache", 0, scratch.used);
}

iop_status iop_cpu_norm_rope_cache(const iop_call *call, iop_op_info *info) {
    (void)info;
    const iop_norm_rope_cache_args *a = call->args;
    iop_run_ranges(call, a, process_tokens, a->qkv.shape[0], a->qkv.shape[1] * 6);
    return IOP_OK;
}
