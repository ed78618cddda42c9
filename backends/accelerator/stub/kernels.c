#include "accelerator/stub/kernels.h"

#include <stdlib.h>

bool stub_is_exactly(const iop_tensor *tensor, int32_t dtype, acc_shape shape) {
    return acc_is_dense(*tensor) && tensor->dtype == dtype && tensor->rank == shape.rank &&
           memcmp(tensor->shape, shape.sizes, (size_t)shape.rank * sizeof(int64_t)) == 0;
}

static bool is_index(int32_t dtype) {
    return dtype == IOP_I32 || dtype == IOP_I64;
}

stub_value stub_get(const iop_tensor *tensor, int64_t offset) {
    return is_index(tensor->dtype) ? (stub_value)iop_index_at(tensor, offset) : iop_float_at(tensor, offset);
}

static int64_t saturated(stub_value value) {
    return value >= (stub_value)INT64_MAX ? INT64_MAX : value > (stub_value)INT64_MIN ? (int64_t)value : INT64_MIN;
}

void stub_set(const iop_tensor *tensor, int64_t offset, stub_value value) {
    switch (tensor->dtype) {
    case IOP_I64: ((int64_t *)tensor->data)[offset] = saturated(value); break;
    case IOP_I32: ((int32_t *)tensor->data)[offset] = (int32_t)saturated(value); break;
    case IOP_U8:
    case ACC_BOOL: ((uint8_t *)tensor->data)[offset] = (uint8_t)saturated(value); break;
    default: iop_set_float(tensor, offset, (float)value); break;
    }
}

const char *stub_map(const stub_task *task, const iop_tensor *t, stub_rule *rule) {
    enum { MAX_OPERANDS = 4 };
    const int64_t count = iop_min(task->tensor_count, MAX_OPERANDS), last = t->rank - 1;
    iop_tensor operands[MAX_OPERANDS];
    for (int64_t i = 0; i < count; i++)
        operands[i] = acc_broadcast(t[i], t[0]);
    for (int64_t row = 0, rows = iop_row_count(t); row < rows; row++) {
        int64_t starts[MAX_OPERANDS] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[i] = iop_row_offset(&operands[i], row);
        for (int64_t column = 0; column < t->shape[last]; column++) {
            stub_value values[MAX_OPERANDS] = {0};
            for (int64_t i = 0; i < count; i++)
                values[i] = stub_get(&operands[i], starts[i] + column * operands[i].strides[last]);
            stub_set(t, starts[0] + column * t->strides[last], rule(task, values));
        }
    }
    return NULL;
}

void stub_read_row(const iop_tensor *tensor, int64_t offset, int64_t count, float *row) {
    const uint16_t *codes = iop_at(tensor, offset);
    for (int64_t i = 0; tensor->dtype == IOP_BF16 && i < count; i++)
        row[i] = iop_bf16_to_f32(codes[i]);
    for (int64_t i = 0; tensor->dtype != IOP_BF16 && i < count; i++)
        row[i] = iop_float_at(tensor, offset + i);
}

/* Separate sums, so that a compiler may use vectors. */
float stub_dot(const float *a, const float *b, int64_t count) {
    enum { LANES = 16 };
    float sums[LANES] = {0}, total = 0;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[i + lane] * b[i + lane];
    }
    for (; i < count; i++)
        total += a[i] * b[i];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

static stub_value second(const stub_task *task, const stub_value *values) {
    (void)task;
    return values[1];
}

const char *stub_copy(const stub_task *task, const iop_tensor *t) {
    if (t[0].dtype != t[1].dtype) return stub_map(task, t, second);
    const iop_tensor from = acc_broadcast(t[1], t[0]);
    const int64_t last = t->rank - 1, size = iop_element_bytes(t->dtype);
    const int64_t run = t->strides[last] == 1 && from.strides[last] == 1 ? t->shape[last] : 1;
    for (int64_t row = 0, rows = iop_row_count(t); row < rows; row++) {
        char *to = iop_at(t, iop_row_offset(t, row));
        const char *source = iop_at(&from, iop_row_offset(&from, row));
        for (int64_t i = 0; i < t->shape[last]; i += run)
            memmove(to + i * t->strides[last] * size, source + i * from.strides[last] * size, (size_t)(run * size));
    }
    return NULL;
}

static stub_value fill_unless_kept(const stub_task *task, const stub_value *values) {
    return task->tensor_count == 1 || values[1] != 0 ? task->floats[0] : values[0];
}

const char *stub_fill(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, fill_unless_kept);
}

static stub_value clamped(const stub_task *task, const stub_value *values) {
    return fminl(fmaxl(values[1], (stub_value)task->ints[0]), (stub_value)task->ints[1]);
}

const char *stub_clamp(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, clamped);
}

static stub_value different(const stub_task *task, const stub_value *values) {
    (void)task;
    return values[1] != values[2];
}

const char *stub_differ(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, different);
}

static stub_value sum(const stub_task *task, const stub_value *values) {
    return values[1] + task->floats[0] * values[2];
}

const char *stub_add(const stub_task *task, const iop_tensor *t) {
    return stub_map(task, t, sum);
}

const char *stub_count_up(const stub_task *task, const iop_tensor *t) {
    for (int64_t i = 0; i < t->shape[0]; i++)
        stub_set(t, i, (stub_value)(task->ints[0] + i * task->ints[1]));
    return NULL;
}

const char *stub_any(const stub_task *task, const iop_tensor *t) {
    (void)task;
    bool any = false;
    for (int64_t i = 0; i < t[1].shape[0]; i++)
        any = any || stub_get(&t[1], i) != 0;
    stub_set(t, 0, any);
    return NULL;
}

const char *stub_select_rows(const stub_task *task, const iop_tensor *t) {
    (void)task;
    for (int64_t i = 0; i < t[2].shape[0]; i++) {
        const int64_t row = iop_index_at(&t[2], i);
        if (row < 0 || row >= t[1].shape[0]) return "an index is out of range";
        const iop_tensor to = acc_slice(t[0], 0, i, 1);
        memcpy(to.data, acc_slice(t[1], 0, row, 1).data, acc_bytes(to));
    }
    return NULL;
}

const char *stub_multiply(const stub_task *task, const iop_tensor *t) {
    (void)task;
    const iop_tensor *out = &t[0], *x = &t[1], *weight = &t[2];
    const int64_t rows = x->shape[1], depth = x->shape[2];
    float *inputs = malloc((size_t)((rows + 1) * depth) * sizeof *inputs);
    if (!inputs) return stub_no_memory;
    float *weights = inputs + rows * depth;
    for (int64_t head = 0; head < out->shape[0]; head++) {
        for (int64_t m = 0; m < rows; m++)
            stub_read_row(x, head * x->strides[0] + m * x->strides[1], depth, inputs + m * depth);
        for (int64_t n = 0; n < out->shape[2]; n++) {
            stub_read_row(weight, head * weight->strides[0] + n * weight->strides[1], depth, weights);
            for (int64_t m = 0; m < rows; m++) {
                iop_set_float(out, head * out->strides[0] + m * out->strides[1] + n,
                              stub_dot(inputs + m * depth, weights, depth));
            }
        }
    }
    free(inputs);
    return NULL;
}

const char *stub_rotate(const stub_task *task, const iop_tensor *t) {
    const int64_t size = t->shape[2];
    const bool halves = task->ints[0] == IOP_ROPE_HALF;
    for (int64_t row = 0; row < iop_row_count(t); row++) {
        for (int64_t i = 0, angles = row / t->shape[1] * size; i < size; i++) {
            const int64_t partner = halves ? (i + size / 2) % size : i ^ 1;
            const float turned = (partner > i ? -1.0f : 1.0f) * iop_float_at(&t[1], row * size + partner);
            iop_set_float(t, row * size + i,
                          iop_float_at(&t[1], row * size + i) * iop_float_at(&t[2], angles + i) +
                              turned * iop_float_at(&t[3], angles + i));
        }
    }
    return NULL;
}

static void write_slot(const iop_tensor *cache, int64_t slot, const iop_tensor *rows, int64_t token) {
    const int64_t pieces = cache->shape[2], width = cache->shape[3];
    for (int64_t piece = 0; piece < pieces; piece++) {
        memcpy(iop_at(cache, iop_slot_offset(cache, slot) + piece * cache->strides[2]),
               iop_at(rows, (token * pieces + piece) * width), (size_t)(width * iop_element_bytes(cache->dtype)));
    }
}

const char *stub_write_cache(const stub_task *task, const iop_tensor *t) {
    for (int64_t token = 0; token < t[2].shape[0]; token++) {
        const int64_t slot = iop_index_at(&t[2], token);
        if (slot < 0 && task->ints[0]) continue;
        if (slot < 0 || slot >= t[3].shape[0] * t[3].shape[1]) return "a slot is out of range";
        write_slot(&t[3], slot, &t[0], token);
        write_slot(&t[4], slot, &t[1], token);
    }
    return NULL;
}
