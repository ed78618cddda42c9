/* Probes measure what the machine can do at best. Each comes in several variants, of which the best one counts. */
#ifndef BENCH_PROBES_H
#define BENCH_PROBES_H

#include "call.h"

#define PROBE_MAX_VARIANTS 16

/* The memory probes give bytes read plus bytes written in a second, the peaks operations in a second.
 * PROBE_BF16_PEAK is for products that may run on bf16 operands: it has the variants of PROBE_PEAK, and more. */
typedef enum probe_kind {
    PROBE_READ,
    PROBE_COPY,
    PROBE_UPDATE,
    PROBE_PEAK,
    PROBE_BF16_PEAK,
    PROBE_INTEGER_PEAK
} probe_kind;

static inline bool is_peak(probe_kind kind) {
    return kind == PROBE_PEAK || kind == PROBE_BF16_PEAK || kind == PROBE_INTEGER_PEAK;
}

typedef struct probes {
    arena memory;
    problem why;
    bool on_device;
    int32_t threads;
    size_t cache_bytes;    /* the last level; 0 if unknown */
    size_t rotation_bytes; /* enough data that the caches hold little of it */
    iop_tensor buffer;     /* of that size, allocated as the workloads' tensors are */
    void *start, *end;     /* events */
    call product;          /* a device's peak; without arguments if the backend cannot run it */
    iop_exec product_exec;
} probes;

/* `all` must not move afterwards. Destroy it whatever the result. */
bool probes_create(probes *all, iop_context *ctx);
void probes_destroy(probes *all);

/* Runs each variant once, over `footprint` bytes if it is a memory probe, and returns how many rates it gave. */
int probes_run(probes *all, probe_kind kind, size_t footprint, double rates[PROBE_MAX_VARIANTS]);

/* The same for a backend on the host, and the instruction set that it uses. */
int host_probes_run(const probes *all, probe_kind kind, size_t footprint, double rates[PROBE_MAX_VARIANTS]);
const char *host_probes_isa(void);

/* Time the work that is queued between them. A failure is recorded in `why`. */
void stopwatch_start(const probes *all, problem *why);
double stopwatch_stop(const probes *all, problem *why);

#endif
