#include "problem.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void problem_record(problem *why, iop_status status, const char *format, ...) {
    if (failed(why)) return;
    why->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(why->text, sizeof why->text, format, values);
    va_end(values);
    /* Messages quote files, which may hold anything. */
    for (char *c = why->text; *c; c++) {
        if (iscntrl((unsigned char)*c)) *c = '?';
    }
}

bool problem_locate(problem *why, const char *place) {
    if (!failed(why)) return true;
    const problem inner = *why;
    why->status = IOP_OK;
    problem_record(why, inner.status, "%s: %s", place, inner.text);
    return false;
}
