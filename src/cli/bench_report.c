#include "bench_report.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "text.h"

#define MIB 0x1p20
#define STEADY_PEAK_SHARE 0.9 /* of the best so far; a lower peak means that something else took the cores */

static void clear_progress(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

/* Beside JSON, everything else goes to standard error. */
static FILE *prose(const report *out) {
    return out->as_json ? stderr : stdout;
}

label label_of(const probes *machine) {
    const iop_context_info info = describe_context(machine->memory.ctx);
    label made;
    snprintf(made.text, sizeof made.text, "%s%s%s%s", info.backend, *info.isa ? ":" : "", info.isa,
             info.batch_invariant ? " inv." : "");
    return made;
}

double add_speedup(speedups *all, double seconds, double other_seconds) {
    all->log_sum += log(other_seconds / seconds);
    all->count++;
    return other_seconds / seconds;
}

void print_mean_speedup(FILE *stream, const speedups *all, const char *name, const char *other) {
    if (all->count == 0) return;
    fprintf(stream, "\n%s is %.2f times as fast as %s, in the geometric mean of %d workload%s.\n", name,
            exp(all->log_sum / all->count), other, all->count, all->count == 1 ? "" : "s");
}

static void print_method(const report *out, const probes *machine) {
    const iop_context_info info = describe_context(machine->memory.ctx);
    FILE *stream = prose(out);
    fprintf(stream, "%s: backend %s%s%s", info.device_name, info.backend, *info.isa ? " with " : "", info.isa);
    if (machine->on_device) {
        fprintf(stream,
                ", timed with events.\nBandwidth is that of a %.0f MiB copy on the device, read plus written; %s.\n",
                (double)machine->rotation_bytes / 2 / MIB,
                machine->product.args ? "the peak is that of a large bf16 iop_linear"
                                      : "there is no peak to compare with");
    } else {
        fprintf(stream, ", %d thread%s. Limits come from %s probes, run beside each workload.\n", info.threads,
                info.threads == 1 ? "" : "s", host_probes_isa());
    }
    fprintf(stream, "Calls rotate through %.0f MiB of data or more", (double)machine->rotation_bytes / MIB);
    if (machine->cache_bytes) fprintf(stream, " (the last-level cache holds %.0f)", (double)machine->cache_bytes / MIB);
    fputs(", unless marked \"cached\".\n", stream);
}

report report_begin(const lineup *field, bool json, const schedule *jobs) {
    const report out = {.field = field,
                        .as_json = json,
                        .json = json ? cJSON_CreateArray() : NULL,
                        .name_width = jobs->name_width,
                        .total = jobs->count};
    for (int i = 0; i < field->count; i++)
        print_method(&out, &field->machines[i]);
    if (!json && field->count == 1) {
        printf("\n%-*s %11s %11s %6s  %-26s %s\n", out.name_width, "workload", "median us", "limit us", "share",
               "limited by", "kernel");
    } else if (!json) {
        printf("\n%-*s %13s us %6s %13s us %6s %9s  %s\n", out.name_width, "workload",
               label_of(&field->machines[0]).text, "share", label_of(&field->machines[1]).text, "share", "speed-up",
               "kernels");
    }
    fflush(stdout);
    return out;
}

void report_progress(report *out, const char *name) {
    out->started++;
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K[%d/%d] %.64s", out->started, out->total, name);
}

static bool add_measurement(cJSON *entry, const measurement *result) {
    char *kernel = clean_text(result->kernel);
    const bool added = kernel && cJSON_AddStringToObject(entry, "kernel", kernel) &&
                       cJSON_AddNumberToObject(entry, "seconds", result->seconds) &&
                       cJSON_AddNumberToObject(entry, "limit_seconds", result->limit_seconds);
    free(kernel);
    return added;
}

static bool add_json(const report *out, const job *j) {
    cJSON *entry = cJSON_CreateObject();
    if (!cJSON_AddItemToArray(out->json, entry)) {
        cJSON_Delete(entry);
        return false;
    }
    return cJSON_AddStringToObject(entry, "name", j->name) && cJSON_AddStringToObject(entry, "op", j->results->op) &&
           add_measurement(entry, j->results) &&
           (out->field->count == 1 || add_measurement(cJSON_AddObjectToObject(entry, "against"), &j->results[1]));
}

static void print_row(const report *out, const char *name, const measurement *result, const char *warning) {
    static const char *const probe_names[] = {
        [PROBE_READ] = "read", [PROBE_COPY] = "copy",      [PROBE_UPDATE] = "update",
        [PROBE_PEAK] = "peak", [PROBE_BF16_PEAK] = "peak", [PROBE_INTEGER_PEAK] = "integer peak"};
    const bool by_peak = is_peak(result->bound);
    const bool cached = is_cached(out->field->machines, result);
    char bound[64];
    snprintf(bound, sizeof bound, "%s %.1f %s%s",
             out->field->machines->on_device && !by_peak ? "copy" : probe_names[result->bound], result->rate * 1e-9,
             by_peak && result->bound != PROBE_INTEGER_PEAK ? "GFLOP/s"
             : by_peak                                      ? "GOP/s"
                                                            : "GB/s",
             cached ? ", cached" : "");
    printf("%-*s %11.2f %11.2f %5.0f%%  %-26s %s%s\n", out->name_width, name, result->seconds * 1e6,
           result->limit_seconds * 1e6, 100 * result->limit_seconds / result->seconds, bound, result->kernel, warning);
    fflush(stdout);
}

static void print_pair(const report *out, const job *j, double speedup, const char *warning) {
    printf("%-*s", out->name_width, j->name);
    for (const measurement *m = j->results; m < j->results + MAX_CONTENDERS; m++)
        printf(" %16.2f %5.0f%%", m->seconds * 1e6, 100 * m->limit_seconds / m->seconds);
    printf(" %8.2fx  %s, %s%s\n", speedup, j->results[0].kernel, j->results[1].kernel, warning);
    fflush(stdout);
}

static const char *warning_for(report *out, const job *j) {
    bool fault = false, noisy = false;
    for (int side = 0; side < out->field->count; side++) {
        const measurement *result = &j->results[side];
        double *best_peak = &out->best_peaks[side][result->bound];
        const double peak = is_peak(result->bound) ? result->rate : *best_peak;
        fault |= result->limit_seconds > PROBE_FAULT_SHARE * result->seconds;
        noisy |= peak < STEADY_PEAK_SHARE * *best_peak;
        *best_peak = fmax(*best_peak, peak);
    }
    out->faults += fault;
    return fault ? "  PROBE FAULT" : noisy ? "  NOISY" : "";
}

void report_result(report *out, const job *j) {
    clear_progress();
    const char *warning = warning_for(out, j);
    const bool paired = out->field->count > 1;
    const double speedup = paired ? add_speedup(&out->ratios, j->results[0].seconds, j->results[1].seconds) : 1;
    if (out->as_json) {
        out->out_of_memory |= !add_json(out, j);
        if (*warning) fprintf(stderr, "%s:%s\n", j->name, warning);
    } else if (paired) {
        print_pair(out, j, speedup, warning);
    } else {
        print_row(out, j->name, j->results, warning);
    }
}

void report_failure(const report *out, const char *name, const problem *why) {
    clear_progress();
    if (why->status == IOP_ERR_UNSUPPORTED) {
        fprintf(prose(out), "%-*s unsupported: %s\n", out->name_width, name, why->text);
        fflush(stdout);
    } else {
        fprintf(stderr, "inferop: %s: %s\n", name, why->text);
    }
}

bool report_end(report *out, problem *why) {
    if (out->faults > 0) {
        fprintf(prose(out),
                "\n%d ran above %.0f%% of their limit: the probe measured too low, so those shares mean nothing.\n",
                out->faults, 100 * PROBE_FAULT_SHARE);
    }
    if (out->field->count > 1) {
        print_mean_speedup(prose(out), &out->ratios, label_of(&out->field->machines[0]).text,
                           label_of(&out->field->machines[1]).text);
    }
    if (!out->as_json) return true;
    char *text = out->out_of_memory ? NULL : cJSON_Print(out->json);
    cJSON_Delete(out->json);
    if (!text) return FAIL(why, "out of memory");
    puts(text);
    cJSON_free(text);
    return true;
}
