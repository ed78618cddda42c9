#include "expect.h"

#include <stdlib.h>

_Noreturn void fail_at(const char *file, int line, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vprint_error(format, values);
    va_end(values);
    print_error("\n");
    _fail(file, line);
    abort();
}

void expect_ok_at(const char *file, int line, iop_status status) {
    if (status != IOP_OK) fail_at(file, line, "%s: %s", iop_status_name(status), iop_last_error());
}

void expect_refused_at(const char *file, int line, iop_status status, iop_status expected, const char *const *words) {
    const char *message = status == IOP_OK ? words[0] : iop_last_error();
    if (status != expected)
        fail_at(file, line, "the status is %s (%s), expected %s", iop_status_name(status), message,
                iop_status_name(expected));
    if (strchr(message, '\n')) fail_at(file, line, "the message \"%s\" has more than one line", message);
    for (; *words; words++)
        if (!strstr(message, *words)) fail_at(file, line, "the message \"%s\" lacks \"%s\"", message, *words);
}

void expect_near_at(const char *file, int line, double value, double expected, double tolerance) {
    if (value != expected && !(fabs(value - expected) <= tolerance))
        fail_at(file, line, "found %.9g, expected %.9g within %g", value, expected, tolerance);
}
