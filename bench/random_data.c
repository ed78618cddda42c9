#include "workloads.h"

/* Large tensors repeat a block of this many elements: a prime, so that their rows all differ. */
#define BLOCK_ELEMENTS 262139

/* Knuth's 64-bit linear congruential generator, of which the high half is used. */
static uint32_t next_random(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 32);
}

static uint32_t random_float(int exponent_bits, int mantissa_bits) {
    const uint32_t bits = next_random(), bias = (1U << (exponent_bits - 1)) - 1;
    const uint32_t sign = bits >> 31, exponent = bias - (bits >> 29 & 3);
    return (sign << exponent_bits | exponent) << mantissa_bits | (bits >> 4 & ((1U << mantissa_bits) - 1));
}

static void fill_block(void *block, int32_t dtype, size_t count) {
    for (size_t i = 0; i < count; i++) {
        switch (dtype) {
        case IOP_F32: ((uint32_t *)block)[i] = random_float(8, 23); break;
        case IOP_F16: ((uint16_t *)block)[i] = (uint16_t)random_float(5, 10); break;
        case IOP_BF16: ((uint16_t *)block)[i] = (uint16_t)random_float(8, 7); break;
        case IOP_FP8_E4M3: ((uint8_t *)block)[i] = (uint8_t)random_float(4, 3); break;
        default: ((uint8_t *)block)[i] = (uint8_t)(next_random() >> 24); break;
        }
    }
}

iop_tensor random_tensor(arena *memory, iop_tensor like) {
    const iop_tensor tensor = arena_tensor(memory, like);
    const size_t size = iop_dtype_size(like.dtype), bytes = tensor_bytes(&tensor);
    const size_t block_bytes = bytes < BLOCK_ELEMENTS * size ? bytes : BLOCK_ELEMENTS * size;
    arena scratch = {.ctx = memory->ctx, .why = memory->why};
    void *block = arena_host(&scratch, block_bytes, 1);
    if (block) fill_block(block, like.dtype, block_bytes / size);
    for (size_t at = 0; at < bytes; at += block_bytes) {
        const size_t count = bytes - at < block_bytes ? bytes - at : block_bytes;
        arena_copy(memory, (char *)tensor.data + at, block, count, IOP_COPY_TO_DEVICE);
    }
    arena_release(&scratch);
    return tensor;
}

int32_t *random_order(arena *memory, int64_t count) {
    int32_t *order = arena_host(memory, (size_t)count, sizeof *order);
    for (int32_t i = 0; order && i < count; i++) {
        const uint32_t other = next_random() % (uint32_t)(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}
