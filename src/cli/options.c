#include "options.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool parse_count(const char *name, const char *text, int64_t least, int64_t most, int64_t *value, problem *why) {
    char *end = NULL;
    *value = strtoll(text, &end, 10);
    return (end != text && *end == '\0' && *value >= least && *value <= most) ||
           FAIL(why, "%s is \"%s\", expected a whole number from %" PRId64 " to %" PRId64, name, text, least, most);
}

bool take_common_option(int option, char *const *argv, common_options *options, problem *why) {
    int64_t threads = 0;
    switch (option) {
    case OPTION_BACKEND: options->context.backend = optarg; return true;
    case OPTION_ISA: options->context.isa = optarg; return true;
    case OPTION_THREADS:
        if (!parse_count("--threads", optarg, 1, IOP_MAX_THREADS, &threads, why)) return false;
        options->context.threads = (int32_t)threads;
        return true;
    case OPTION_BATCH_INVARIANT: options->context.batch_invariant = 1; return true;
    case OPTION_VERSION: options->version = true; return true;
    case 'h': options->help = true; return true;
    case ':': return FAIL(why, "%s needs a value", argv[optind - 1]);
    default:
        if (optopt >= OPTION_BACKEND) return FAIL(why, "%s: this option takes no value", argv[optind - 1]);
        if (optopt) return FAIL(why, "unknown option -%c; see --help", optopt);
        return FAIL(why, "unknown option %s; see --help", argv[optind - 1]);
    }
}

bool flush_output(problem *why) {
    return (fflush(stdout) == 0 && !ferror(stdout)) || FAIL(why, "cannot write the output: %s", strerror(errno));
}
