#include "workloads.h"

/* Large tensors repeat a block of this many elements: a prime, so that their rows all differ. */
#define BLOCK_ELEMENTS 262139

/* Knuth's 64-bit linear congruential generator, of which the high half is used. */
uint32_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

static uint64_t data_state = 1;

static uint32_t random_float(int exponent_bits, int mantissa_bits) {
    const uint32_t bits = next_random(&data_state), bias = (1U << (exponent_bits - 1)) - 1;
    const uint32_t sign = bits >> 31, exponent = bias - (bits >> 29 & 3);
    return (sign << exponent_bits | exponent) << mantissa_bits | (bits >> 4 & ((1U << mantissa_bits) - 1));
}

/* An element's bits are `first` plus a number below `count`; without a count, they suit its type. */
typedef struct bit_range {
    uint32_t first, count;
} bit_range;

static uint32_t random_element(int32_t dtype, bit_range range) {
    if (range.count) return range.first + next_random(&data_state) % range.count;
    switch (dtype) {
    case IOP_F32: return random_float(8, 23);
    case IOP_F16: return random_float(5, 10);
    case IOP_BF16: return random_float(8, 7);
    case IOP_FP8_E4M3: return random_float(4, 3);
    default: return next_random(&data_state) >> 24;
    }
}

static void fill_block(void *block, int32_t dtype, size_t count, bit_range range) {
    const size_t size = iop_dtype_size(dtype);
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = random_element(dtype, range);
        switch (size) {
        case 4: ((uint32_t *)block)[i] = bits; break;
        case 2: ((uint16_t *)block)[i] = (uint16_t)bits; break;
        default: ((uint8_t *)block)[i] = (uint8_t)bits; break;
        }
    }
}

iop_tensor random_bit_patterns(arena *memory, iop_tensor like, uint32_t first, uint32_t patterns) {
    const iop_tensor tensor = arena_tensor(memory, like);
    const size_t size = iop_dtype_size(like.dtype), bytes = tensor_bytes(&tensor);
    const size_t block_bytes = bytes < BLOCK_ELEMENTS * size ? bytes : BLOCK_ELEMENTS * size;
    arena scratch = {.ctx = memory->ctx, .why = memory->why};
    void *block = arena_host(&scratch, block_bytes, 1);
    if (block) fill_block(block, like.dtype, block_bytes / size, (bit_range){first, patterns});
    for (size_t at = 0; at < bytes; at += block_bytes) {
        const size_t count = bytes - at < block_bytes ? bytes - at : block_bytes;
        arena_copy(memory, (char *)tensor.data + at, block, count, IOP_COPY_TO_DEVICE);
    }
    arena_release(&scratch);
    return tensor;
}

iop_tensor random_tensor(arena *memory, iop_tensor like) {
    return random_bit_patterns(memory, like, 0, 0);
}

int32_t *random_order(arena *memory, int64_t count) {
    int32_t *order = arena_host(memory, (size_t)count, sizeof *order);
    for (int32_t i = 0; order && i < count; i++) {
        const uint32_t other = next_random(&data_state) % (uint32_t)(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}
