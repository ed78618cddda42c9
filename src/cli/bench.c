/* `inferop bench`: times the jobs on one backend or two. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench_report.h"
#include "bench_sweep.h"
#include "cases.h"
#include "mapped_file.h"
#include "roofline.h"

static call build_case(const void *source, arena *memory) {
    return case_load_call(source, memory, true);
}

static int measure_subject(const lineup *field, subject what, job *j, problem *why) {
    contender contenders[MAX_CONTENDERS];
    for (int i = 0; i < field->count; i++)
        contenders[i].machine = &field->machines[i];
    const contender *loser = measure(&what, contenders, field->count);
    if (loser) {
        *why = loser->why;
        if (field->count > 1) problem_locate(why, label_of(loser->machine).text);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < field->count; i++)
        j->results[i] = contenders[i].result;
    j->measured = true;
    return EXIT_SUCCESS;
}

/* Returns an exit code. */
static int measure_job(const lineup *field, job *j, problem *why) {
    if (j->built_in) return measure_subject(field, subject_of(j->built_in), j, why);
    mapped_file mapped;
    if (!map_file(&mapped, j->path, why)) return EXIT_UNREADABLE;
    case_file file;
    int code = EXIT_UNREADABLE;
    if (case_open(&file, mapped.bytes, mapped.size, why))
        code = measure_subject(field, (subject){build_case, &file, false}, j, why);
    case_close(&file);
    unmap_file(&mapped);
    return code;
}

static int run_jobs(const lineup *field, const schedule *jobs, const request *r, problem *why) {
    report out = report_begin(field, r->json, jobs);
    int worst = EXIT_SUCCESS, supported = 0;
    for (job *j = jobs->first; j; j = j->next) {
        report_progress(&out, j->name);
        problem trouble = {0};
        const int code = measure_job(field, j, &trouble);
        code == EXIT_SUCCESS ? report_result(&out, j) : report_failure(&out, j->name, &trouble);
        if (trouble.status == IOP_ERR_UNSUPPORTED) continue;
        supported++;
        if (code > worst) worst = code;
    }
    const bool reported = report_end(&out, why) && (supported > 0 || FAIL(why, "the backend supports none of these"));
    return reported && (!r->roofline || save_roofline(r->roofline, field, jobs, why)) ? worst : EXIT_FAILURE;
}

/* The first context, but for what --against changes. A sweep's rival has one thread. */
static bool create_rival(const request *r, iop_context **rival, problem *why) {
    char backend[64];
    iop_context_options options = r->common.context;
    if (r->sweep_seed) {
        options.threads = 1;
    } else if (strcmp(r->against, "batch-invariant") == 0) {
        if (options.batch_invariant) return FAIL(why, "--against batch-invariant does not go with --batch-invariant");
        options.batch_invariant = 1;
    } else {
        const size_t length = strcspn(r->against, ":");
        snprintf(backend, sizeof backend, "%.*s", (int)length, r->against);
        options.backend = backend;
        options.isa = r->against[length] ? r->against + length + 1 : NULL;
    }
    succeeded(why, iop_context_create(&options, rival));
    return problem_locate(why, r->sweep_seed ? "--sweep" : "--against");
}

static int run_on_backends(iop_context *ctx, const schedule *jobs, const request *r, problem *why) {
    iop_context *contexts[MAX_CONTENDERS] = {ctx, NULL};
    const iop_context_info info = describe_context(ctx);
    const bool has_rival = r->against || (r->sweep_seed && info.device_kind == IOP_DEVICE_HOST && info.threads > 1);
    if ((r->roofline && !can_save_roofline(r->roofline, why)) || (r->sweep_seed && !can_sweep(jobs, why)) ||
        (has_rival && !create_rival(r, &contexts[1], why)))
        return EXIT_USAGE;
    probes machines[MAX_CONTENDERS];
    lineup field = {machines, 0};
    for (; field.count < MAX_CONTENDERS && contexts[field.count] && !failed(why); field.count++) {
        if (!probes_create(&machines[field.count], contexts[field.count]))
            problem_record(why, IOP_ERR_BACKEND, "cannot set up the probes: %s", machines[field.count].why.text);
    }
    const int code = failed(why) ? EXIT_FAILURE : (r->sweep_seed ? run_sweep : run_jobs)(&field, jobs, r, why);
    for (int i = 0; i < field.count; i++)
        probes_destroy(&machines[i]);
    iop_context_destroy(contexts[1]);
    return code;
}

int run_bench(iop_context *ctx, const request *r, problem *why) {
    schedule jobs = {.memory = {.ctx = ctx, .why = why}, .end = &jobs.first, .name_width = (int)strlen("workload")};
    int code = plan_jobs(&jobs, r) ? EXIT_SUCCESS : EXIT_UNREADABLE;
    if (code == EXIT_SUCCESS && r->list) {
        for (const job *j = jobs.first; j; j = j->next)
            puts(j->name);
    } else if (code == EXIT_SUCCESS) {
        code = run_on_backends(ctx, &jobs, r, why);
    }
    arena_release(&jobs.memory);
    return code;
}
