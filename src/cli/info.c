/* `inferop info` */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

/* An accelerator, or a vendor's library that gives its version there. */
static bool has_own_name(const iop_context_info *info, const iop_host_info *host) {
    return info->device_name && strcmp(info->device_name, host->cpu_name ? host->cpu_name : "") != 0;
}

/* Only creating a context tells whether a choice works here. */
static void print_availability(const char *name, const char *backend, const char *isa, const iop_host_info *host) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = backend, .isa = isa, .threads = 1};
    iop_context *ctx = NULL;
    if (iop_context_create(&options, &ctx) != IOP_OK) {
        const char *reason = strstr(iop_last_error(), ": "); /* after the function's name */
        printf("  %-12s missing%s\n", name, reason ? reason : "");
        return;
    }
    const iop_context_info info = describe_context(ctx);
    const bool named = has_own_name(&info, host);
    printf("  %-12s available%s%s\n", name, named ? ": " : "", named ? info.device_name : "");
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
    if (has_own_name(&chosen, &host)) printf("device:   %s\n", chosen.device_name);
    if (*chosen.isa) printf("isa:      %s\n", chosen.isa);
    printf("threads:  %d\n", chosen.threads);

    const char *name;
    puts("backends:");
    for (int32_t i = 0; (name = iop_backend_name(i)); i++)
        print_availability(name, name, NULL, &host);
    puts("instruction sets:");
    for (int32_t i = 0; (name = iop_isa_name(i)); i++)
        print_availability(name, "cpu", name, &host);
    return EXIT_SUCCESS;
}
