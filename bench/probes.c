/* The probes' set-up, and those of a device, which can only be reached through the library. */
#include "probes.h"

#include "workloads.h"

#define ROTATION_FACTOR 4
#define UNKNOWN_CACHE_ROTATION ((size_t)512 << 20)
#define DEVICE_ROTATION ((size_t)1 << 30)
#define DEVICE_PRODUCT_SIZE 8192
#define DEVICE_REPEATS 4

void stopwatch_start(const probes *all, problem *why) {
    succeeded(why, iop_event_record(all->memory.ctx, all->start, NULL));
}

double stopwatch_stop(const probes *all, problem *why) {
    double seconds = 0;
    if (succeeded(why, iop_event_record(all->memory.ctx, all->end, NULL))) {
        succeeded(why, iop_event_elapsed(all->memory.ctx, all->start, all->end, &seconds));
    }
    return seconds;
}

static void prepare_product(probes *all) {
    const workload product = {.tokens = DEVICE_PRODUCT_SIZE, .n = DEVICE_PRODUCT_SIZE, .k = DEVICE_PRODUCT_SIZE};
    const call c = build_linear(&product, &all->memory);
    if (c.args && call_pack_weights(&all->memory, &c) && call_prepare(&all->memory, &c, &all->product_exec)) {
        all->product = c;
    } else if (all->why.status == IOP_ERR_UNSUPPORTED) {
        all->why.status = IOP_OK;
    }
}

bool probes_create(probes *all, iop_context *ctx) {
    const iop_context_info context = describe_context(ctx);
    *all = (probes){.memory = {.ctx = ctx, .why = &all->why},
                    .on_device = context.device_kind != IOP_DEVICE_HOST,
                    .threads = context.threads,
                    .rotation_bytes = DEVICE_ROTATION};
    if (!all->on_device) {
        iop_host_info host = {.struct_size = sizeof host};
        if (!succeeded(&all->why, iop_host_get_info(&host))) return false;
        all->cache_bytes = (size_t)host.last_level_bytes;
        all->rotation_bytes = all->cache_bytes ? ROTATION_FACTOR * all->cache_bytes : UNKNOWN_CACHE_ROTATION;
    }
    if (!succeeded(&all->why, iop_event_create(ctx, &all->start))) return false;
    if (!succeeded(&all->why, iop_event_create(ctx, &all->end))) return false;
    all->buffer = random_tensor(&all->memory, iop_tensor_1d(NULL, IOP_I8, (int64_t)all->rotation_bytes));
    if (all->on_device && !failed(&all->why)) prepare_product(all);
    return !failed(&all->why);
}

void probes_destroy(probes *all) {
    if (all->start) iop_event_destroy(all->memory.ctx, all->start);
    if (all->end) iop_event_destroy(all->memory.ctx, all->end);
    arena_release(&all->memory);
}

static double device_rate(probes *all, probe_kind kind) {
    iop_context *ctx = all->memory.ctx;
    char *buffer = all->buffer.data;
    const size_t half = all->rotation_bytes / 2;
    /* The first call is not timed: the others are queued while it runs. */
    for (int i = 0; i <= DEVICE_REPEATS; i++) {
        succeeded(&all->why, is_peak(kind)
                                 ? iop_operator_run(ctx, all->product.op, all->product.args, &all->product_exec)
                                 : iop_device_copy(ctx, buffer + half, buffer, half, IOP_COPY_ON_DEVICE, NULL));
        if (i == 0) stopwatch_start(all, &all->why);
    }
    const double size = DEVICE_PRODUCT_SIZE, work = is_peak(kind) ? 2 * size * size * size : 2 * (double)half;
    return DEVICE_REPEATS * work / stopwatch_stop(all, &all->why);
}

int probes_run(probes *all, probe_kind kind, size_t footprint, double rates[PROBE_MAX_VARIANTS]) {
    if (!all->on_device) return host_probes_run(all, kind, footprint, rates);
    if (kind == PROBE_INTEGER_PEAK) return 0; /* nothing that the library offers is sure to reach it */
    if (is_peak(kind) && !all->product.args) return 0;
    rates[0] = device_rate(all, kind);
    return 1;
}
