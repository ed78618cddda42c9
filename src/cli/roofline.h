/* A run's results as a roofline in SVG: operations a second against operations a byte, under the measured limits. */
#ifndef CLI_ROOFLINE_H
#define CLI_ROOFLINE_H

#include "bench_report.h"

/* For before the run, so that a wrong path costs no minutes. */
bool can_save_roofline(const char *path, problem *why);

/* Replaces the file only by a whole one. */
bool save_roofline(const char *path, const lineup *field, const schedule *jobs, problem *why);

#endif
