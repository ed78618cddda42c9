/* One run of the program: feeds the engine with requests, and prints their results in order. */
#ifndef GENERATE_SESSION_H
#define GENERATE_SESSION_H

#include "command_line.h"

/* Returns whether every request succeeded. A failed line of --requests is reported here; `why` gets a failure of the
 * whole run. Unless it `speaks`, it prints and writes nothing. */
bool run_session(const command *c, iop_context *ctx, bool speaks, problem *why);

#endif
