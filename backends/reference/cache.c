/* kv_write, norm_rope_cache, cache_gather and cache_copy. */
#include "operators.h"

static int64_t head_offset(const iop_tensor *cache, int64_t slot, int64_t head) {
    return iop_slot_offset(cache, slot) + head * cache->strides[2];
}

static float head_scale(const iop_tensor *scale, int64_t slot, int64_t head) {
    return iop_present(scale) ? iop_float_at(scale, iop_scale_offset(scale, slot, head)) : 1.0f;
}

void iop_ref_read_cache(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head, double *row) {
    const double factor = head_scale(scale, slot, head);
    ref_load(cache, head_offset(cache, slot, head), cache->shape[3], row);
    for (int64_t d = 0; d < cache->shape[3]; d++)
        row[d] *= factor;
}

/* The quotients here are f32 ones, so that backends can agree on every code. */
void iop_ref_write_cache(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head,
                         const double *row) {
    if (iop_has_row_scales(scale)) {
        const int64_t at = iop_scale_offset(scale, slot, head);
        const float largest = (float)ref_largest_magnitude(row, cache->shape[3]);
        iop_set_float(scale, at, largest / (cache->dtype == IOP_I8 ? IOP_I8_MAX : IOP_FP8_MAX));
        if (iop_float_at(scale, at) == 0) iop_set_float(scale, at, 1);
    }
    const float divisor = head_scale(scale, slot, head);
    for (int64_t d = 0; d < cache->shape[3]; d++)
        iop_set_float(cache, head_offset(cache, slot, head) + d, (float)row[d] / divisor);
}

static iop_tensor shared_by_heads(iop_tensor scale) {
    scale.strides[0] = 0;
    return scale;
}

void iop_ref_read_slot(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, double *row) {
    const iop_tensor shared = shared_by_heads(*scale);
    for (int64_t head = 0; head < cache->shape[2]; head++)
        iop_ref_read_cache(cache, &shared, slot, head, row + head * cache->shape[3]);
}

void iop_ref_write_slot(const iop_tensor *cache, const iop_tensor *scale, int64_t slot, const double *row) {
    const iop_tensor shared = shared_by_heads(*scale);
    for (int64_t head = 0; head < cache->shape[2]; head++)
        iop_ref_write_cache(cache, &shared, slot, head, row + head * cache->shape[3]);
}

iop_status iop_ref_kv_write_query(const iop_call *call, iop_op_info *info) {
    const iop_kv_write_args *a = call->args;
    return iop_ref_describe(info, "kv_write", iop_max(a->k.shape[2], a->v.shape[2]));
}

iop_status iop_ref_kv_write(const iop_call *call, iop_op_info *info) {
    const iop_kv_write_args *a = call->args;
    double *row = call->workspace;
    (void)info;
    for (int64_t t = 0; t < a->k.shape[0]; t++) {
        const int64_t slot = iop_index_at(&a->slots, t);
        if (slot < 0) continue;
        for (int64_t h = 0; h < a->k.shape[1]; h++) {
            ref_load(&a->k, ref_offset(&a->k, t, h), a->k.shape[2], row);
            iop_ref_write_cache(&a->k_cache, &a->k_scale, slot, h, row);
            ref_load(&a->v, ref_offset(&a->v, t, h), a->v.shape[2], row);
            iop_ref_write_cache(&a->v_cache, &a->v_scale, slot, h, row);
        }
    }
    return IOP_OK;
}

/* `head` counts all of qkv's heads. */
static void load_fused_head(const iop_norm_rope_cache_args *a, int64_t token, int64_t head, double *row) {
    ref_load(&a->qkv, ref_offset(&a->qkv, token, head * a->q.shape[2]), a->q.shape[2], row);
}

static void normalize_and_rotate(const iop_norm_rope_cache_args *a, int64_t token, const iop_tensor *norm,
                                 double *row) {
    iop_rope_args rope = {.positions = a->positions,
                          .cos_sin_table = a->cos_sin_table,
                          .style = a->style,
                          .mrope_interleaved = a->mrope_interleaved};
    memcpy(rope.mrope_section, a->mrope_section, sizeof rope.mrope_section);
    if (iop_present(norm)) iop_ref_normalize(row, a->q.shape[2], a->eps, norm, 0);
    iop_ref_rotate(&rope, token, row);
}

static void cache_fused_token(const iop_norm_rope_cache_args *a, int64_t token, int64_t slot, double *row) {
    const iop_tensor no_weight = {0};
    const int64_t kv_heads = a->k_cache.shape[2];
    for (int64_t h = 0; h < kv_heads; h++) {
        load_fused_head(a, token, a->q_heads + h, row);
        normalize_and_rotate(a, token, &a->k_norm, row);
        iop_ref_write_cache(&a->k_cache, &a->k_scale, slot, h, row);

        load_fused_head(a, token, a->q_heads + (a->tied_kv ? 0 : kv_heads) + h, row);
        if (a->normalize_v) iop_ref_normalize(row, a->q.shape[2], a->eps, &no_weight, 0);
        iop_ref_write_cache(&a->v_cache, &a->v_scale, slot, h, row);
    }
}

iop_status iop_ref_norm_rope_cache_query(const iop_call *call, iop_op_info *info) {
    const iop_norm_rope_cache_args *a = call->args;
    return iop_ref_describe(info, "norm_rope_cache", a->q.shape[2]);
}

iop_status iop_ref_norm_rope_cache(const iop_call *call, iop_op_info *info) {
    const iop_norm_rope_cache_args *a = call->args;
    double *row = call->workspace;
    (void)info;
    for (int64_t t = 0; t < a->qkv.shape[0]; t++) {
        for (int64_t h = 0; h < a->q_heads; h++) {
            load_fused_head(a, t, h, row);
            normalize_and_rotate(a, t, &a->q_norm, row);
            ref_store(&a->q, ref_offset(&a->q, t, h), a->q.shape[2], row);
        }
        const int64_t slot = iop_present(&a->k_cache) ? iop_index_at(&a->slots, t) : -1;
        if (slot >= 0) cache_fused_token(a, t, slot, row);
    }
    return IOP_OK;
}

iop_status iop_ref_cache_gather_query(const iop_call *call, iop_op_info *info) {
    const iop_cache_gather_args *a = call->args;
    return iop_ref_describe(info, "cache_gather", a->cache.shape[3]);
}

iop_status iop_ref_cache_gather(const iop_call *call, iop_op_info *info) {
    const iop_cache_gather_args *a = call->args;
    double *row = call->workspace;
    (void)info;
    for (int64_t t = 0; t < a->out.shape[0]; t++) {
        const int64_t slot = iop_index_at(&a->slots, t);
        for (int64_t h = 0; h < a->cache.shape[2]; h++) {
            ref_clear(row, a->cache.shape[3]);
            if (slot >= 0) iop_ref_read_cache(&a->cache, &a->cache_scale, slot, h, row);
            ref_store(&a->out, ref_offset(&a->out, t, h), a->cache.shape[3], row);
        }
    }
    return IOP_OK;
}

typedef enum copy_pass { SAVE_SOURCES, FILL_DESTINATIONS } copy_pass;

/* Returns the next byte of `saved`. */
static char *copy_elements(copy_pass pass, const iop_tensor *tensor, int64_t offset, int64_t count, char *saved) {
    const size_t bytes = (size_t)(count * iop_element_bytes(tensor->dtype));
    if (pass == SAVE_SOURCES) memcpy(saved, iop_at(tensor, offset), bytes);
    if (pass == FILL_DESTINATIONS) memcpy(iop_at(tensor, offset), saved, bytes);
    return saved + bytes;
}

static void copy_slots(const iop_cache_copy_args *a, copy_pass pass, char *saved) {
    for (int64_t t = 0; t < a->src_slots.shape[0]; t++) {
        const int64_t source = iop_index_at(&a->src_slots, t), destination = iop_index_at(&a->dst_slots, t);
        if (source < 0 || destination < 0) continue;
        const int64_t slot = pass == SAVE_SOURCES ? source : destination;
        for (int64_t h = 0; h < a->cache.shape[2]; h++) {
            saved = copy_elements(pass, &a->cache, head_offset(&a->cache, slot, h), a->cache.shape[3], saved);
            if (iop_has_row_scales(&a->cache_scale))
                saved = copy_elements(pass, &a->cache_scale, iop_scale_offset(&a->cache_scale, slot, h), 1, saved);
        }
    }
}

iop_status iop_ref_cache_copy_query(const iop_call *call, iop_op_info *info) {
    const iop_cache_copy_args *a = call->args;
    return iop_ref_describe(info, "cache_copy", a->src_slots.shape[0] * a->cache.shape[2] * (a->cache.shape[3] + 1));
}

iop_status iop_ref_cache_copy(const iop_call *call, iop_op_info *info) {
    (void)info;
    copy_slots(call->args, SAVE_SOURCES, call->workspace);
    copy_slots(call->args, FILL_DESTINATIONS, call->workspace);
    return IOP_OK;
}
