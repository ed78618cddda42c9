/* The operations of elementwise.h from memory to memory, in one pass. */
#ifndef IOP_KERNELS_TEMPLATES_COMBINE_H
#define IOP_KERNELS_TEMPLATES_COMBINE_H

#include "templates/elementwise.h"

#define COMBINE_PREFETCH_BYTES 2048
#define STEP_VECTORS (IOP_COMBINE_STEP / LANES)

/* As `apply` on each vector. Where the instruction set can, SiLU's exponentials go side by side. */
INLINE void apply_to_step(int32_t what, vector *y, const vector *x, float first, float second) {
#ifdef IN_STEP
    if (what == IOP_ACTIVATION_SILU) {
        vector powers[STEP_VECTORS];
        UNROLL for (int i = 0; i < STEP_VECTORS; i++) powers[i] = at_most(128, y[i] * -(float)M_LOG2E);
        powers_of_two(STEP_VECTORS, powers);
        UNROLL for (int i = 0; i < STEP_VECTORS; i++) y[i] = y[i] / (1 + powers[i]) * x[i];
        return;
    }
#endif
    UNROLL for (int i = 0; i < STEP_VECTORS; i++) y[i] = apply(what, y[i], x[i], first, second);
}

INLINE void load_step(int32_t dtype, const char *from, vector *to) {
    prefetch_lines(from, COMBINE_PREFETCH_BYTES, IOP_COMBINE_STEP * iop_element_bytes(dtype));
    UNROLL for (int i = 0; i < STEP_VECTORS; i += 2) {
        const twin values = load_operand(dtype, element(dtype, from, i * LANES), 2 * LANES);
        to[i] = values.low;
        to[i + 1] = values.high;
    }
}

INLINE void combine_as(int32_t what, int32_t dtype, iop_combination c) {
    const bool bypass = c.bypass_cache && (uintptr_t)c.out % 16 == 0;
    for (int64_t at = 0; at < c.n; at += IOP_COMBINE_STEP) {
        vector y[STEP_VECTORS], x[STEP_VECTORS];
        load_step(dtype, element(dtype, c.y, at), y);
        load_step(dtype, element(dtype, c.x, at), x);
        apply_to_step(what, y, x, c.first, c.second);
        UNROLL for (int i = 0; i < STEP_VECTORS; i += 2)
            store_operand(dtype, bypass, element(dtype, c.out, at + i * LANES), (twin){y[i], y[i + 1]}, 2 * LANES);
    }
}

INLINE void combine(int32_t dtype, const iop_combination *c) {
    switch (c->operation) {
    case IOP_BLEND: combine_as(BLEND, dtype, *c); break;
    case IOP_ACTIVATION_SILU: combine_as(IOP_ACTIVATION_SILU, dtype, *c); break;
    case IOP_ACTIVATION_GELU: combine_as(IOP_ACTIVATION_GELU, dtype, *c); break;
    case IOP_ACTIVATION_GELU_TANH: combine_as(IOP_ACTIVATION_GELU_TANH, dtype, *c); break;
    default: combine_as(IOP_ACTIVATION_SWIGLU_CLAMPED, dtype, *c); break;
    }
}

#endif
