/* iop-generate's options. */
#ifndef GENERATE_COMMAND_LINE_H
#define GENERATE_COMMAND_LINE_H

#include "options.h"
#include "parallel/launch.h"
#include "serve/engine.h"

/* Paths and texts that were not given are NULL. */
typedef struct command {
    common_options common;
    const char *folder, *draft;
    const char *prompt, *media_path, *requests_path;
    const char *logits_path, *hidden_states_path;
    int64_t new_tokens;
    int32_t prefill;
    launch_options launch;
    engine_options engine; /* sizes that were not given are 0 */
} command;

extern const char usage[];

bool parse_command(int argc, char **argv, command *c, problem *why);

#endif
