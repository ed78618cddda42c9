#include "tensors.h"

#include <stdlib.h>

shape shape_of(const iop_tensor *tensor) {
    shape s = {.rank = tensor->rank};
    memcpy(s.sizes, tensor->shape, sizeof s.sizes);
    return s;
}

/* Returns how many elements the tensor spans. */
static int64_t choose_strides(test_call *call, shape s, int64_t *strides) {
    const bool dense = call->dense || one_in(&call->rng, 2);
    int64_t order[IOP_MAX_RANK] = {0, 1, 2, 3, 4, 5};
    if (!dense && one_in(&call->rng, 2)) random_shuffle(&call->rng, order, s.rank - 1);
    int64_t step = 1, span = 1;
    for (int32_t i = s.rank - 1; i >= 0; i--) {
        const int64_t axis = order[i], size = s.sizes[axis];
        const bool unusual = !dense && i < s.rank - 1;
        if (unusual) step += random_int(&call->rng, 0, 3);
        strides[axis] = unusual && one_in(&call->rng, 8) ? -step : step;
        span = size == 0 || span == 0 ? 0 : span + (size - 1) * step;
        step *= iop_max(size, 1);
    }
    return span;
}

iop_tensor blank_tensor(test_call *call, int32_t dtype, shape s) {
    int64_t strides[IOP_MAX_RANK] = {0}, origin = 0;
    const int64_t span = choose_strides(call, s, strides);
    if (span == 0) return iop_tensor_nd(NULL, dtype, s.rank, s.sizes, strides);
    for (int32_t axis = 0; axis < s.rank; axis++)
        if (strides[axis] < 0) origin -= (s.sizes[axis] - 1) * strides[axis];

    EXPECT(call->buffer_count < MAX_CALL_BUFFERS, "a call has more than %d buffers", MAX_CALL_BUFFERS);
    guarded *buffer = &call->buffers[call->buffer_count++];
    *buffer = guarded_alloc((size_t)span * iop_dtype_size(dtype), one_in(&call->rng, 4) ? GUARD_BEFORE : GUARD_AFTER);
    return iop_tensor_nd(buffer->bytes + (size_t)origin * iop_dtype_size(dtype), dtype, s.rank, s.sizes, strides);
}

void fill_bell(rng *r, const iop_tensor *tensor, int64_t offset, int64_t count, double deviation) {
    for (int64_t i = 0; i < count; i++)
        iop_set_float(tensor, offset + i, (float)deviation * random_bell(r));
}

iop_tensor bell_tensor(test_call *call, int32_t dtype, shape s, double deviation) {
    const iop_tensor tensor = blank_tensor(call, dtype, s);
    for (int64_t row = 0; row < iop_row_count(&tensor); row++)
        fill_bell(&call->rng, &tensor, iop_row_offset(&tensor, row), iop_row_length(&tensor), deviation);
    return tensor;
}

iop_tensor uniform_tensor(test_call *call, int32_t dtype, shape s, double low, double high) {
    const iop_tensor tensor = blank_tensor(call, dtype, s);
    for (int64_t row = 0; row < iop_row_count(&tensor); row++)
        for (int64_t i = 0; i < iop_row_length(&tensor); i++)
            iop_set_float(&tensor, iop_row_offset(&tensor, row) + i, (float)random_uniform(&call->rng, low, high));
    return tensor;
}

void set_integer(const iop_tensor *tensor, int64_t offset, int64_t value) {
    switch (tensor->dtype) {
    case IOP_I64: ((int64_t *)tensor->data)[offset] = value; break;
    case IOP_I32: ((int32_t *)tensor->data)[offset] = (int32_t)value; break;
    case IOP_I8:
    case IOP_U8: ((uint8_t *)tensor->data)[offset] = (uint8_t)value; break;
    default: iop_set_float(tensor, offset, (float)value);
    }
}

iop_tensor integer_tensor(test_call *call, int32_t dtype, shape s, int64_t low, int64_t high) {
    const iop_tensor tensor = blank_tensor(call, dtype, s);
    for (int64_t row = 0; row < iop_row_count(&tensor); row++)
        for (int64_t i = 0; i < iop_row_length(&tensor); i++)
            set_integer(&tensor, iop_row_offset(&tensor, row) + i, random_int(&call->rng, low, high));
    return tensor;
}

iop_tensor index_list(test_call *call, const int64_t *values, int64_t count) {
    const iop_tensor list = blank_tensor(call, random_index_type(&call->rng), SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        set_integer(&list, i, values[i]);
    return list;
}

iop_tensor distinct_slots(test_call *call, int64_t count, int64_t capacity) {
    int64_t *slots = zeroed((size_t)capacity, sizeof *slots);
    for (int64_t i = 0; i < capacity; i++)
        slots[i] = i;
    if (!one_in(&call->rng, 4)) random_shuffle(&call->rng, slots, capacity);
    for (int64_t i = 0; i < count; i++)
        if (one_in(&call->rng, 10)) slots[i] = RANDOM_CHOICE(&call->rng, -1, -1, -2, INT32_MIN);
    const iop_tensor list = index_list(call, slots, count);
    free(slots);
    return list;
}

int32_t random_float_type(rng *r) {
    return (int32_t)RANDOM_CHOICE(r, IOP_F32, IOP_F16, IOP_BF16);
}

int32_t random_index_type(rng *r) {
    return one_in(r, 2) ? IOP_I32 : IOP_I64;
}

int32_t random_cache_type(rng *r) {
    return (int32_t)RANDOM_CHOICE(r, IOP_F32, IOP_F16, IOP_BF16, IOP_FP8_E4M3, IOP_I8);
}

bool is_8_bit(int32_t dtype) {
    return dtype == IOP_I8 || dtype == IOP_FP8_E4M3;
}

double code_deviation(int32_t dtype) {
    if (dtype == IOP_I8) return 48;
    return dtype == IOP_FP8_E4M3 ? 160 : 1;
}

iop_tensor random_cache_scale(test_call *call, const iop_tensor *cache) {
    const int32_t dtype = random_float_type(&call->rng);
    const double typical = 1 / code_deviation(cache->dtype);
    if (!is_8_bit(cache->dtype) || one_in(&call->rng, 8)) return (iop_tensor){0};
    if (one_in(&call->rng, 2))
        return blank_tensor(call, dtype, SHAPE(cache->shape[0], cache->shape[1], cache->shape[2]));
    const int64_t count = one_in(&call->rng, 2) ? 1 : cache->shape[2];
    return uniform_tensor(call, dtype, SHAPE(count), 0.6 * typical, 1.4 * typical);
}

void fill_cache_row(rng *r, const iop_tensor *cache, const iop_tensor *scale, int64_t slot, int64_t head) {
    const double deviation = iop_present(scale) ? code_deviation(cache->dtype) : 1;
    fill_bell(r, cache, iop_slot_offset(cache, slot) + head * cache->strides[2], cache->shape[3], deviation);
    if (iop_has_row_scales(scale))
        iop_set_float(scale, iop_slot_offset(scale, slot) + head, (float)(random_uniform(r, 0.6, 1.4) / deviation));
}
