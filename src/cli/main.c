#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

static const char usage[] =
    "Usage: inferop info                     the CPU, instruction sets, threads and backends\n"
    "       inferop check PATH...            replay case files, or folders of them\n"
    "       inferop bench [NAME...]          time workloads, chosen by name, prefix or glob\n"
    "       inferop bench FILE...            time the call in each case file\n"
    "       inferop bench CONFIG [NAME...]   time a model's shapes, from its config.json or folder\n"
    "       inferop bench --compare A B      compare two files that --json printed\n"
    "\n"
    "Options of check:\n"
    "  --allow-unsupported  a case that the backend lacks does not fail, unless none ran\n"
    "  --packed             pack each weight first\n"
    "Options of bench:\n"
    "  --json               print the results as JSON\n"
    "  --list               name the workloads without running them\n"
    "  --against NAME       also time this backend, or BACKEND:ISA, and give the ratios;\n"
    "                       batch-invariant gives the cost of that mode\n"
    "  --sweep SEED         time random shapes around each workload, and list the cliffs\n"
    "  --roofline FILE      draw the results as SVG\n"
    "Options of all:\n" COMMON_OPTIONS_HELP "\n"
    "Exit code: 0 on success, 1 if a call differs or is refused or a sweep finds a fault, 2 if\n"
    "a file or the command line cannot be read.\n";

enum {
    OPTION_ALLOW_UNSUPPORTED = OPTION_OWN,
    OPTION_PACKED,
    OPTION_JSON,
    OPTION_LIST,
    OPTION_AGAINST,
    OPTION_SWEEP,
    OPTION_COMPARE,
    OPTION_ROOFLINE
};

static const struct option long_options[] = {COMMON_OPTIONS,
                                             {"allow-unsupported", no_argument, NULL, OPTION_ALLOW_UNSUPPORTED},
                                             {"packed", no_argument, NULL, OPTION_PACKED},
                                             {"json", no_argument, NULL, OPTION_JSON},
                                             {"list", no_argument, NULL, OPTION_LIST},
                                             {"against", required_argument, NULL, OPTION_AGAINST},
                                             {"sweep", required_argument, NULL, OPTION_SWEEP},
                                             {"compare", no_argument, NULL, OPTION_COMPARE},
                                             {"roofline", required_argument, NULL, OPTION_ROOFLINE},
                                             {0}};

static bool parse_options(int argc, char **argv, request *r, problem *why) {
    for (int option; (option = getopt_long(argc, argv, OPTION_LETTERS, long_options, NULL)) != -1;) {
        switch (option) {
        case OPTION_ALLOW_UNSUPPORTED: r->allow_unsupported = true; break;
        case OPTION_PACKED: r->packed = true; break;
        case OPTION_JSON: r->json = true; break;
        case OPTION_LIST: r->list = true; break;
        case OPTION_AGAINST: r->against = optarg; break;
        case OPTION_SWEEP:
            if (!parse_count("--sweep", optarg, 1, INT32_MAX, &r->sweep_seed, why)) return false;
            break;
        case OPTION_COMPARE: r->compare = true; break;
        case OPTION_ROOFLINE: r->roofline = optarg; break;
        default:
            if (!take_common_option(option, argv, &r->common, why)) return false;
        }
    }
    r->operands = argv + optind + (optind < argc);
    r->operand_count = argc - optind - 1;
    return true;
}

static command_fn *find_command(const char *name) {
    if (strcmp(name, "info") == 0) return run_info;
    if (strcmp(name, "check") == 0) return run_check;
    return strcmp(name, "bench") == 0 ? run_bench : NULL;
}

/* The first that is given; --sweep, --list and --compare come last, since each goes with no other. */
static const char *bench_option(const request *r) {
    if (r->json) return "--json";
    if (r->against) return "--against";
    if (r->roofline) return "--roofline";
    if (r->sweep_seed) return "--sweep";
    return r->list ? "--list" : r->compare ? "--compare" : NULL;
}

static bool check_request(const char *name, command_fn *command, const request *r, problem *why) {
    if (!command) return FAIL(why, "the command is \"%s\", expected info, check or bench; see --help", name);
    if (command != run_check && (r->allow_unsupported || r->packed)) {
        return FAIL(why, "%s is an option of check, not of %s", r->packed ? "--packed" : "--allow-unsupported", name);
    }
    const char *option = bench_option(r), *alone = r->compare ? "--compare" : r->list ? "--list" : NULL;
    if (command != run_bench && option) return FAIL(why, "%s is an option of bench, not of %s", option, name);
    if (alone && option && strcmp(alone, option) != 0)
        return FAIL(why, "%s times nothing, so it does not go with %s", alone, option);
    if (r->sweep_seed && option && strcmp(option, "--sweep") != 0)
        return FAIL(why, "--sweep does not go with %s", option);
    if (r->compare && r->operand_count != 2) return FAIL(why, "--compare needs two files that --json printed");
    if (command == run_info && r->operand_count > 0) return FAIL(why, "info takes no \"%s\"", r->operands[0]);
    return command != run_check || r->operand_count > 0 || FAIL(why, "check needs a case file or a folder of them");
}

static int run(int argc, char **argv, problem *why) {
    request r = {.common.context.struct_size = sizeof r.common.context};
    if (!parse_options(argc, argv, &r, why)) return EXIT_USAGE;
    if (r.common.help || r.common.version) {
        r.common.help ? fputs(usage, stdout) : printf("inferop %s\n", iop_version());
        return EXIT_SUCCESS;
    }
    if (optind >= argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    command_fn *command = find_command(argv[optind]);
    iop_context *ctx = NULL;
    if (!check_request(argv[optind], command, &r, why) ||
        !succeeded(why, iop_context_create(&r.common.context, &ctx))) {
        return EXIT_USAGE;
    }
    const int code = (r.compare ? run_compare : command)(ctx, &r, why);
    iop_context_destroy(ctx);
    return code;
}

int main(int argc, char **argv) {
    problem why = {0};
    int code = run(argc, argv, &why);
    if (!flush_output(&why) && code == EXIT_SUCCESS) code = EXIT_FAILURE;
    if (failed(&why)) fprintf(stderr, "inferop: %s\n", why.text);
    return code;
}
