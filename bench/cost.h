/* The work that no implementation of a call can avoid. */
#ifndef BENCH_COST_H
#define BENCH_COST_H

#include "call.h"

typedef struct cost {
    double read;               /* bytes that are only read */
    double written;            /* bytes that are only written */
    double updated;            /* bytes that are read and written in place */
    double operations;         /* of the matrix products; a multiply-add is two */
    double integer_operations; /* of those that may use 8-bit activations, which `operations` leaves out */
    bool bf16_products;        /* `operations` may run on bf16 operands */
} cost;

static inline double touched_bytes(const cost *work) {
    return work->read + work->written + work->updated;
}

/* Read plus written. */
static inline double moved_bytes(const cost *work) {
    return touched_bytes(work) + work->updated;
}

/* The call must be valid. Lengths and expert ids are read back from the device. */
cost call_cost(arena *memory, const call *c);

#endif
