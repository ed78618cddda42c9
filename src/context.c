#include "context.h"

#include <stdlib.h>

#include "error.h"
#include "graph.h"
#include "host_device.h"
#include "registry.h"
#include "topology.h"
#include "trace/trace.h"

/* An empty variable counts as unset. */
static const char *from_environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static iop_status check_threads(int32_t threads) {
    IOP_REQUIRE(threads >= 0 && threads <= IOP_MAX_THREADS, "threads is %d, expected 1 to %d, or 0 for the default",
                threads, IOP_MAX_THREADS);
    return IOP_OK;
}

static iop_status threads_from_environment(int32_t *threads) {
    const char *text = from_environment("IOP_THREADS");
    if (!text) return IOP_OK;
    char *rest;
    const long count = strtol(text, &rest, 10);
    IOP_REQUIRE(*rest == '\0' && count >= 1 && count <= IOP_MAX_THREADS, "IOP_THREADS is \"%.64s\", expected 1 to %d",
                text, IOP_MAX_THREADS);
    *threads = (int32_t)count;
    return IOP_OK;
}

static iop_status read_pool(const iop_thread_pool *theirs, iop_thread_pool *pool) {
    IOP_TRY(iop_struct_read("pool", theirs, pool, sizeof *pool));
    IOP_REQUIRE(pool->parallel_for, "pool.parallel_for is NULL");
    IOP_REQUIRE(pool->threads >= 1 && pool->threads <= IOP_MAX_THREADS, "pool.threads is %" PRId64 ", expected 1 to %d",
                pool->threads, IOP_MAX_THREADS);
    return IOP_OK;
}

static iop_status read_options(const iop_context_options *theirs, iop_context_options *options) {
    *options = (iop_context_options){.struct_size = sizeof *options};
    if (theirs) IOP_TRY(iop_struct_read("options", theirs, options, sizeof *options));
    IOP_TRY(check_threads(options->threads));
    IOP_REQUIRE(options->device_index >= 0, "device_index is %d, expected at least 0", options->device_index);
    IOP_REQUIRE((uint32_t)options->batch_invariant <= 1, "batch_invariant is %d, expected 0 or 1",
                options->batch_invariant);
    IOP_REQUIRE((uint32_t)options->allow_bf16 <= 1, "allow_bf16 is %d, expected 0 or 1", options->allow_bf16);
    if (!options->backend) options->backend = from_environment("IOP_BACKEND");
    if (!options->backend) options->backend = "cpu";
    if (!options->isa) options->isa = from_environment("IOP_ISA");
    return IOP_OK;
}

static void bind_operators(iop_context *ctx) {
    for (int64_t i = 0; i < ctx->backend.op_count; i++) {
        const iop_operator *op = iop_operator_find(ctx->backend.ops[i].name);
        if (op) ctx->backend_ops[iop_definition_of(op)->id] = &ctx->backend.ops[i];
    }
}

/* Sets ctx->device once there is an instance to destroy. */
static iop_status open_context(iop_context *ctx, iop_context_options *options) {
    if (options->pool) IOP_TRY(read_pool(options->pool, &ctx->pool));
    const iop_host_info host = iop_read_host();
    ctx->default_threads = host.default_threads;
    IOP_TRY(threads_from_environment(&ctx->default_threads));
    if (options->threads == 0) options->threads = ctx->default_threads;
    atomic_init(&ctx->threads, options->threads);
    ctx->device_index = options->device_index;
    ctx->batch_invariant = options->batch_invariant;
    ctx->allow_bf16 = options->allow_bf16;

    IOP_TRY(iop_find_backend(options->backend, &ctx->backend));
    IOP_REQUIRE(ctx->backend.device || options->device_index == 0, "device_index is %d, expected 0 for backend %s",
                options->device_index, ctx->backend.name);
    bind_operators(ctx);
    if (ctx->backend.extension) {
        iop_context_options for_cpu = *options;
        for_cpu.backend = "cpu";
        IOP_TRY(iop_context_create(&for_cpu, &ctx->cpu));
    }
    ctx->instance.struct_size = sizeof ctx->instance;
    if (ctx->backend.create) IOP_TRY(ctx->backend.create(&iop_host_table, options, &ctx->instance));
    if (!ctx->instance.isa) ctx->instance.isa = ctx->cpu ? ctx->cpu->instance.isa : "";
    if (!ctx->instance.device_name) ctx->instance.device_name = ctx->backend.device ? ctx->backend.name : host.cpu_name;
    ctx->device = ctx->backend.device ? ctx->backend.device : &iop_host_device;
    return ctx->device->stream_create(ctx->instance.state, &ctx->stream);
}

iop_status iop_context_create(const iop_context_options *options, iop_context **ctx) {
    iop_enter("context_create");
    IOP_REQUIRE(ctx, "ctx is NULL");
    *ctx = NULL;
    iop_context_options chosen;
    IOP_TRY(read_options(options, &chosen));
    IOP_TRY(iop_trace_start());
    iop_context *created = calloc(1, sizeof *created);
    if (!created) return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate a context");
    pthread_mutex_init(&created->workspace_lock, NULL);
    pthread_mutex_init(&created->capture_lock, NULL);
    const iop_status status = open_context(created, &chosen);
    if (status == IOP_OK)
        *ctx = created;
    else
        iop_context_destroy(created);
    return status;
}

void iop_context_destroy(iop_context *ctx) {
    if (!ctx) return;
    if (ctx->device) {
        while (ctx->open_graphs)
            iop_graph_destroy(ctx, iop_close_capture(ctx, ctx->open_graphs->stream));
        iop_device_free(ctx, ctx->workspace);
        iop_stream_destroy(ctx, ctx->stream);
        if (ctx->backend.destroy) ctx->backend.destroy(ctx->instance.state);
    }
    for (iop_rope_kind *kind = atomic_load(&ctx->rope_kinds), *next; kind; kind = next) {
        next = kind->next;
        free(kind);
    }
    iop_context_destroy(ctx->cpu);
    pthread_mutex_destroy(&ctx->capture_lock);
    pthread_mutex_destroy(&ctx->workspace_lock);
    free(ctx);
}

iop_status iop_context_set_threads(iop_context *ctx, int32_t threads) {
    iop_enter("context_set_threads");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_TRY(check_threads(threads));
    atomic_store(&ctx->threads, threads ? threads : ctx->default_threads);
    return IOP_OK;
}

iop_status iop_context_get_info(const iop_context *ctx, iop_context_info *info) {
    iop_enter("context_get_info");
    IOP_REQUIRE(ctx, "ctx is NULL");
    IOP_TRY(iop_struct_check_output("info", info));
    const iop_context_info ours = {
        .backend = ctx->backend.name,
        .isa = ctx->instance.isa,
        .device_name = ctx->instance.device_name,
        .device_kind = (int32_t)ctx->backend.device_kind,
        .device_index = ctx->device_index,
        .threads = ctx->pool.parallel_for ? (int32_t)ctx->pool.threads : atomic_load(&ctx->threads),
        .batch_invariant = ctx->batch_invariant,
        .allow_bf16 = ctx->allow_bf16,
    };
    iop_struct_write(info, &ours, sizeof ours);
    return IOP_OK;
}

iop_status iop_host_get_info(iop_host_info *info) {
    iop_enter("host_get_info");
    IOP_TRY(iop_struct_check_output("info", info));
    const iop_host_info ours = iop_read_host();
    iop_struct_write(info, &ours, sizeof ours);
    return IOP_OK;
}

iop_status iop_begin_call(iop_context *ctx, const iop_exec *exec, iop_thread_pool *pool_storage, iop_call *call) {
    iop_exec chosen = {.struct_size = sizeof chosen};
    if (exec) IOP_TRY(iop_struct_read("exec", exec, &chosen, sizeof chosen));
    IOP_REQUIRE(chosen.workspace || chosen.workspace_size == 0, "exec.workspace is NULL but its workspace_size is %zu",
                chosen.workspace_size);
    const iop_thread_pool *pool = ctx->pool.parallel_for ? &ctx->pool : NULL;
    if (chosen.pool) {
        IOP_TRY(read_pool(chosen.pool, pool_storage));
        pool = pool_storage;
    }
    *call = (iop_call){
        .struct_size = sizeof *call,
        .host = &iop_host_table,
        .state = ctx->instance.state,
        .stream = iop_stream_or_own(ctx, chosen.stream),
        .workspace = chosen.workspace,
        .workspace_size = chosen.workspace_size,
        .pool = pool,
        .threads = pool ? pool->threads : atomic_load_explicit(&ctx->threads, memory_order_relaxed),
        .context = ctx,
    };
    return IOP_OK;
}
