#include "bench_report.h"

#include <stdio.h>
#include <unistd.h>

#define MIB 0x1p20
#define STEADY_PEAK_SHARE 0.9 /* of the best so far; a lower peak means that something else took the cores */

static void clear_progress(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

/* Beside JSON, everything else goes to standard error. */
static FILE *prose(const report *out) {
    return out->json ? stderr : stdout;
}

static void print_method(const report *out) {
    const probes *machine = out->machine;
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

report report_begin(const probes *machine, bool json, int total, int name_width) {
    const report out = {
        .machine = machine, .json = json ? cJSON_CreateArray() : NULL, .name_width = name_width, .total = total};
    print_method(&out);
    if (!json)
        printf("\n%-*s %11s %11s %6s  %-26s %s\n", name_width, "workload", "median us", "limit us", "share",
               "limited by", "kernel");
    fflush(stdout);
    return out;
}

void report_progress(report *out, const char *name) {
    out->started++;
    if (isatty(STDERR_FILENO)) fprintf(stderr, "\r\033[K[%d/%d] %.64s", out->started, out->total, name);
}

static void add_json(cJSON *array, const char *name, const measurement *result) {
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "name", name);
    cJSON_AddStringToObject(entry, "op", result->op);
    cJSON_AddStringToObject(entry, "kernel", result->kernel);
    cJSON_AddNumberToObject(entry, "seconds", result->seconds);
    cJSON_AddNumberToObject(entry, "limit_seconds", result->limit_seconds);
    cJSON_AddItemToArray(array, entry);
}

static void print_row(const report *out, const char *name, const measurement *result, const char *warning) {
    static const char *const probe_names[] = {[PROBE_READ] = "read",
                                              [PROBE_COPY] = "copy",
                                              [PROBE_UPDATE] = "update",
                                              [PROBE_PEAK] = "peak",
                                              [PROBE_INTEGER_PEAK] = "integer peak"};
    const bool by_peak = is_peak(result->bound);
    const bool cached = result->footprint < (double)out->machine->rotation_bytes;
    char bound[64];
    snprintf(bound, sizeof bound, "%s %.1f %s%s",
             out->machine->on_device && !by_peak ? "copy" : probe_names[result->bound], result->rate * 1e-9,
             result->bound == PROBE_PEAK ? "GFLOP/s"
             : by_peak                   ? "GOP/s"
                                         : "GB/s",
             cached ? ", cached" : "");
    printf("%-*s %11.2f %11.2f %5.0f%%  %-26s %s%s\n", out->name_width, name, result->seconds * 1e6,
           result->limit_seconds * 1e6, 100 * result->limit_seconds / result->seconds, bound, result->kernel, warning);
    fflush(stdout);
}

void report_result(report *out, const char *name, const measurement *result) {
    clear_progress();
    const bool fault = result->limit_seconds > PROBE_FAULT_SHARE * result->seconds;
    double *best_peak = &out->best_peaks[result->bound == PROBE_INTEGER_PEAK];
    const double peak = is_peak(result->bound) ? result->rate : *best_peak;
    const char *warning = fault ? "  PROBE FAULT" : peak < STEADY_PEAK_SHARE * *best_peak ? "  NOISY" : "";
    if (peak > *best_peak) *best_peak = peak;
    out->faults += fault;
    if (!out->json) {
        print_row(out, name, result, warning);
        return;
    }
    add_json(out->json, name, result);
    if (*warning) fprintf(stderr, "%s:%s\n", name, warning);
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
    if (!out->json) return true;
    char *text = cJSON_Print(out->json);
    cJSON_Delete(out->json);
    if (!text) return FAIL(why, "out of memory");
    puts(text);
    cJSON_free(text);
    return true;
}
