/* Hints that let a kernel fetch what the next one will read. */
#ifndef IOP_KERNELS_UPCOMING_H
#define IOP_KERNELS_UPCOMING_H

#include "common/tensor_access.h"

/* Memory that the caller reads next: `count` runs of `bytes` each. It is only ever prefetched, so it may be invalid. */
typedef struct iop_upcoming {
    const void *const *runs;
    int64_t count;
    int64_t bytes;
} iop_upcoming;

/* The runs that fall to `count` of `total` parts of some work, from `first`. */
static inline iop_upcoming iop_share_of(const iop_upcoming *all, int64_t first, int64_t count, int64_t total) {
    const int64_t first_run = all->count * first / total;
    return (iop_upcoming){all->runs + first_run, all->count * (first + count) / total - first_run, all->bytes};
}

/* Spreads the prefetches over the turns of a loop. They go to the second-level cache: the first is full of operands. */
typedef struct iop_prefetcher {
    const void *const *next_run;
    const void *const *end_run;
    int64_t run_bytes;
    uintptr_t line;
    uintptr_t run_end;
    int64_t lines_a_turn;
} iop_prefetcher;

static inline iop_prefetcher iop_start_prefetching(const iop_upcoming *upcoming, int64_t turns) {
    if (upcoming->count == 0) return (iop_prefetcher){0};
    const int64_t lines =
        upcoming->count * iop_ceil_div(upcoming->bytes + (int64_t)((uintptr_t)*upcoming->runs % 64), 64);
    return (iop_prefetcher){.next_run = upcoming->runs,
                            .end_run = upcoming->runs + upcoming->count,
                            .run_bytes = upcoming->bytes,
                            .lines_a_turn = iop_ceil_div(lines, turns)};
}

static inline void iop_prefetch_turn(iop_prefetcher *p) {
    for (int64_t left = p->lines_a_turn; left > 0; left--, p->line += 64) {
        if (p->line >= p->run_end) {
            if (p->next_run == p->end_run) return;
            const uintptr_t run = (uintptr_t)*p->next_run++;
            p->line = run - run % 64;
            p->run_end = run + (uintptr_t)p->run_bytes;
        }
        __builtin_prefetch((const void *)p->line, 0, 2); /* NOLINT(performance-no-int-to-ptr): it may be invalid */
    }
}

#endif
