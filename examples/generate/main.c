/* iop-generate: a small serving engine on inferop's public API. */
#include <stdio.h>
#include <stdlib.h>

#include "session.h"

int main(int argc, char **argv) {
    command c;
    problem why = {0};
    iop_context *ctx = NULL;
    bool all_served = true;
    const bool understood = parse_command(argc, argv, &c, &why);
    if (understood && c.common.help) {
        fputs(usage, stdout);
    } else if (understood && c.common.version) {
        printf("iop-generate %s\n", iop_version());
    } else if (understood && succeeded(&why, iop_context_create(&c.common.context, &ctx))) {
        all_served = run_session(&c, ctx, true, &why);
    }
    iop_context_destroy(ctx);
    if (flush_output(&why) && !failed(&why)) return all_served ? EXIT_SUCCESS : EXIT_FAILURE;
    fprintf(stderr, "iop-generate: %s\n", why.text);
    return understood ? EXIT_FAILURE : EXIT_USAGE;
}
