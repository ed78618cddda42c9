#include "cpu/runner.h"

#include "common/tensor_access.h"

/* More tasks than threads, so that a thread that is held up does not hold up the call. */
#define RANGES_PER_THREAD 8

static void run_here(void *job, const iop_phase *phase) {
    for (int64_t task = 0; task < phase->tasks; task++)
        phase->run(job, task, 0);
}

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>

/* libgomp waits for ever for threads that a forked child does not have. */
static bool forked;

static void note_fork(void) {
    forked = true;
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, note_fork);
}

/* Returns whether it ran the phases. The team is always whole, since libgomp ends the threads that one leaves out. */
static bool run_on_openmp(int32_t threads, void *job, const iop_phase *phases, int32_t count) {
    if (forked) return false;
    struct {
        _Alignas(64) atomic_int_least64_t next;
    } counters[IOP_MAX_PHASES];
    for (int32_t i = 0; i < count; i++)
        atomic_init(&counters[i].next, 0);
#pragma omp parallel num_threads(threads)
    {
        const int32_t worker = omp_get_thread_num(), team = omp_get_num_threads();
        for (int32_t i = 0, started = 0; i < count; i++) {
            if (phases[i].tasks == 0) continue;
            if (started++) {
#pragma omp barrier
            }
            for (int64_t task = worker; task < phases[i].tasks;) {
                phases[i].run(job, task, worker);
                task = team + atomic_fetch_add_explicit(&counters[i].next, 1, memory_order_relaxed);
            }
        }
    }
    return true;
}
#else
static bool run_on_openmp(int32_t threads, void *job, const iop_phase *phases, int32_t count) {
    (void)threads, (void)job, (void)phases, (void)count;
    return false;
}
#endif

void iop_run_phases(const iop_call *call, int64_t useful_threads, void *job, const iop_phase *phases, int32_t count) {
    int64_t most_tasks = 0;
    for (int32_t i = 0; i < count; i++)
        most_tasks = iop_max(most_tasks, phases[i].tasks);
    const bool shared = useful_threads > 1 && most_tasks > 1;
    if (shared && !call->pool && run_on_openmp((int32_t)call->threads, job, phases, count)) return;
    for (const iop_phase *phase = phases; phase < phases + count; phase++) {
        if (shared && call->pool && phase->tasks > 1)
            call->pool->parallel_for(call->pool->user, phase->tasks, phase->run, job);
        else
            run_here(job, phase);
    }
}

int64_t iop_useful_threads(const iop_call *call, double work_bytes) {
    const double tasks = work_bytes / (double)IOP_LEAST_TASK_BYTES;
    return tasks >= (double)call->threads ? call->threads : iop_max(1, (int64_t)tasks);
}

typedef struct ranges {
    const iop_call *call;
    const void *job;
    iop_range_fn *run;
    int64_t items;
    int64_t tasks;
} ranges;

static void run_range(void *job, int64_t task, int32_t worker) {
    const ranges *r = job;
    r->run(r->call, r->job, r->items * task / r->tasks, r->items * (task + 1) / r->tasks, worker);
}

void iop_run_ranges(const iop_call *call, const void *job, iop_range_fn *run, int64_t items, int64_t item_bytes) {
    const double bytes = (double)items * (double)item_bytes;
    const int64_t threads = iop_useful_threads(call, bytes);
    if (threads == 1 || items == 1) {
        run(call, job, 0, items, 0);
        return;
    }
    const int64_t rounds = (int64_t)fmin(RANGES_PER_THREAD, ceil(bytes / (double)(4 * IOP_LEAST_TASK_BYTES * threads)));
    ranges r = {call, job, run, items, iop_min(items, threads * rounds)};
    iop_run_phases(call, threads, &r, &(iop_phase){run_range, r.tasks}, 1);
}
