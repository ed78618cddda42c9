#include "generators.h"

void set_random_rotation(test_call *call, int64_t tokens, int64_t rotary_size) {
    rng *r = &call->rng;
    const int64_t rows = random_size(r, 200), pairs = rotary_size / 2;
    int64_t *section = call_field(call, "mrope_section");
    const bool mrope = section && one_in(r, 3);
    if (mrope) {
        section[1] = random_int(r, 0, pairs / 2);
        section[2] = random_int(r, 0, pairs / 2);
        section[0] = pairs - section[1] - section[2];
        *(int32_t *)call_field(call, "mrope_interleaved") = one_in(r, 2);
    }
    const shape s = mrope && !one_in(r, 5) ? SHAPE(3, tokens) : SHAPE(tokens);
    const int64_t lowest = one_in(r, 3) ? -1 - rows / 10 : 0;
    *(iop_tensor *)call_field(call, "positions") = integer_tensor(call, random_index_type(r), s, lowest, rows - 1);
    const int32_t table_type = one_in(r, 2) ? IOP_F32 : random_float_type(r);
    *(iop_tensor *)call_field(call, "cos_sin_table") =
        uniform_tensor(call, table_type, SHAPE(rows, rotary_size), -1, 1);
    *(int32_t *)call_field(call, "style") = one_in(r, 2) ? IOP_ROPE_HALF : IOP_ROPE_INTERLEAVED;
}

static int64_t random_rotary_size(rng *r, int64_t head_size) {
    return 2 * (one_in(r, 2) ? head_size / 2 : random_int(r, 1, head_size / 2));
}

void generate_rope(test_call *call, unsigned traits) {
    iop_rope_args *a = &call->args.rope;
    rng *r = &call->rng;
    const int64_t size = iop_max(2, random_head_size(r)), q_heads = random_int(r, 1, 9), k_heads = random_int(r, 0, 3);
    const int64_t tokens = random_row_count(r, traits, size * (q_heads + k_heads));
    if (k_heads && one_in(r, 2)) {
        const iop_tensor qkv = bell_tensor(call, call->dtype, SHAPE(tokens, q_heads + 2 * k_heads, size), 1);
        a->q = iop_tensor_slice(qkv, 1, 0, q_heads);
        a->k = iop_tensor_slice(qkv, 1, q_heads, k_heads);
    } else {
        a->q = bell_tensor(call, call->dtype, SHAPE(tokens, q_heads, size), 1);
        if (k_heads) a->k = bell_tensor(call, call->dtype, SHAPE(tokens, k_heads, size), 1);
    }
    set_random_rotation(call, tokens, random_rotary_size(r, size));
}

/* Sets `slots`, both caches and their scales. */
static void set_blank_caches(test_call *call, int64_t tokens, int64_t heads, int64_t key_size, int64_t value_size) {
    rng *r = &call->rng;
    iop_tensor *k_cache = call_field(call, "k_cache"), *v_cache = call_field(call, "v_cache");
    const int64_t block_size = RANDOM_CHOICE(r, 1, 3, 16, 32), blocks = tokens / block_size + random_int(r, 1, 3);
    const int32_t dtype = random_cache_type(r);
    if (key_size == value_size && one_in(r, 4)) {
        const iop_tensor pool = blank_tensor(call, dtype, SHAPE(blocks, 2, block_size, heads, key_size));
        *k_cache = iop_tensor_select(pool, 1, 0);
        *v_cache = iop_tensor_select(pool, 1, 1);
    } else {
        *k_cache = blank_tensor(call, dtype, SHAPE(blocks, block_size, heads, key_size));
        const int32_t value_type = one_in(r, 4) ? random_cache_type(r) : dtype;
        *v_cache = blank_tensor(call, value_type, SHAPE(blocks, block_size, heads, value_size));
    }
    *(iop_tensor *)call_field(call, "k_scale") = random_cache_scale(call, k_cache);
    *(iop_tensor *)call_field(call, "v_scale") = random_cache_scale(call, v_cache);
    *(iop_tensor *)call_field(call, "slots") = distinct_slots(call, tokens, blocks * block_size);
}

void generate_kv_write(test_call *call, unsigned traits) {
    iop_kv_write_args *a = &call->args.kv_write;
    rng *r = &call->rng;
    const int64_t heads = random_int(r, 1, 5), key_size = random_head_size(r);
    const int64_t value_size = one_in(r, 4) ? random_head_size(r) : key_size;
    const int64_t tokens = random_row_count(r, traits, heads * (key_size + value_size));
    a->k = bell_tensor(call, call->dtype, SHAPE(tokens, heads, key_size), 1);
    a->v = bell_tensor(call, call->dtype, SHAPE(tokens, heads, value_size), one_in(r, 8) ? 0 : 1);
    set_blank_caches(call, tokens, heads, key_size, value_size);
}

void generate_norm_rope_cache(test_call *call, unsigned traits) {
    iop_norm_rope_cache_args *a = &call->args.norm_rope_cache;
    rng *r = &call->rng;
    const int64_t size = random_head_size(r), kv_heads = one_in(r, 6) ? 0 : random_int(r, 1, 3);
    a->q_heads = random_int(r, 1, 7);
    a->tied_kv = kv_heads && one_in(r, 4);
    a->normalize_v = kv_heads && one_in(r, 3);
    const int64_t width = (a->q_heads + (a->tied_kv ? 1 : 2) * kv_heads) * size;
    const int64_t tokens = random_row_count(r, traits, width);
    a->qkv = bell_tensor(call, call->dtype, SHAPE(tokens, width), 1);
    a->q = blank_tensor(call, call->dtype, SHAPE(tokens, a->q_heads, size));
    if (!one_in(r, 3)) a->q_norm = uniform_tensor(call, random_float_type(r), SHAPE(size), 0.5, 1.5);
    if (kv_heads && !one_in(r, 3)) a->k_norm = uniform_tensor(call, random_float_type(r), SHAPE(size), 0.5, 1.5);
    if (iop_present(&a->q_norm) || iop_present(&a->k_norm) || a->normalize_v) a->eps = one_in(r, 2) ? 1e-6 : 0.1;
    if (size > 1 && !one_in(r, 8)) set_random_rotation(call, tokens, random_rotary_size(r, size));
    if (kv_heads) set_blank_caches(call, tokens, kv_heads, size, size);
}

iop_tensor blank_latent_cache(test_call *call, int32_t dtype, int64_t blocks, int64_t block_size, int64_t width,
                              int32_t layout) {
    const int64_t piece = 32 / iop_element_bytes(dtype);
    if (layout == IOP_CACHE_NZ) return blank_tensor(call, dtype, SHAPE(blocks, width / piece, block_size, piece));
    return blank_tensor(call, dtype, SHAPE(blocks, block_size, width));
}

iop_tensor cache_by_heads(iop_tensor cache, int32_t layout) {
    if (layout == IOP_CACHE_NZ) return iop_tensor_transpose(cache, 1, 2);
    return cache.rank == 3 ? iop_tensor_split(cache, 2, 1) : cache;
}

/* Sets `cache`, `cache_scale` and `cache_layout`, and fills every slot. Returns the shape of the rows to move. */
static shape set_filled_cache(test_call *call, unsigned traits, int64_t *capacity) {
    rng *r = &call->rng;
    iop_tensor *cache = call_field(call, "cache"), *scale = call_field(call, "cache_scale");
    int32_t *layout = call_field(call, "cache_layout");
    const int64_t heads = one_in(r, 3) ? 0 : random_int(r, 1, 4), block_size = RANDOM_CHOICE(r, 1, 5, 16);
    *layout = !heads && one_in(r, 2) ? IOP_CACHE_NZ : IOP_CACHE_ROWS;
    const int64_t size = *layout == IOP_CACHE_NZ ? 32 * random_int(r, 1, 5) : random_head_size(r);
    const int64_t tokens = random_row_count(r, traits, iop_max(heads, 1) * size), blocks = tokens / block_size + 2;
    const int32_t dtype = random_cache_type(r);
    if (heads) {
        *cache = blank_tensor(call, dtype, SHAPE(blocks, block_size, heads, size));
        *scale = random_cache_scale(call, cache);
    } else {
        *cache = blank_latent_cache(call, dtype, blocks, block_size, size, *layout);
        if (is_8_bit(dtype)) *scale = uniform_tensor(call, random_float_type(r), SHAPE(1), 0.01, 0.02);
    }
    const iop_tensor rows = cache_by_heads(*cache, *layout);
    *capacity = blocks * block_size;
    for (int64_t slot = 0; slot < *capacity; slot++)
        for (int64_t head = 0; head < rows.shape[2]; head++)
            fill_cache_row(r, &rows, scale, slot, head);
    return heads ? SHAPE(tokens, heads, size) : SHAPE(tokens, size);
}

void generate_cache_gather(test_call *call, unsigned traits) {
    iop_cache_gather_args *a = &call->args.cache_gather;
    int64_t capacity;
    const shape out = set_filled_cache(call, traits, &capacity);
    a->slots = integer_tensor(call, random_index_type(&call->rng), SHAPE(out.sizes[0]), -2, capacity - 1);
    a->out = blank_tensor(call, random_out_dtype(call, &a->out_dtype), out);
    call->tolerance = dtype_tolerance(a->out.dtype);
}

void generate_cache_copy(test_call *call, unsigned traits) {
    iop_cache_copy_args *a = &call->args.cache_copy;
    int64_t capacity;
    const int64_t tokens = set_filled_cache(call, traits, &capacity).sizes[0];
    a->src_slots = integer_tensor(call, random_index_type(&call->rng), SHAPE(tokens), -1, capacity - 1);
    a->dst_slots = distinct_slots(call, tokens, capacity);
    if (one_in(&call->rng, 2)) return;
    /* Without overlap, the slots are copied directly. */
    for (int64_t i = 0; i < tokens; i++) {
        for (int64_t j = 0; j < tokens; j++) {
            if (iop_index_at(&a->src_slots, i) == iop_index_at(&a->dst_slots, j))
                memset(iop_at(&a->src_slots, i), 0xff, (size_t)iop_element_bytes(a->src_slots.dtype));
        }
    }
}
