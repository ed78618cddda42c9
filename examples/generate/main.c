/* iop-generate: a small serving engine on inferop's public API. */
#include <stdio.h>
#include <stdlib.h>

#include "session.h"

static bool has_thread_count(const command *c) {
    const char *variable = getenv("IOP_THREADS");
    return c->common.context.threads || (variable && *variable);
}

int main(int argc, char **argv) {
    command c;
    problem why = {0};
    iop_context *ctx = NULL;
    launch ranks = {0};
    bool all_served = true;
    const bool understood = parse_command(argc, argv, &c, &why);
    if (understood && c.common.help) {
        fputs(usage, stdout);
    } else if (understood && c.common.version) {
        printf("iop-generate %s\n", iop_version());
    } else if (understood && succeeded(&why, iop_context_create(&c.common.context, &ctx)) &&
               launch_start(&ranks, &c.launch, argv, ctx, !has_thread_count(&c), &why)) {
        c.engine.model.group = ranks.group;
        all_served = run_session(&c, ctx, ranks.group.rank == 0, &why) || ranks.group.rank > 0;
    }
    flush_output(&why);
    const bool finished = launch_finish(&ranks, &why);
    iop_context_destroy(ctx);
    if (!understood) return EXIT_USAGE;
    return finished && all_served ? EXIT_SUCCESS : EXIT_FAILURE;
}
