/* Runs the real drivers as if on many threads, and times nothing. The tasks run one after another on counting kernels,
 * and each goes to the thread that would be free first, as in runner.c. No tensor of values is ever touched. */
#ifndef TEST_SIMULATION_H
#define TEST_SIMULATION_H

#include "cost.h"
#include "counting_kernels.h"
#include "cpu/runner.h"
#include "workloads.h"

enum { MOST_SIMULATED_THREADS = 128 };

typedef struct simulated_phase {
    int64_t tasks;
    double work;
    double longest; /* of any thread */
} simulated_phase;

typedef struct simulated_call {
    tally total;
    double longest;   /* each phase's longest thread, and all that the calling thread did alone */
    int32_t barriers; /* one ends each phase */
    int32_t threads;
    int32_t phase_count; /* that were shared; any beyond the array are counted, but not listed */
    simulated_phase phases[IOP_MAX_PHASES];
} simulated_call;

/* The largest thread's share of the work, over the mean. */
static inline double unevenness(const simulated_call *s) {
    return s->longest * s->threads / s->total.work;
}

/* A context with the counting kernels of these features. Workloads that are built on it get weights and caches that
 * are only address space. */
iop_context *create_simulated_context(uint32_t features);

typedef struct built {
    problem why;
    arena memory;
    call c;
    cost unavoidable;
} built;

/* Packed, unless the workload says otherwise. Release b->memory afterwards. */
void build_hollow(iop_context *ctx, const workload *w, built *b);

static inline double operations(const cost *c) {
    return c->operations + c->integer_operations;
}

/* The call must be valid. */
size_t workspace_on(iop_context *ctx, const call *c, int32_t threads);

/* The driver plans for `planned_threads`, and its tasks are dealt to `threads`. */
simulated_call simulate_call(iop_context *ctx, const call *c, int32_t planned_threads, int32_t threads);

#endif
