#include "bench_jobs.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "case_paths.h"
#include "mapped_file.h"
#include "model_workloads.h"
#include "text.h"

static const char *keep_text(schedule *jobs, const char *text) {
    if (!text) problem_record(jobs->memory.why, IOP_ERR_NO_MEMORY, "out of memory");
    char *copy = text ? arena_host(&jobs->memory, strlen(text) + 1, 1) : NULL;
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

static void add_job(schedule *jobs, const char *name, const workload *built_in) {
    for (const job *earlier = jobs->first; built_in && earlier; earlier = earlier->next) {
        if (earlier->built_in == built_in) return;
    }
    job *added = arena_host(&jobs->memory, 1, sizeof *added);
    if (!added) return;
    char *shown = clean_text(name);
    *added = (job){.name = keep_text(jobs, shown), .path = keep_text(jobs, name), .built_in = built_in};
    free(shown);
    if (!added->name || !added->path) return;
    const size_t length = strlen(added->name);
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

static bool add_matches(schedule *jobs, workload_list known, const char *pattern, bool with_device_only) {
    bool any = false;
    for (const workload *w = known.items; w < known.items + known.count; w++) {
        const bool matches = strncmp(w->name, pattern, strlen(pattern)) == 0 || fnmatch(pattern, w->name, 0) == 0;
        if (!matches || (w->device_only && !with_device_only)) continue;
        add_job(jobs, w->name, w);
        any = true;
    }
    return any;
}

/* A whole name selects that workload alone. A host gets a device's workloads only if nothing else matches. */
static bool add_workloads(schedule *jobs, workload_list known, const char *pattern) {
    for (const workload *w = known.items; w < known.items + known.count; w++) {
        if (strcmp(w->name, pattern) != 0) continue;
        add_job(jobs, pattern, w);
        return true;
    }
    const bool on_device = describe_context(jobs->memory.ctx).device_kind != IOP_DEVICE_HOST;
    return add_matches(jobs, known, pattern, on_device) || add_matches(jobs, known, pattern, true);
}

/* Whether the operand is a .json file, or a folder with a config.json. */
static bool names_config(const char *operand, char path[PATH_MAX]) {
    const bool is_json = fnmatch("*.json", operand, FNM_CASEFOLD) == 0;
    snprintf(path, PATH_MAX, "%s%s", operand, is_json ? "" : "/config.json");
    return is_json || (*operand && access(path, F_OK) == 0);
}

static workload_list read_config(schedule *jobs, const char *path) {
    mapped_file file;
    workload_list list = {0};
    if (map_file(&file, path, jobs->memory.why)) list = model_workloads(file.bytes, file.size, &jobs->memory);
    unmap_file(&file);
    problem_locate(jobs->memory.why, path);
    return list;
}

bool plan_jobs(schedule *jobs, const request *r) {
    problem *why = jobs->memory.why;
    workload_list known = {workloads, workload_count};
    const char *config = NULL;
    char path[PATH_MAX], found[PATH_MAX];
    for (int i = 0; i < r->operand_count; i++) {
        if (!names_config(r->operands[i], found)) continue;
        if (config) return FAIL(why, "two JSON files, expected one model's config.json; --compare compares results");
        config = r->operands[i];
        memcpy(path, found, sizeof path);
    }
    if (config) known = read_config(jobs, path);
    if (r->operand_count == (config != NULL) && !failed(why)) add_workloads(jobs, known, "");
    for (int i = 0; i < r->operand_count && !failed(why); i++) {
        const char *operand = r->operands[i];
        if (operand == config || (*operand && add_workloads(jobs, known, operand))) continue;
        if (access(operand, F_OK) != 0) {
            return FAIL(why, "\"%s\" is neither a file nor a workload; see 'inferop bench --list%s%s'", operand,
                        config ? " " : "", config ? config : "");
        }
        visit_case_paths(operand, add_file, jobs);
    }
    return !failed(why);
}
