/* One kernel takes each head from the projection to its place, rounding it once. */
#include "cpu/cache_rows.h"
#include "cpu/rotary.h"

typedef struct buffers {
    float *q_norm;
    float *k_norm;
    float *angles;
    float *widened; /* these two hold a slot on its way to a cache of another type */
    float *rotated;
} buffers;

typedef struct step {
    const iop_norm_rope_cache_args *a;
    const iop_kernels *k;
    buffers buffers;
    int64_t head_size;
    bool bypass_cache;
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
    b.widened = iop_take_floats(scratch, key_heads(a) * size);
    b.rotated = iop_take_floats(scratch, key_heads(a) * size);
    return b;
}

/* `treatment` says what happens to each head. */
static void transform(const step *s, iop_rotation treatment, iop_rows x, int64_t heads, iop_rows out) {
    treatment.heads = heads;
    treatment.size = s->head_size;
    treatment.eps = (float)s->a->eps;
    treatment.x = x;
    treatment.out = out;
    treatment.bypass_cache = s->bypass_cache && out.data != s->buffers.rotated;
    s->k->rope(&treatment);
}

static void store(const step *s, iop_rotation treatment, iop_rows x, const iop_tensor *cache, const iop_tensor *scale,
                  int64_t slot) {
    const int64_t heads = cache->shape[2];
    if (x.dtype == cache->dtype) {
        transform(s, treatment, x, heads, iop_cache_slot(cache, slot));
        return;
    }
    if (x.dtype != IOP_F32) {
        s->k->widen(x.dtype, heads * s->head_size, x.data, s->buffers.widened);
        x = (iop_rows){s->buffers.widened, s->head_size, IOP_F32};
    }
    const iop_rows rotated = {s->buffers.rotated, s->head_size, IOP_F32};
    transform(s, treatment, x, heads, rotated);
    iop_store_slot(s->k, &rotated, cache, scale, slot, NULL);
}

static iop_rotation with_norm(iop_rotation rotation, const float *weight) {
    rotation.normalize = weight != NULL;
    rotation.weight = weight;
    return rotation;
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
    const step s = {a, iop_kernels_of(call), take_buffers(a, &scratch), a->q.shape[2],
                    iop_should_bypass_cache(call, &a->qkv)};
    const iop_rotary rotary = rotary_of(a);
    const float *q_norm = weight_of(&s, &a->q_norm, s.buffers.q_norm),
                *k_norm = weight_of(&s, &a->k_norm, s.buffers.k_norm);
    for (int64_t token = first; token < end; token++) {
        const iop_rotation rotation = iop_rotation_of(s.k, &rotary, token, s.buffers.angles);
        transform(&s, with_norm(rotation, q_norm), heads_from(&s, token, 0), a->q_heads, iop_heads_of(&a->q, token));
        const int64_t slot = iop_present(&a->slots) ? iop_index_at(&a->slots, token) : -1;
        if (slot < 0) continue;
        const iop_rows keys = heads_from(&s, token, a->q_heads);
        const iop_rows values = a->tied_kv ? keys : heads_from(&s, token, a->q_heads + key_heads(a));
        store(&s, with_norm(rotation, k_norm), keys, &a->k_cache, &a->k_scale, slot);
        store(&s, (iop_rotation){.normalize = a->normalize_v}, values, &a->v_cache, &a->v_scale, slot);
    }
    if (s.bypass_cache) s.k->finish_bypass();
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
