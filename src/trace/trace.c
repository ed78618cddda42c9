#include "trace/trace.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "trace/profile.h"
#include "trace/record.h"

atomic_bool iop_tracing;

/* Set before the first context exists, and never changed afterwards. */
static bool profiling, recording;

const char *iop_trace_setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

static iop_status read_settings(void) {
    const char *profile = iop_trace_setting("IOP_PROFILE"), *folder = iop_trace_setting("IOP_RECORD");
    profiling = profile && strcmp(profile, "1") == 0;
    IOP_REQUIRE(!profile || profiling || strcmp(profile, "0") == 0, "IOP_PROFILE is \"%.64s\", expected 0 or 1",
                profile);
    recording = folder != NULL;
    if (recording) IOP_TRY(iop_record_start(folder));
    if (profiling) IOP_TRY(iop_profile_start());
    atomic_store(&iop_tracing, profiling || recording);
    return IOP_OK;
}

iop_status iop_trace_start(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool started;
    if (atomic_load(&started)) return IOP_OK; /* without the lock, which a fork could inherit held */
    pthread_mutex_lock(&lock);
    const iop_status status = atomic_load(&started) ? IOP_OK : read_settings();
    atomic_store(&started, status == IOP_OK);
    pthread_mutex_unlock(&lock);
    return status;
}

static iop_status run(const iop_traced_call *traced) {
    return profiling ? iop_profile(traced) : traced->run(traced->job);
}

iop_status iop_trace(const iop_traced_call *traced) {
    return recording ? iop_record(traced, run) : run(traced);
}
