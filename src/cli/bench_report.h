/* What `inferop bench` prints: a table or JSON on standard output, and progress on a terminal. */
#ifndef CLI_BENCH_REPORT_H
#define CLI_BENCH_REPORT_H

#include "json.h"
#include "measure.h"

typedef struct report {
    const probes *machine;
    cJSON *json; /* NULL for a table */
    int name_width;
    int total, started, faults;
    double best_peaks[2]; /* of floats and of integers */
} report;

report report_begin(const probes *machine, bool json, int total, int name_width);

/* Each workload is announced, and then has a result or a failure. */
void report_progress(report *out, const char *name);
void report_result(report *out, const char *name, const measurement *result);
void report_failure(const report *out, const char *name, const problem *why);

bool report_end(report *out, problem *why);

#endif
