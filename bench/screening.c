#include "screening.h"

#include <math.h>

#define PROBE_ROUNDS 3
#define MOST_ROUNDS 5
#define ENOUGH_SECONDS 0.02 /* of samples, after which no round begins */

static double best_rate(probes *machine, probe_kind kind) {
    double best = 0, rates[PROBE_MAX_VARIANTS];
    for (int round = 0; round < PROBE_ROUNDS; round++) {
        const int variants = probes_run(machine, kind, machine->rotation_bytes, rates);
        for (int i = 0; i < variants; i++)
            best = fmax(best, rates[i]);
    }
    return best;
}

bool screen_create(screen *s, probes *machines, int count, problem *why) {
    *s = (screen){.machines = machines, .count = count};
    for (int i = 0; i < count; i++) {
        for (probe_kind kind = PROBE_READ; kind <= PROBE_INTEGER_PEAK; kind++)
            s->rates[i][kind] = best_rate(&machines[i], kind);
        if (failed(&machines[i].why)) problem_record(why, IOP_ERR_BACKEND, "a probe failed: %s", machines[i].why.text);
    }
    return !failed(why);
}

static double seconds_at(double rate, double amount) {
    return rate > 0 ? amount / rate : 0;
}

static double limit_seconds(const double *rates, const cost *work) {
    return fmax(seconds_at(rates[memory_probe(work)], moved_bytes(work)),
                seconds_at(rates[float_probe(work)], work->operations) +
                    seconds_at(rates[PROBE_INTEGER_PEAK], work->integer_operations));
}

static void take_samples(const screen *s, rotation *calls, double *best) {
    const int64_t count = calibrate(s->machines, calls, &best[0]);
    for (int i = 1; i < s->count; i++)
        best[i] = INFINITY;
    double spent = 0;
    for (int round = 0; round < MOST_ROUNDS && spent < ENOUGH_SECONDS; round++) {
        for (int i = round == 0; i < s->count; i++) { /* calibrating took the first sample */
            const double seconds = time_calls(&s->machines[i], calls, count);
            best[i] = fmin(best[i], seconds);
            spent += seconds * (double)count;
        }
    }
}

bool screen_subject(const screen *s, const subject *what, timings *result, problem *why) {
    rotation calls = {.memory = {.ctx = s->machines->memory.ctx, .why = why}};
    cost work;
    if (build_rotation(s->machines, what, &calls, &work)) {
        take_samples(s, &calls, result->seconds);
        for (int i = 0; i < s->count; i++)
            result->shares[i] = limit_seconds(s->rates[i], &work) / result->seconds[i];
    }
    arena_release(&calls.memory);
    return !failed(why);
}
