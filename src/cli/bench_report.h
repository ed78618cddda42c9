/* What `inferop bench` prints: a table or JSON on standard output, and progress on a terminal. */
#ifndef CLI_BENCH_REPORT_H
#define CLI_BENCH_REPORT_H

#include <stdio.h>

#include "bench_jobs.h"
#include "json.h"

/* The backends of one run. */
typedef struct lineup {
    probes *machines;
    int count;
} lineup;

typedef struct label {
    char text[96];
} label;

/* As --against takes it: "cpu:avx2", or "cuda". " inv." follows if it is batch-invariant. */
label label_of(const probes *machine);

/* Speed-ups, for their geometric mean. */
typedef struct speedups {
    double log_sum;
    int count;
} speedups;

/* Counts and returns `other_seconds / seconds`. */
double add_speedup(speedups *all, double seconds, double other_seconds);
void print_mean_speedup(FILE *stream, const speedups *all, const char *name, const char *other);

typedef struct report {
    const lineup *field;
    bool as_json, out_of_memory;
    cJSON *json;
    int name_width;
    int total, started, faults;
    double best_peaks[MAX_CONTENDERS][PROBE_INTEGER_PEAK + 1]; /* by probe_kind */
    speedups ratios;
} report;

report report_begin(const lineup *field, bool json, const schedule *jobs);

/* Each workload is announced, and then has a result or a failure. */
void report_progress(report *out, const char *name);
void report_result(report *out, const job *j);
void report_failure(const report *out, const char *name, const problem *why);

bool report_end(report *out, problem *why);

#endif
