/* What a run prints on standard error when it ends. */
#ifndef GENERATE_SUMMARY_H
#define GENERATE_SUMMARY_H

#include "serve/engine.h"

/* Speeds, and what came of guesses and graphs. */
void print_summary(const engine *e);

/* How the requests shared the engine and its cache. */
void print_serving_summary(const engine *e, int64_t served, int64_t refused);

#endif
