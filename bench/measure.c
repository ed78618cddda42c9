#include "measure.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 5
#define SAMPLES_PER_ROUND 64
#define ROUND_SECONDS 0.04

/* What each variant of one probe gave in each round. */
typedef struct probe_log {
    probe_kind kind;
    int variants;
    double rates[PROBE_MAX_VARIANTS][ROUNDS];
} probe_log;

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* A call that writes at least a third as much as it reads is held against a copy or an update. */
probe_kind memory_probe(const cost *work) {
    if (3 * (work->written + work->updated) < work->read + work->updated) return PROBE_READ;
    return work->updated > 2 * work->written ? PROBE_UPDATE : PROBE_COPY;
}

probe_kind float_probe(const cost *work) {
    return work->bf16_products ? PROBE_BF16_PEAK : PROBE_PEAK;
}

static void run_probe(probes *machine, probe_log *log, double footprint, size_t round) {
    double rates[PROBE_MAX_VARIANTS];
    log->variants = probes_run(machine, log->kind, (size_t)footprint, rates);
    for (int i = 0; i < log->variants; i++)
        log->rates[i][round] = rates[i];
}

/* What one probe allows. It takes no time if the probe did not run. */
typedef struct bound {
    probe_kind kind;
    double rate, seconds;
} bound;

static bound bound_of(probe_log *log, double amount) {
    double rate = 0;
    for (int i = 0; i < log->variants; i++)
        rate = fmax(rate, median(log->rates[i], ROUNDS));
    return (bound){log->kind, rate, rate > 0 ? amount / rate : 0};
}

/* Products of both kinds share the same units, so their times add. Memory works beside them. */
static void set_limit(bound memory, bound floats, bound integers, measurement *result) {
    const double products = floats.seconds + integers.seconds;
    const bound longest = memory.seconds >= products ? memory : integers.seconds > floats.seconds ? integers : floats;
    result->limit_seconds = fmax(memory.seconds, products);
    result->bound = longest.kind;
    result->rate = longest.rate;
}

/* What has been measured so far of one contender. */
typedef struct trial {
    contender *who;
    rotation calls;
    cost work;
    int64_t calls_per_sample;
    bool slow;
    double samples[ROUNDS * SAMPLES_PER_ROUND];
    size_t sampled;
    probe_log memory, peak, integer_peak;
} trial;

static void begin_trial(trial *t, const subject *what) {
    measurement *result = &t->who->result;
    if (!build_rotation(t->who->machine, what, &t->calls, &t->work)) return;
    result->op = t->calls.copies[0].op->name;
    result->footprint = (double)t->calls.count * touched_bytes(&t->work);
    t->calls_per_sample = calibrate(t->who->machine, &t->calls, &t->samples[0]);
    snprintf(result->kernel, sizeof result->kernel, "%s", iop_last_kernel());
    t->slow = t->samples[0] > SLOW_CALL_SECONDS;
    t->sampled = t->slow;
    t->memory.kind = memory_probe(&t->work);
    t->peak.kind = float_probe(&t->work);
    t->integer_peak.kind = PROBE_INTEGER_PEAK;
}

/* Probes and samples alternate, so that both meet the same noise. */
static void run_round(trial *t, size_t round) {
    probes *machine = t->who->machine;
    run_probe(machine, &t->memory, t->who->result.footprint, round);
    if (t->work.operations > 0) run_probe(machine, &t->peak, 0, round);
    if (t->work.integer_operations > 0) run_probe(machine, &t->integer_peak, 0, round);
    double spent = 0;
    for (int i = 0; !t->slow && i < SAMPLES_PER_ROUND && spent < ROUND_SECONDS; i++) {
        t->samples[t->sampled] = time_calls(machine, &t->calls, t->calls_per_sample);
        spent += t->samples[t->sampled++] * (double)t->calls_per_sample;
    }
    succeeded(&t->who->why, iop_stream_synchronize(machine->memory.ctx, NULL));
    if (failed(&machine->why)) problem_record(&t->who->why, IOP_ERR_BACKEND, "a probe failed: %s", machine->why.text);
}

static void finish_trial(trial *t) {
    measurement *result = &t->who->result;
    result->seconds = median(t->samples, t->sampled);
    result->bytes = moved_bytes(&t->work);
    result->operations = t->work.operations + t->work.integer_operations;
    const bound memory = bound_of(&t->memory, result->bytes), floats = bound_of(&t->peak, t->work.operations),
                integers = bound_of(&t->integer_peak, t->work.integer_operations);
    result->bandwidth = memory.rate;
    result->peak = floats.rate;
    result->integer_peak = integers.rate;
    set_limit(memory, floats, integers, result);
}

const contender *measure(const subject *what, contender *contenders, int count) {
    trial trials[MAX_CONTENDERS] = {{0}};
    const contender *loser = NULL;
    for (int i = 0; i < count && !loser; i++) {
        contender *who = &contenders[i];
        *who = (contender){.machine = who->machine};
        trials[i] = (trial){.who = who, .calls.memory = {.ctx = who->machine->memory.ctx, .why = &who->why}};
        begin_trial(&trials[i], what);
        if (failed(&who->why)) loser = who;
    }
    for (size_t round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < count && !loser; i++) {
            run_round(&trials[i], round);
            if (failed(&contenders[i].why)) loser = &contenders[i];
        }
    }
    for (int i = 0; i < count; i++) {
        if (!loser) finish_trial(&trials[i]);
        arena_release(&trials[i].calls.memory);
    }
    return loser;
}
