#include "rotation.h"

#include <math.h>

#include "reroute.h"

#define MAX_ALLOCATION_FACTOR 16 /* of the rotation, for a call that touches little of its tensors */
#define HOST_SAMPLE_SECONDS 0.0005
#define DEVICE_SAMPLE_SECONDS 0.005

static call build_workload(const void *source, arena *memory) {
    const workload *w = source;
    return w->build(w, memory);
}

subject subject_of(const workload *w) {
    return (subject){build_workload, w, w->as_stored};
}

static double allocated_bytes(const call *c) {
    double bytes = 0;
    const iop_arg *arg;
    for (int32_t i = 0; (arg = iop_operator_arg_at(c->op, i)); i++) {
        const iop_tensor *tensor = call_tensor(c, arg->name);
        if (tensor) bytes += (double)tensor_bytes(tensor);
    }
    return bytes;
}

/* A call that would need too many copies is a small one, whose data an engine has in its caches too. */
static size_t copies_needed(const probes *machine, const call *c, const cost *work, size_t routings) {
    const double rotation_bytes = (double)machine->rotation_bytes;
    const double copies = ceil(rotation_bytes / fmax(1, touched_bytes(work)));
    if (copies > MAX_COPIES) return 1;
    return (size_t)fmin(copies, (double)routings * ceil(MAX_ALLOCATION_FACTOR * rotation_bytes / allocated_bytes(c)));
}

bool build_rotation(const probes *machine, const subject *what, rotation *calls, cost *work) {
    arena *memory = &calls->memory;
    const call first = calls->copies[0] = what->build(what->source, memory);
    if (failed(memory->why)) return false;
    /* Only the packed form has to be supported, but the cost is read from the stored one, which must be valid. */
    iop_op_info info = {.struct_size = sizeof info};
    const iop_status status = iop_operator_query(memory->ctx, first.op, first.args, NULL, &info);
    if (status != IOP_ERR_UNSUPPORTED && !succeeded(memory->why, status)) return false;
    *work = call_cost(memory, &first);
    const size_t routings = disjoint_routings(memory, &first);
    calls->count = copies_needed(machine, &first, work, routings);
    for (size_t i = 0; i < calls->count && !failed(memory->why); i++) {
        if (i % routings) {
            calls->copies[i] = reroute(memory, &calls->copies[i - i % routings], i % routings);
            continue;
        }
        if (i > 0) calls->copies[i] = what->build(what->source, memory);
        if (!what->as_stored) call_pack_weights(memory, &calls->copies[i]);
        if (i == 0) call_prepare(memory, &first, &calls->exec);
    }
    return !failed(memory->why);
}

double time_calls(const probes *machine, rotation *calls, int64_t count) {
    problem *why = calls->memory.why;
    stopwatch_start(machine, why);
    for (int64_t i = 0; i < count; i++) {
        const call *c = &calls->copies[calls->next];
        if (!succeeded(why, iop_operator_run(machine->memory.ctx, c->op, c->args, &calls->exec))) break;
        if (++calls->next == calls->count) calls->next = 0;
    }
    return stopwatch_stop(machine, why) / (double)count;
}

int64_t calibrate(const probes *machine, rotation *calls, double *seconds) {
    const double sample_seconds = machine->on_device ? DEVICE_SAMPLE_SECONDS : HOST_SAMPLE_SECONDS;
    *seconds = time_calls(machine, calls, 1);
    int64_t count = 1;
    while (*seconds <= SLOW_CALL_SECONDS && !failed(calls->memory.why)) {
        *seconds = time_calls(machine, calls, count);
        if (*seconds * (double)count >= sample_seconds) break;
        count *= 2;
    }
    return count;
}
