#include "trace/record.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "context.h"
#include "trace/case_writer.h"
#include "trace/snapshot.h"
#include "trace/whole_file.h"

#define DEFAULT_LIMIT (INT64_C(1) << 30)
#define NAME_ATTEMPTS 1000

/* Threads share only atomics, so a fork at any moment leaves the child a usable recorder. */
static struct {
    char folder[PATH_MAX]; /* absolute */
    int64_t limit;
    bool skipped[IOP_OPERATOR_COUNT];
    atomic_bool stopped;
    _Atomic(int64_t) bytes, calls;
} recorder;

static iop_status read_limit(const char *text) {
    static const char units[] = "KMGT";
    recorder.limit = DEFAULT_LIMIT;
    if (!text) return IOP_OK;
    char *rest;
    const int64_t count = strtoll(text, &rest, 10);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    IOP_REQUIRE(rest[unit != NULL] == '\0' && count >= 1 && count <= INT64_MAX / 2 >> shift,
                "IOP_RECORD_LIMIT is \"%.64s\", expected a number of bytes such as 5000000, 500M or 20G", text);
    recorder.limit = count << shift;
    return IOP_OK;
}

static iop_status read_operators(const char *list) {
    for (size_t i = 0; i < IOP_OPERATOR_COUNT; i++)
        recorder.skipped[i] = list != NULL;
    while (list && *list) {
        const size_t length = strcspn(list, ",");
        char name[64];
        (void)snprintf(name, sizeof name, "%.*s", (int)iop_min((int64_t)length, sizeof name - 1), list);
        const iop_operator *op = iop_operator_find(name);
        IOP_REQUIRE(op, "IOP_RECORD_OPS names \"%s\", expected operators such as attention,moe_experts", name);
        recorder.skipped[iop_definition_of(op)->id] = false;
        list += length + (list[length] == ',');
    }
    return IOP_OK;
}

/* The call succeeds, so its status cannot tell of this. */
static void stop(const char *call, const char *reason) {
    if (atomic_exchange(&recorder.stopped, true)) return;
    (void)fprintf(stderr, "inferop: IOP_RECORD stopped before %s: %s\n", call, reason);
}

iop_status iop_record_start(const char *folder) {
    IOP_TRY(read_limit(iop_trace_setting("IOP_RECORD_LIMIT")));
    IOP_TRY(read_operators(iop_trace_setting("IOP_RECORD_OPS")));
    int error = iop_make_folders(folder);
    if (!error && (!realpath(folder, recorder.folder) || access(folder, W_OK | X_OK) != 0)) error = errno;
    const bool full = error == ENOSPC || error == EDQUOT;
    if (full) stop("the first call", strerror(error));
    IOP_REQUIRE(!error || full, "IOP_RECORD is \"%.400s\", expected a folder that can be written: %s", folder,
                strerror(error));
    return IOP_OK;
}

/* Processes in different containers can have the same id, so a name that is taken gets a number. */
static int write_new_file(const char *stem, const iop_case_bytes *file) {
    int error = EEXIST;
    for (int attempt = 0; error == EEXIST && attempt < NAME_ATTEMPTS; attempt++) {
        char name[128];
        (void)snprintf(name, sizeof name, "%ld-%s%s%.0d.safetensors", (long)getpid(), stem, attempt ? "-" : "",
                       attempt);
        error = iop_write_whole_file(recorder.folder, name, file->pieces, file->count);
    }
    return error;
}

static bool reserve(int64_t bytes) {
    int64_t used = atomic_load(&recorder.bytes);
    while (bytes <= recorder.limit - used) {
        if (atomic_compare_exchange_weak(&recorder.bytes, &used, used + bytes)) return true;
    }
    return false;
}

static void save(iop_snapshot *snapshot, const char *kernel, const char *call) {
    iop_case_bytes file;
    if (iop_lay_out_case(snapshot, kernel, &file)) {
        if (reserve(file.size)) {
            const int error = write_new_file(call, &file);
            if (error) iop_snapshot_fail(snapshot, strerror(error));
        } else {
            iop_snapshot_fail(snapshot, IOP_SNAPSHOT_TOO_LARGE);
        }
    }
    iop_release_case(&file);
}

static iop_status wait_for_stream(const iop_traced_call *traced) {
    return traced->ctx->device->synchronize(traced->ctx->instance.state, traced->stream);
}

iop_status iop_record(const iop_traced_call *traced, iop_status (*run)(const iop_traced_call *)) {
    if (atomic_load(&recorder.stopped) || recorder.skipped[iop_definition_of(traced->op)->id]) return run(traced);
    IOP_TRY(wait_for_stream(traced));
    char call[64];
    (void)snprintf(call, sizeof call, "%06" PRId64 "-%s", atomic_fetch_add(&recorder.calls, 1) + 1, traced->op->name);

    iop_snapshot snapshot;
    const bool valid = iop_snapshot_inputs(&snapshot, traced, recorder.limit - atomic_load(&recorder.bytes));
    iop_enter(traced->op->name); /* unpacking a weight has put its own name there */
    iop_status status = run(traced);
    if (status == IOP_OK && valid) status = wait_for_stream(traced);
    if (status == IOP_OK && valid) {
        iop_snapshot_outputs(&snapshot);
        save(&snapshot, traced->info->kernel, call);
    }
    if (status == IOP_OK && iop_snapshot_failed(&snapshot)) stop(call, snapshot.trouble);
    iop_snapshot_release(&snapshot);
    return status;
}
