#include "simulation.h"

#include <sys/mman.h>

#include "context.h"
#include "host_device.h"
#include "support/expect.h"
#include "support/guarded.h"

/* The linker sends the calls of these three here. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(iop_run_phases) __real_iop_run_phases, __wrap_iop_run_phases;
__typeof__(random_tensor) __wrap_random_tensor;
__typeof__(random_bit_patterns) __wrap_random_bit_patterns;

static int32_t barriers;

void __wrap_iop_run_phases(const iop_call *c, int64_t useful_threads, void *job, const iop_phase *phases,
                           int32_t count) {
    for (int32_t i = 0; i < count; i++)
        barriers += useful_threads > 1 && phases[i].tasks > 0;
    __real_iop_run_phases(c, useful_threads, job, phases, count);
}

iop_tensor __wrap_random_tensor(arena *memory, iop_tensor like) {
    return arena_tensor(memory, like);
}

iop_tensor __wrap_random_bit_patterns(arena *memory, iop_tensor like, uint32_t first, uint32_t patterns) {
    (void)first, (void)patterns;
    return arena_tensor(memory, like);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Zeros that cost nothing until they are written. The page before them holds the size. */
static iop_status map_zeros(void *state, size_t bytes, void **memory) {
    (void)state;
    const size_t size = page_size() + bytes;
    size_t *mapping = reserve_pages(size);
    open_pages(mapping, size);
    *mapping = size;
    *memory = (char *)mapping + page_size();
    return IOP_OK;
}

static void unmap_zeros(void *state, void *memory) {
    (void)state;
    size_t *mapping = (size_t *)((char *)memory - page_size());
    munmap(mapping, *mapping);
}

/* The context's own pool serves only packing, which nothing will read. */
static void skip_tasks(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    (void)user, (void)tasks, (void)run, (void)job;
}

iop_context *create_simulated_context(uint32_t features) {
    static iop_backend_device device;
    device = iop_host_device;
    device.alloc = map_zeros;
    device.free = unmap_zeros;
    const iop_thread_pool idle = {sizeof idle, skip_tasks, NULL, 2};
    const iop_context_options options = {sizeof options, .backend = "cpu", .isa = "generic", .pool = &idle};
    iop_context *ctx = NULL;
    EXPECT_OK(iop_context_create(&options, &ctx));
    ctx->device = &device;
    use_counting_kernels(ctx->instance.state, features);
    return ctx;
}

void build_hollow(iop_context *ctx, const workload *w, built *b) {
    *b = (built){.memory = {.ctx = ctx, .why = &b->why}};
    b->c = w->build(w, &b->memory);
    if (!failed(&b->why)) b->unavoidable = call_cost(&b->memory, &b->c);
    if (!w->as_stored) call_pack_weights(&b->memory, &b->c);
    EXPECT(!failed(&b->why), "%s: %s", w->name, b->why.text);
}

size_t workspace_on(iop_context *ctx, const call *c, int32_t threads) {
    const iop_thread_pool pool = {sizeof pool, skip_tasks, NULL, threads};
    const iop_exec exec = {.struct_size = sizeof exec, .pool = &pool};
    iop_op_info info = {.struct_size = sizeof info};
    EXPECT_OK(iop_operator_query(ctx, c->op, c->args, &exec, &info));
    return info.workspace_size;
}

typedef struct dealer {
    simulated_call result;
    int32_t workers; /* that the driver has scratch for */
    double spared;   /* work that overlapped with a longer thread's */
} dealer;

static int32_t least_loaded(const double *loads, int32_t threads) {
    int32_t least = 0;
    for (int32_t thread = 1; thread < threads; thread++)
        if (loads[thread] < loads[least]) least = thread;
    return least;
}

static void deal_tasks(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    dealer *d = user;
    double loads[MOST_SIMULATED_THREADS] = {0};
    simulated_phase phase = {.tasks = tasks};
    for (int64_t task = 0; task < tasks; task++) {
        const int32_t thread = task < d->result.threads ? (int32_t)task : least_loaded(loads, d->result.threads);
        const double before = counted.work;
        run(job, task, thread % d->workers);
        loads[thread] += counted.work - before;
        phase.work += counted.work - before;
        phase.longest = fmax(phase.longest, loads[thread]);
    }
    d->spared += phase.work - phase.longest;
    if (d->result.phase_count < IOP_MAX_PHASES) d->result.phases[d->result.phase_count] = phase;
    d->result.phase_count++;
}

simulated_call simulate_call(iop_context *ctx, const call *c, int32_t planned_threads, int32_t threads) {
    dealer d = {.result.threads = threads, .workers = planned_threads};
    const iop_thread_pool pool = {sizeof pool, deal_tasks, &d, planned_threads};
    counted = (tally){0};
    barriers = 0;
    EXPECT_OK(iop_operator_run(ctx, c->op, c->args, &(iop_exec){.struct_size = sizeof(iop_exec), .pool = &pool}));
    d.result.total = counted;
    d.result.longest = counted.work - d.spared;
    d.result.barriers = barriers;
    return d.result;
}
