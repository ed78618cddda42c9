#include "trace/profile.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cases/clock.h"
#include "context.h"
#include "error.h"

/* A fixed table, because a call that has a workspace allocates nothing. An operator's last row takes the rest. */
#define KERNELS_PER_OPERATOR 32
#define ROW_COUNT ((size_t)IOP_OPERATOR_COUNT * KERNELS_PER_OPERATOR)

typedef struct row {
    const char *op; /* NULL until the row is used */
    char kernel[IOP_KERNEL_NAME_SIZE];
    int64_t calls;
    double seconds;
} row;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static row table[ROW_COUNT];
static double started_at;

static void add_call(const iop_operator *op, const char *kernel, double seconds) {
    row *found = &table[(size_t)iop_definition_of(op)->id * KERNELS_PER_OPERATOR];
    const row *last = found + KERNELS_PER_OPERATOR - 1;
    pthread_mutex_lock(&table_lock);
    while (found < last && found->op && strncmp(found->kernel, kernel, sizeof found->kernel - 1) != 0)
        found++;
    if (!found->op) (void)snprintf(found->kernel, sizeof found->kernel, "%.63s", found < last ? kernel : "(others)");
    found->op = op->name;
    found->calls++;
    found->seconds += seconds;
    pthread_mutex_unlock(&table_lock);
}

static iop_status time_between_events(const iop_traced_call *traced, void *start, void *end, double *seconds) {
    const iop_backend_device *device = traced->ctx->device;
    void *state = traced->ctx->instance.state;
    IOP_TRY(device->event_record(state, start, traced->stream));
    IOP_TRY(traced->run(traced->job));
    IOP_TRY(device->event_record(state, end, traced->stream));
    return device->event_elapsed(state, start, end, seconds);
}

static iop_status time_on_device(const iop_traced_call *traced, double *seconds) {
    iop_context *ctx = traced->ctx;
    void *start = NULL, *end = NULL;
    iop_status status = ctx->device->event_create(ctx->instance.state, &start);
    if (status == IOP_OK) status = ctx->device->event_create(ctx->instance.state, &end);
    if (status == IOP_OK) status = time_between_events(traced, start, end, seconds);
    iop_event_destroy(ctx, start);
    iop_event_destroy(ctx, end);
    return status;
}

static iop_status time_on_host(const iop_traced_call *traced, double *seconds) {
    const double start = clock_seconds();
    const iop_status status = traced->run(traced->job);
    *seconds = clock_seconds() - start;
    return status;
}

iop_status iop_profile(const iop_traced_call *traced) {
    double seconds = 0;
    IOP_TRY(traced->ctx->backend.device ? time_on_device(traced, &seconds) : time_on_host(traced, &seconds));
    add_call(traced->op, traced->info->kernel, seconds);
    return IOP_OK;
}

static int longest_first(const void *left, const void *right) {
    const row *a = left, *b = right;
    return (a->seconds < b->seconds) - (a->seconds > b->seconds);
}

static void write_table(FILE *text, const row *rows, size_t count) {
    row total = {0};
    int width = (int)strlen("kernel");
    for (size_t i = 0; i < count; i++) {
        total.calls += rows[i].calls;
        total.seconds += rows[i].seconds;
        width = (int)iop_max(width, (int64_t)strlen(rows[i].kernel));
    }
    (void)fprintf(text, "inferop profile of process %ld: %" PRId64 " calls took %.3f ms of %.3f ms\n", (long)getpid(),
                  total.calls, total.seconds * 1e3, (clock_seconds() - started_at) * 1e3);
    (void)fprintf(text, "%-16s  %-*s %9s %12s %11s %6s\n", "operator", width, "kernel", "calls", "total ms", "mean us",
                  "share");
    for (const row *r = rows; r < rows + count; r++) {
        (void)fprintf(text, "%-16s  %-*s %9" PRId64 " %12.3f %11.2f %5.1f%%\n", r->op, width, r->kernel, r->calls,
                      r->seconds * 1e3, r->seconds * 1e6 / (double)r->calls,
                      total.seconds > 0 ? 100 * r->seconds / total.seconds : 0);
    }
}

/* In one write, so that the tables of several processes do not mix. */
static void print_table(void) {
    static row rows[ROW_COUNT]; /* a copy, since other threads may still be calling */
    size_t count = 0, size = 0;
    pthread_mutex_lock(&table_lock);
    for (size_t i = 0; i < ROW_COUNT; i++) {
        if (table[i].op) rows[count++] = table[i];
    }
    pthread_mutex_unlock(&table_lock);
    if (count == 0) return;
    qsort(rows, count, sizeof *rows, longest_first);
    char *bytes = NULL;
    FILE *text = open_memstream(&bytes, &size);
    write_table(text ? text : stderr, rows, count);
    if (text && fclose(text) == 0 && bytes) (void)fwrite(bytes, 1, size, stderr);
    free(bytes);
}

static void lock_table(void) {
    pthread_mutex_lock(&table_lock);
}

static void unlock_table(void) {
    pthread_mutex_unlock(&table_lock);
}

/* A child reports its own calls alone. */
static void restart_in_child(void) {
    memset(table, 0, sizeof table);
    started_at = clock_seconds();
    unlock_table();
}

iop_status iop_profile_start(void) {
    static bool forks_handled;
    started_at = clock_seconds();
    forks_handled = forks_handled || pthread_atfork(lock_table, unlock_table, restart_in_child) == 0;
    if (forks_handled && atexit(print_table) == 0) return IOP_OK;
    return iop_fail(IOP_ERR_NO_MEMORY, "no memory to register the handlers of IOP_PROFILE");
}
