/* Why a piece of work failed. The first failure sticks, so a run of steps can be checked once, at its end. */
#ifndef CASES_PROBLEM_H
#define CASES_PROBLEM_H

#include <stdbool.h>

#include "inferop/inferop.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct problem {
    iop_status status;
    char text[1024]; /* one line */
} problem;

static inline bool failed(const problem *why) {
    return why->status != IOP_OK;
}

__attribute__((format(printf, 3, 4))) void problem_record(problem *why, iop_status status, const char *format, ...);

/* Records a failure, printf-style, and is false. */
#define FAIL(why, ...) (problem_record(why, IOP_ERR_INVALID, __VA_ARGS__), false)

/* Whether a library call succeeded; if not, records its status and message. */
static inline bool succeeded(problem *why, iop_status status) {
    if (status != IOP_OK) problem_record(why, status, "%s", iop_last_error());
    return status == IOP_OK;
}

/* Puts "PLACE: " before the message, if there is one. Returns whether all is well. */
bool problem_locate(problem *why, const char *place);

#endif
