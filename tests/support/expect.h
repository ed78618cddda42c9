/* cmocka, and assertions that show the library's own messages. */
#ifndef TEST_EXPECT_H
#define TEST_EXPECT_H

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#undef fail /* iop_host has a member of this name */

#include "common/tensor_access.h"

_Noreturn void fail_at(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void expect_ok_at(const char *file, int line, iop_status status);
void expect_refused_at(const char *file, int line, iop_status status, iop_status expected, const char *const *words);
void expect_near_at(const char *file, int line, double value, double expected, double tolerance);

#define EXPECT(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT_OK(status) expect_ok_at(__FILE__, __LINE__, status)

/* The call failed with `expected`, and its message is one line that holds each of the given words. */
#define EXPECT_REFUSED(status, expected, ...)                                                                          \
    expect_refused_at(__FILE__, __LINE__, status, expected, (const char *const[]){__VA_ARGS__, NULL})

/* The tolerance is absolute. Equal infinities pass, and NaN never does. */
#define EXPECT_NEAR(value, expected, tolerance) expect_near_at(__FILE__, __LINE__, value, expected, tolerance)

#endif
