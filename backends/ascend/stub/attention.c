/* The first steps of attention, its merge and the cache write, with the limits of Atlas A2 and A3. */
#include "ascend/stub/stub.h"

static const iop_tensor absent;

static bool is_cache_of(const aclTensor *cache, const aclTensor *rows, const aclTensor *first, bool tiled) {
    if (!is_dense(rows) || rows->view.rank != 3 || !first || first->view.rank != 4) return false;
    const int64_t blocks = first->view.shape[0], block_size = first->view.shape[tiled ? 2 : 1];
    const int64_t heads = rows->view.shape[1], size = rows->view.shape[2];
    if (!tiled) return is_exactly(cache, rows->view.dtype, ACC_SHAPE(blocks, block_size, heads, size));
    return size % ACL_NZ_TILE == 0 && block_size < UINT16_MAX &&
           is_exactly(cache, rows->view.dtype, ACC_SHAPE(blocks, heads * size / ACL_NZ_TILE, block_size, ACL_NZ_TILE));
}

int aclnnScatterPaKvCacheGetWorkspaceSize(CANN_SCATTER_PARAMETERS, CANN_PLAN) {
    ENTER();
    REQUIRE(!compress_lengths && !compress_offsets && !lengths && !scatter_mode && !strides && !offsets);
    const bool tiled = cache_mode && strcmp(cache_mode, "PA_NZ") == 0;
    REQUIRE(tiled || !cache_mode || strcmp(cache_mode, "Norm") == 0);
    REQUIRE(is_16_bit(key) && value && value->view.dtype == key->view.dtype);
    REQUIRE(is_cache_of(key_cache, key, key_cache, tiled) && is_cache_of(value_cache, value, key_cache, tiled));
    REQUIRE(value->view.shape[0] == key->view.shape[0] && value->view.shape[1] == key->view.shape[1]);
    REQUIRE(is_index(slots) && is_exactly(slots, slots->view.dtype, ACC_SHAPE(key->view.shape[0])));
    return PLAN(stub_write_cache, SCALARS(.ints = {true}), key->view, value->view, slots->view,
                acc_swap(key_cache->view, 1, tiled ? 2 : 1), acc_swap(value_cache->view, 1, tiled ? 2 : 1));
}

typedef struct attention {
    const aclTensor *query, *key, *value, *query_rope, *key_rope, *mask, *block_table, *out, *lse;
    const aclIntArray *query_lengths, *key_lengths;
    int64_t heads, key_heads, block_size, sparse_mode;
    double scale;
    bool packed; /* TND, and otherwise BSND with one query */
    int64_t rows, size, value_size;
} attention;

static acc_shape rows_of(const attention *a, int64_t size) {
    return a->packed ? ACC_SHAPE(a->rows, a->heads, size) : ACC_SHAPE(a->rows, 1, a->heads, size);
}

static bool holds_keys(const attention *a, const aclTensor *keys, int64_t size) {
    const int64_t count = a->key->view.shape[0];
    const int32_t dtype = a->query->view.dtype;
    if (!a->block_table) return is_exactly(keys, dtype, ACC_SHAPE(count, a->key_heads, size));
    if (a->key->view.rank == 3) return is_exactly(keys, dtype, ACC_SHAPE(count, a->block_size, a->key_heads * size));
    return is_exactly(keys, dtype, ACC_SHAPE(count, 1, size / ACL_NZ_TILE, a->block_size, ACL_NZ_TILE));
}

static int check_latent(const attention *a) {
    REQUIRE(!a->packed && a->block_table && a->size == MLA_LATENT && a->key_heads == 1 && mla_takes_heads(a->heads));
    REQUIRE(is_exactly(a->query_rope, a->query->view.dtype, rows_of(a, MLA_ROTARY)));
    REQUIRE(holds_keys(a, a->key_rope, MLA_ROTARY));
    REQUIRE(a->block_size == 128 || (a->block_size == 16 && a->key->view.rank == 3));
    return 0;
}

static int check_shapes(const attention *a) {
    const int32_t dtype = a->query->view.dtype;
    REQUIRE(a->key_heads >= 1 && a->heads % a->key_heads == 0 && a->heads <= 256);
    REQUIRE(a->size % 16 == 0 && a->size <= (a->packed ? 256 : 512));
    REQUIRE(a->value_size == a->size || (!a->block_table && a->size == 192 && a->value_size == 128));
    REQUIRE(is_exactly(a->query, dtype, rows_of(a, a->size)) && is_exactly(a->out, dtype, rows_of(a, a->value_size)));
    REQUIRE(holds_keys(a, a->key, a->size) && holds_keys(a, a->value, a->value_size));
    REQUIRE(!a->lse || is_exactly(a->lse, IOP_F32,
                                  a->packed ? ACC_SHAPE(a->rows, a->heads, 1) : ACC_SHAPE(a->rows, a->heads, 1, 1)));
    REQUIRE(a->sparse_mode == ACL_SPARSE_NONE ? !a->mask : a->sparse_mode == ACL_SPARSE_CAUSAL && a->packed);
    REQUIRE(a->sparse_mode == ACL_SPARSE_NONE ||
            is_exactly(a->mask, ACC_BOOL, ACC_SHAPE(ACL_CAUSAL_MASK_SIZE, ACL_CAUSAL_MASK_SIZE)));

    const int64_t entries = a->key_lengths->count;
    REQUIRE(a->packed ? a->query_lengths && a->query_lengths->count == entries && entries <= 4096
                      : a->block_table && entries == a->rows && entries <= 65536);
    if (a->block_table) {
        REQUIRE(is_exactly(a->block_table, IOP_I32, ACC_SHAPE(entries, a->block_table->view.shape[1])));
        REQUIRE(a->packed ? a->block_size == 128 : a->block_size % 16 == 0 && a->block_size <= 512);
        REQUIRE(a->key_heads * a->size <= 65535);
    }
    if (a->query_rope || a->key_rope) return check_latent(a);
    REQUIRE(a->key->view.rank == 3 && a->heads / a->key_heads <= 64);
    return 0;
}

static int64_t row_end(const attention *a, int64_t entry) {
    return entry < 0 ? 0 : a->packed ? a->query_lengths->values[entry] : entry + 1;
}

static int64_t keys_of(const attention *a, int64_t entry) {
    return a->key_lengths->values[entry] - (a->block_table || entry == 0 ? 0 : a->key_lengths->values[entry - 1]);
}

static int check_lengths(const attention *a) {
    const int64_t entries = a->key_lengths->count;
    int64_t used = 0;
    for (int64_t entry = 0; entry < entries; entry++) {
        const int64_t queries = row_end(a, entry) - row_end(a, entry - 1), keys = keys_of(a, entry);
        REQUIRE(queries >= 0 && keys >= 0 && (a->sparse_mode == ACL_SPARSE_NONE || queries <= keys));
        REQUIRE(!a->block_table || keys <= a->block_table->view.shape[1] * a->block_size);
        used += a->block_table ? iop_ceil_div(keys, a->block_size) : keys;
    }
    REQUIRE(row_end(a, entries - 1) == a->rows);
    REQUIRE(a->block_table ? used <= a->key->view.shape[0] : used == a->key->view.shape[0]);
    return 0;
}

static iop_tensor as_rows(const attention *a, const aclTensor *rows) {
    return rows ? acc_reshape(rows->view, ACC_SHAPE(a->rows, a->heads, iop_row_length(&rows->view))) : absent;
}

static iop_tensor as_cache(const attention *a, const aclTensor *keys) {
    if (!keys) return absent;
    const iop_tensor view = keys->view;
    if (view.rank == 5) return acc_swap(acc_item(acc_swap(view, 0, 1), 0), 1, 2);
    return acc_repeat(view, a->block_table ? 2 : 0, 1);
}

static int plan_attention(const char *function, attention *a, bool reads_lengths, CANN_PLAN) {
    a->rows = a->query->view.shape[0];
    a->size = iop_row_length(&a->query->view);
    a->value_size = iop_row_length(&a->out->view);
    int refusal = check_shapes(a);
    if (!refusal && reads_lengths) refusal = check_lengths(a);
    if (refusal) return refusal;
    const int64_t entries = a->key_lengths->count;
    stub_task *task = STUB_TASK(function, stub_attend,
                                SCALARS(.ints = {a->key_heads, a->sparse_mode == ACL_SPARSE_CAUSAL},
                                        .floats = {a->scale}, .value_count = 2 * entries),
                                as_rows(a, a->query), as_rows(a, a->query_rope), as_cache(a, a->key),
                                as_cache(a, a->key_rope), as_cache(a, a->value), view_of(a->block_table),
                                view_of(a->mask), as_rows(a, a->out), view_of(a->lse));
    for (int64_t entry = 0; task && entry < entries; entry++) {
        task->values[entry] = row_end(a, entry);
        task->values[entries + entry] = keys_of(a, entry);
    }
    return cann_plan(task, workspace_size, executor);
}

#define ATTENTION_FIRST_STEP(name, reads_lengths)                                                                      \
    int name(CANN_ATTENTION_PARAMETERS, CANN_PLAN) {                                                                   \
        ENTER();                                                                                                       \
        REQUIRE(!pse_shift && !dequant_scale1 && !quant_scale1 && !dequant_scale2 && !quant_scale2 && !quant_offset2); \
        REQUIRE(!antiquant_scale && !antiquant_offset && !key_antiquant_scale && !key_antiquant_offset);               \
        REQUIRE(!value_antiquant_scale && !value_antiquant_offset && !key_rope_antiquant_scale);                       \
        REQUIRE(!query_padding && !key_padding && !key_prefix && !value_prefix && !prefix_length);                     \
        REQUIRE(!inner_precise && !antiquant_mode && !key_antiquant_mode && !value_antiquant_mode);                    \
        REQUIRE(pre_tokens == INT32_MAX && next_tokens == INT32_MAX && with_lse == (lse != NULL));                     \
        REQUIRE(is_16_bit(query) && key && key->count == 1 && value && value->count == 1 && key_lengths && out);       \
        REQUIRE(strcmp(layout, "TND") == 0 || strcmp(layout, "BSND") == 0);                                            \
        attention a = {.query = query,                                                                                 \
                       .key = key->items[0],                                                                           \
                       .value = value->items[0],                                                                       \
                       .query_rope = query_rope,                                                                       \
                       .key_rope = key_rope,                                                                           \
                       .mask = mask,                                                                                   \
                       .block_table = block_table,                                                                     \
                       .out = out,                                                                                     \
                       .lse = lse,                                                                                     \
                       .query_lengths = query_lengths,                                                                 \
                       .key_lengths = key_lengths,                                                                     \
                       .heads = heads,                                                                                 \
                       .key_heads = key_heads,                                                                         \
                       .block_size = block_size,                                                                       \
                       .sparse_mode = sparse_mode,                                                                     \
                       .scale = scale,                                                                                 \
                       .packed = layout[0] == 'T'};                                                                    \
        return plan_attention(__func__, &a, reads_lengths, workspace_size, executor);                                  \
    }

ATTENTION_FIRST_STEP(aclnnFusedInferAttentionScoreV3GetWorkspaceSize, true)
ATTENTION_FIRST_STEP(aclnnFusedInferAttentionScoreV3GetMaxWorkspaceSize, false)

/* out, lse, then each part's lse and out. The formula is the documented one, which makes NaN of empty parts. */
static const char *merge(const stub_task *task, const iop_tensor *t) {
    const iop_tensor *parts = t + 2, *end = t + task->tensor_count;
    for (int64_t row = 0, size = t->shape[1]; row < t->shape[0]; row++) {
        float largest = -INFINITY, total = 0, sums[512] = {0};
        for (const iop_tensor *part = parts; part < end; part += 2)
            largest = fmaxf(largest, iop_float_at(part, row));
        for (const iop_tensor *part = parts; part < end; part += 2) {
            const float weight = expf(iop_float_at(part, row) - largest);
            total += weight;
            for (int64_t i = 0; i < size; i++)
                sums[i] += weight * iop_float_at(part + 1, row * size + i);
        }
        for (int64_t i = 0; i < size; i++)
            iop_set_float(t, row * size + i, sums[i] / total);
        if (iop_present(&t[1])) iop_set_float(&t[1], row, largest + logf(total));
    }
    return NULL;
}

int aclnnAttentionUpdateGetWorkspaceSize(const aclTensorList *lses, const aclTensorList *outs, int64_t with_lse,
                                         aclTensor *out, aclTensor *lse, CANN_PLAN) {
    ENTER();
    REQUIRE(lses && outs && lses->count == outs->count && outs->count >= 1 && outs->count <= 128);
    REQUIRE(is_float(out) && is_dense(out) && out->view.rank == 2);
    REQUIRE(out->view.shape[1] % 8 == 0 && out->view.shape[1] <= 512);
    const acc_shape rows = ACC_SHAPE(out->view.shape[0]);
    REQUIRE(with_lse == 0 ? !lse : with_lse == 1 && is_exactly(lse, IOP_F32, rows));
    for (int64_t i = 0; i < outs->count; i++)
        REQUIRE(is_exactly(lses->items[i], IOP_F32, rows) && IS_LIKE(outs->items[i], out));
    stub_task *task = stub_new_task(__func__, merge, 2 + 2 * outs->count, 0);
    for (int64_t i = 0; task && i <= outs->count; i++) {
        task->tensors[2 * i] = i == 0 ? out->view : lses->items[i - 1]->view;
        task->tensors[2 * i + 1] = i == 0 ? view_of(lse) : outs->items[i - 1]->view;
    }
    return cann_plan(task, workspace_size, executor);
}
