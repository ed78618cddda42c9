/* Command-line options that every program here has. Each program calls getopt_long with OPTION_LETTERS and a table
 * that starts with COMMON_OPTIONS. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <getopt.h>

#include "problem.h"

#define EXIT_USAGE 2

enum { OPTION_BACKEND = 256, OPTION_ISA, OPTION_THREADS, OPTION_BATCH_INVARIANT, OPTION_VERSION, OPTION_OWN };

#define OPTION_LETTERS ":h"

/* clang-format off */
#define COMMON_OPTIONS \
    {"backend", required_argument, NULL, OPTION_BACKEND}, \
    {"isa", required_argument, NULL, OPTION_ISA}, \
    {"threads", required_argument, NULL, OPTION_THREADS}, \
    {"batch-invariant", no_argument, NULL, OPTION_BATCH_INVARIANT}, \
    {"version", no_argument, NULL, OPTION_VERSION}, \
    {"help", no_argument, NULL, 'h'}
/* clang-format on */

#define COMMON_OPTIONS_HELP                                                                                            \
    "  --backend NAME       cpu, reference, cuda, ... (default: IOP_BACKEND, else cpu)\n"                              \
    "  --isa NAME           the cpu backend's kernels (default: IOP_ISA, else the best)\n"                             \
    "  --threads N          (default: IOP_THREADS, else the cores that may be used)\n"                                 \
    "  --batch-invariant    make each token's bits independent of its batch\n"                                         \
    "  --version            print the version\n"                                                                       \
    "  -h, --help           print this help\n"

typedef struct common_options {
    iop_context_options context;
    bool help, version;
} common_options;

/* Takes what getopt_long returned for anything but the program's own options, its errors included. */
bool take_common_option(int option, char *const *argv, common_options *options, problem *why);

/* Reads the value of the option `name`, a whole number from `least` to `most`. */
bool parse_count(const char *name, const char *text, int64_t least, int64_t most, int64_t *value, problem *why);

/* Whether all that was printed reached standard output. */
bool flush_output(problem *why);

#endif
