#include "bench_sweep.h"

#include <stdlib.h>

#include "neighbours.h"
#include "screening.h"

#define SLOWING_CONFIRMATIONS 3 /* since its margin is no wider than the noise */

/* The shapes around one workload. */
typedef struct family {
    workload shapes[NEIGHBOURS];
    timings times[NEIGHBOURS];
    timings full[NEIGHBOURS]; /* by measure.h; zero until a suspicion calls for them */
} family;

typedef struct sweep {
    screen quick;
    int shapes, suspects, cliffs, slowed;
} sweep;

bool can_sweep(const schedule *jobs, problem *why) {
    for (const job *j = jobs->first; j; j = j->next)
        if (!j->built_in) return FAIL(why, "%s is a case file, but --sweep can only vary a workload", j->name);
    return true;
}

/* On `count` machines from `first`, in turns. */
static bool measure_in_full(const screen *s, family *f, int index, int first, int count, problem *why) {
    contender contenders[MAX_CONTENDERS];
    for (int i = 0; i < count; i++)
        contenders[i].machine = &s->machines[first + i];
    const subject what = subject_of(&f->shapes[index]);
    const contender *loser = measure(&what, contenders, count);
    if (loser) *why = loser->why;
    for (int i = 0; i < count && !loser; i++) {
        const measurement *result = &contenders[i].result;
        f->full[index].seconds[first + i] = result->seconds;
        f->full[index].shares[first + i] = result->limit_seconds / result->seconds;
    }
    return !loser;
}

static bool measure_once(const screen *s, family *f, int index, int machine, problem *why) {
    return f->full[index].seconds[machine] > 0 || measure_in_full(s, f, index, machine, 1, why);
}

static int neighbour_of(const family *f, int index, int machine) {
    double shares[NEIGHBOURS];
    for (int i = 0; i < NEIGHBOURS; i++)
        shares[i] = f->times[i].shares[machine];
    return typical_neighbour(shares, index);
}

/* Noise may make anything a suspect, so only what the full method confirms is printed. */
static void look_for_cliff(sweep *s, family *f, int index, problem *why) {
    for (int m = 0; m < s->quick.count; m++) {
        const int other = neighbour_of(f, index, m);
        if (!is_cliff(f->times[index].shares[m], f->times[other].shares[m])) continue;
        s->suspects++;
        if (!measure_once(&s->quick, f, index, m, why) || !measure_once(&s->quick, f, other, m, why)) return;
        const timings own = f->full[index], others = f->full[other];
        if (!is_cliff(own.shares[m], others.shares[m])) continue;
        s->cliffs++;
        printf("  CLIFF with --threads %d: %.1f%% in %.2f us at %s\n", s->quick.machines[m].threads,
               100 * own.shares[m], 1e6 * own.seconds[m], describe_sizes(&f->shapes[index]).text);
        printf("    against %.1f%% in %.2f us at %s\n", 100 * others.shares[m], 1e6 * others.seconds[m],
               describe_sizes(&f->shapes[other]).text);
        return;
    }
}

static void look_for_slowing(sweep *s, family *f, int index, problem *why) {
    timings t = f->times[index];
    if (s->quick.count < 2 || !is_slowed_by_threads(t.seconds[0], t.seconds[1])) return;
    s->suspects++;
    for (int i = 0; i < SLOWING_CONFIRMATIONS; i++) {
        if (!measure_in_full(&s->quick, f, index, 0, 2, why)) return;
        t = f->full[index];
        if (!is_slowed_by_threads(t.seconds[0], t.seconds[1])) return;
    }
    s->slowed++;
    printf("  SLOWER on %d threads: %.2f us, against %.2f on 1, at %s\n", s->quick.machines->threads,
           1e6 * t.seconds[0], 1e6 * t.seconds[1], describe_sizes(&f->shapes[index]).text);
}

/* Not the shares themselves, whose probes did not run beside the calls. */
static void print_shares(const report *out, const char *name, const family *f) {
    printf("%-*s", out->name_width, name);
    for (int m = 0; m < out->field->count; m++) {
        fputs(" |", stdout);
        for (int i = 0; i < NEIGHBOURS; i++)
            printf(" %4.2f", f->times[i].shares[m] / f->times[neighbour_of(f, i, m)].shares[m]);
    }
    putchar('\n');
}

static void sweep_job(sweep *s, const report *out, const job *j, uint64_t seed, problem *why) {
    family f = {0};
    for (int i = 0; i < NEIGHBOURS; i++) {
        f.shapes[i] = random_neighbour(j->built_in, seed, i);
        const subject what = subject_of(&f.shapes[i]);
        if (screen_subject(&s->quick, &what, &f.times[i], why)) continue;
        problem_locate(why, describe_sizes(&f.shapes[i]).text);
        return;
    }
    s->shapes += NEIGHBOURS;
    print_shares(out, j->name, &f);
    for (int i = 0; i < NEIGHBOURS && !failed(why); i++) {
        look_for_cliff(s, &f, i, why);
        look_for_slowing(s, &f, i, why);
    }
}

int run_sweep(const lineup *field, const schedule *jobs, const request *r, problem *why) {
    sweep s = {0};
    if (!screen_create(&s.quick, field->machines, field->count, why)) return EXIT_FAILURE;
    const report out = {.field = field, .name_width = jobs->name_width};
    printf("%d random shapes around each workload: each one's share over its neighbours', on %s", NEIGHBOURS,
           label_of(field->machines).text);
    if (field->count > 1) printf(" with %d threads | 1 thread", field->machines->threads);
    puts(".\n");
    bool refused = false;
    for (const job *j = jobs->first; j; j = j->next) {
        problem trouble = {0};
        sweep_job(&s, &out, j, (uint64_t)r->sweep_seed, &trouble);
        if (failed(&trouble)) report_failure(&out, j->name, &trouble);
        refused |= failed(&trouble) && trouble.status != IOP_ERR_UNSUPPORTED;
        fflush(stdout);
    }
    printf("\nShapes: %d. Suspects measured again: %d. Cliffs: %d. Slower than on one thread: %d.\n", s.shapes,
           s.suspects, s.cliffs, s.slowed);
    if (s.shapes == 0 && !refused) problem_record(why, IOP_ERR_INVALID, "the backend supports none of these");
    return s.shapes == 0 || refused || s.cliffs || s.slowed ? EXIT_FAILURE : EXIT_SUCCESS;
}
