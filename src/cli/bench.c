/* `inferop bench`: chooses what to time. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench_report.h"
#include "case_paths.h"
#include "cases.h"
#include "commands.h"
#include "mapped_file.h"
#include "workloads.h"

/* A built-in workload, or else the case file at `name`. */
typedef struct job {
    struct job *next;
    const char *name;
    const workload *built_in;
} job;

typedef struct schedule {
    arena memory;
    job *first, **end;
    int count, name_width;
} schedule;

static void add_job(schedule *jobs, const char *name, const workload *built_in) {
    for (const job *earlier = jobs->first; built_in && earlier; earlier = earlier->next) {
        if (earlier->built_in == built_in) return;
    }
    const size_t length = strlen(name);
    job *added = arena_host(&jobs->memory, 1, sizeof *added);
    char *copy = arena_host(&jobs->memory, length + 1, 1);
    if (!added || !copy) return;
    *added = (job){.name = memcpy(copy, name, length + 1), .built_in = built_in};
    *jobs->end = added;
    jobs->end = &added->next;
    jobs->count++;
    if ((int)length > jobs->name_width) jobs->name_width = (int)length;
}

static void add_file(void *user, const char *path, const char *trouble) {
    schedule *jobs = user;
    if (trouble) problem_record(jobs->memory.why, IOP_ERR_INVALID, "%s: %s", path, trouble);
    add_job(jobs, path, NULL);
}

static bool add_matches(schedule *jobs, const char *pattern, bool with_device_only) {
    bool any = false;
    for (size_t i = 0; i < workload_count; i++) {
        const workload *w = &workloads[i];
        const bool matches = strncmp(w->name, pattern, strlen(pattern)) == 0 || fnmatch(pattern, w->name, 0) == 0;
        if (!matches || (w->device_only && !with_device_only)) continue;
        add_job(jobs, w->name, w);
        any = true;
    }
    return any;
}

/* A whole name selects that workload alone. A host gets a device's workloads only if nothing else matches. */
static bool add_workloads(schedule *jobs, const char *pattern, bool on_device) {
    for (size_t i = 0; i < workload_count; i++) {
        if (strcmp(workloads[i].name, pattern) != 0) continue;
        add_job(jobs, pattern, &workloads[i]);
        return true;
    }
    return add_matches(jobs, pattern, on_device) || add_matches(jobs, pattern, true);
}

static bool plan(schedule *jobs, const request *r) {
    const bool on_device = describe_context(jobs->memory.ctx).device_kind != IOP_DEVICE_HOST;
    if (r->operand_count == 0) add_workloads(jobs, "", on_device);
    for (int i = 0; i < r->operand_count; i++) {
        const char *operand = r->operands[i];
        if (*operand && add_workloads(jobs, operand, on_device)) continue;
        if (access(operand, F_OK) != 0) {
            return FAIL(jobs->memory.why, "\"%s\" is neither a file nor a workload; see 'inferop bench --list'",
                        operand);
        }
        visit_case_paths(operand, add_file, jobs);
    }
    return !failed(jobs->memory.why);
}

static call build_workload(const void *source, arena *memory) {
    const workload *w = source;
    return w->build(w, memory);
}

static call build_case(const void *source, arena *memory) {
    return case_load_call(source, memory, true);
}

/* Returns an exit code. */
static int measure_job(probes *machine, const job *j, measurement *result, problem *why) {
    if (j->built_in) {
        const subject what = {build_workload, j->built_in, j->built_in->as_stored};
        return measure(machine, &what, result, why) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    mapped_file mapped;
    if (!map_file(&mapped, j->name, why)) return EXIT_UNREADABLE;
    case_file file;
    int code = EXIT_UNREADABLE;
    if (case_open(&file, mapped.bytes, mapped.size, why)) {
        const subject what = {build_case, &file, false};
        code = measure(machine, &what, result, why) ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    case_close(&file);
    unmap_file(&mapped);
    return code;
}

static int run_jobs(probes *machine, const schedule *jobs, bool json, problem *why) {
    report out = report_begin(machine, json, jobs->count, jobs->name_width);
    int worst = EXIT_SUCCESS, supported = 0;
    for (const job *j = jobs->first; j; j = j->next) {
        report_progress(&out, j->name);
        problem trouble = {0};
        measurement result;
        const int code = measure_job(machine, j, &result, &trouble);
        code == EXIT_SUCCESS ? report_result(&out, j->name, &result) : report_failure(&out, j->name, &trouble);
        if (trouble.status == IOP_ERR_UNSUPPORTED) continue;
        supported++;
        if (code > worst) worst = code;
    }
    const bool reported = report_end(&out, why) && (supported > 0 || FAIL(why, "the backend supports none of these"));
    return reported ? worst : EXIT_FAILURE;
}

int run_bench(iop_context *ctx, const request *r, problem *why) {
    schedule jobs = {.memory = {.ctx = ctx, .why = why}, .end = &jobs.first, .name_width = (int)strlen("workload")};
    int code = plan(&jobs, r) ? EXIT_SUCCESS : EXIT_UNREADABLE;
    if (code == EXIT_SUCCESS && r->list) {
        for (const job *j = jobs.first; j; j = j->next)
            puts(j->name);
    } else if (code == EXIT_SUCCESS) {
        probes machine;
        const bool ready = probes_create(&machine, ctx) || FAIL(why, "cannot set up the probes: %s", machine.why.text);
        code = ready ? run_jobs(&machine, &jobs, r->json, why) : EXIT_FAILURE;
        probes_destroy(&machine);
    }
    arena_release(&jobs.memory);
    return code;
}
