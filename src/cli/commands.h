/* The commands of `inferop`. Each returns its exit code, and leaves in `why` an error that it has not printed. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "options.h"

#define EXIT_UNREADABLE 2

typedef struct request {
    common_options common;
    char *const *operands;
    int operand_count;
    bool allow_unsupported, packed, json, list, compare;
    int64_t sweep_seed;   /* 0 without --sweep */
    const char *against;  /* BACKEND, BACKEND:ISA or "batch-invariant" */
    const char *roofline; /* a path */
} request;

typedef int command_fn(iop_context *ctx, const request *r, problem *why);

command_fn run_info, run_check, run_bench, run_compare;

#endif
