#include "accelerator/stub/kernels.h"

enum { MAX_HEAD_SIZE = 512, MAX_KEY_SIZE = MAX_HEAD_SIZE + 64 };

typedef struct query {
    int64_t entry, row, position;
    int64_t first_key, keys;
} query;

static void read_head(const iop_tensor *cache, int64_t slot, int64_t head, int64_t size, float *values) {
    const int64_t width = cache->shape[3];
    for (int64_t done = 0, count; done < size; done += count) {
        const int64_t at = head * size + done;
        count = iop_min(size - done, width - at % width);
        stub_read_row(cache, iop_slot_offset(cache, slot) + at / width * cache->strides[2] + at % width, count,
                      values + done);
    }
}

/* The mask is a triangle of a fixed size, whose middle stands for the query's own position. */
static bool is_hidden(const stub_task *task, const iop_tensor *mask, const query *q, int64_t key) {
    if (!task->ints[1]) return false;
    if (!iop_present(mask)) return key > q->position;
    const int64_t middle = mask->shape[0] / 2, ahead = iop_max(-middle, iop_min(key - q->position, middle - 1));
    return iop_float_at(mask, middle * mask->strides[0] + middle + ahead) != 0;
}

/* -1 for a block that the cache lacks. */
static int64_t slot_of(const iop_tensor *t, const query *q, int64_t key) {
    if (!iop_present(&t[STUB_TABLE])) return q->first_key + key;
    const int64_t block_size = t[STUB_K].shape[1];
    const int64_t block = iop_index_at(&t[STUB_TABLE], q->entry * t[STUB_TABLE].strides[0] + key / block_size);
    return block < 0 || block >= t[STUB_K].shape[0] ? -1 : block * block_size + key % block_size;
}

static const char *attend_head(const stub_task *task, const iop_tensor *t, const query *q, int64_t head) {
    const int64_t heads = t[STUB_Q].shape[1], row = q->row * heads + head, key_head = head / (heads / task->ints[0]);
    const int64_t size = t[STUB_Q].shape[2], value_size = t[STUB_OUT].shape[2];
    const int64_t rope_size = iop_present(&t[STUB_Q_ROPE]) ? t[STUB_Q_ROPE].shape[2] : 0;
    float wanted[MAX_KEY_SIZE], found[MAX_KEY_SIZE] = {0}, sums[MAX_HEAD_SIZE] = {0}, largest = -INFINITY, total = 0;
    stub_read_row(&t[STUB_Q], row * size, size, wanted);
    if (rope_size) stub_read_row(&t[STUB_Q_ROPE], row * rope_size, rope_size, wanted + size);
    for (int64_t key = 0; key < q->keys; key++) {
        if (is_hidden(task, &t[STUB_MASK], q, key)) continue;
        const int64_t slot = slot_of(t, q, key);
        if (slot < 0) return "a block is out of range";
        read_head(&t[STUB_K], slot, key_head, size, found);
        if (rope_size) read_head(&t[STUB_K_ROPE], slot, key_head, rope_size, found + size);
        const float logit = (float)task->floats[0] * stub_dot(wanted, found, size + rope_size);
        const float top = fmaxf(largest, logit), kept = expf(largest - top), weight = expf(logit - top);
        read_head(&t[STUB_V], slot, key_head, value_size, found);
        for (int64_t i = 0; i < value_size; i++)
            sums[i] = sums[i] * kept + weight * found[i];
        total = total * kept + weight;
        largest = top;
    }
    for (int64_t i = 0; i < value_size; i++) /* no vendor defines a query without keys, so it gets NaN */
        iop_set_float(&t[STUB_OUT], row * value_size + i, sums[i] / total);
    if (iop_present(&t[STUB_LSE])) iop_set_float(&t[STUB_LSE], row, total == 0 ? INFINITY : largest + logf(total));
    return NULL;
}

const char *stub_attend(const stub_task *task, const iop_tensor *t) {
    const int64_t entries = task->value_count / 2, *row_ends = task->values, *lengths = task->values + entries;
    for (query q = {0}; q.entry < entries; q.first_key += q.keys, q.entry++) {
        for (q.keys = lengths[q.entry]; q.row < row_ends[q.entry]; q.row++) {
            q.position = q.keys - (row_ends[q.entry] - q.row);
            for (int64_t head = 0; head < t[STUB_Q].shape[1]; head++) {
                const char *failure = attend_head(task, t, &q, head);
                if (failure) return failure;
            }
        }
    }
    return NULL;
}
