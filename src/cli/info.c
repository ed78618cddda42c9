/* `inferop info` */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "arena.h"
#include "commands.h"

static void print_cache(const char *name, int64_t bytes, const char *owner) {
    if (bytes > 0) printf("%-10s%" PRId64 " KiB %s\n", name, bytes >> 10, owner);
}

static void print_host(const iop_host_info *host) {
    printf("cpu:      %s\n", host->cpu_name && *host->cpu_name ? host->cpu_name : "unknown");
    if (host->cores > 0) printf("cores:    %d, with %d hardware threads\n", host->cores, host->hardware_threads);
    if (host->numa_nodes > 0) printf("numa:     %d node%s\n", host->numa_nodes, host->numa_nodes == 1 ? "" : "s");
    print_cache("l1:", host->l1_bytes, "a core");
    print_cache("l2:", host->l2_bytes, "a core");
    print_cache("llc:", host->last_level_bytes, "in all");
}

/* Only creating a context tells whether a choice works here. */
static void print_availability(const char *name, const char *backend, const char *isa) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = backend, .isa = isa, .threads = 1};
    iop_context *ctx = NULL;
    if (iop_context_create(&options, &ctx) != IOP_OK) {
        printf("  %-11smissing: %s\n", name, iop_last_error());
        return;
    }
    const iop_context_info info = describe_context(ctx);
    const bool on_device = info.device_kind != IOP_DEVICE_HOST;
    printf("  %-11savailable%s%s\n", name, on_device ? ": " : "", on_device ? info.device_name : "");
    iop_context_destroy(ctx);
}

int run_info(iop_context *ctx, const request *r, problem *why) {
    (void)r;
    iop_host_info host = {.struct_size = sizeof host};
    if (!succeeded(why, iop_host_get_info(&host))) return EXIT_FAILURE;
    const iop_context_info chosen = describe_context(ctx);
    printf("inferop %s\n", iop_version());
    print_host(&host);
    printf("backend:  %s\n", chosen.backend);
    if (chosen.device_kind != IOP_DEVICE_HOST) printf("device:   %s\n", chosen.device_name);
    if (*chosen.isa) printf("isa:      %s\n", chosen.isa);
    printf("threads:  %d\n", chosen.threads);

    const char *name;
    puts("backends:");
    for (int32_t i = 0; (name = iop_backend_name(i)); i++)
        print_availability(name, name, NULL);
    puts("instruction sets:");
    for (int32_t i = 0; (name = iop_isa_name(i)); i++)
        print_availability(name, "cpu", name);
    return EXIT_SUCCESS;
}
