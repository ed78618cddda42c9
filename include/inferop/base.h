/* Versions, statuses and the conventions that every other header follows.
 *
 * Structs grow. Each starts with `struct_size`, which the caller sets to its sizeof after zeroing the rest. Fields are
 * only appended, and zero in a field is always its default. A larger struct from a newer program is accepted if the
 * tail that this library does not know is zero. Fields named `reserved` must be zero. Enums are stored as int32_t,
 * and flags are int32_t values of 0 or 1. */
#ifndef INFEROP_BASE_H
#define INFEROP_BASE_H

#include <stddef.h>
#include <stdint.h>

#define IOP_VERSION_MAJOR 0
#define IOP_VERSION_MINOR 1
#define IOP_VERSION_PATCH 0

#if defined(__GNUC__)
#define IOP_VISIBLE __attribute__((visibility("default")))
#else
#define IOP_VISIBLE
#endif

#ifdef __cplusplus
#define IOP_API extern "C" IOP_VISIBLE
#else
#define IOP_API extern IOP_VISIBLE
#endif

typedef enum iop_status {
    IOP_OK = 0,
    IOP_ERR_INVALID = 1,     /* the call breaks a rule of the API; nothing was written */
    IOP_ERR_UNSUPPORTED = 2, /* a valid call that this backend cannot run; nothing was written */
    IOP_ERR_NO_MEMORY = 3,
    IOP_ERR_BACKEND = 4,   /* a device or a vendor's library failed; outputs are unspecified */
    IOP_ERR_NOT_FOUND = 5, /* no such backend, plug-in or device */
    IOP_ERR_PEER = 6,      /* another rank ended or gave up; outputs are unspecified */
    IOP_ERR_TIMEOUT = 7    /* another rank did not arrive in time; outputs are unspecified */
} iop_status;

/* Parameters whose default is not zero although zero is a useful value. Zeroed, they are absent. */
typedef struct iop_optional_float {
    double value;
    int64_t given;
} iop_optional_float;

typedef struct iop_optional_int {
    int64_t value;
    int64_t given;
} iop_optional_int;

IOP_API iop_optional_float iop_given_float(double value);
IOP_API iop_optional_int iop_given_int(int64_t value);

/* The loaded library's version, as "major.minor.patch". */
IOP_API const char *iop_version(void);

IOP_API const char *iop_status_name(iop_status status);

/* Why this thread's latest failed call failed, on one line. Valid until the thread's next failure. */
IOP_API const char *iop_last_error(void);

/* The kernel that this thread's latest successful operator call ran; empty if it had nothing to do. */
IOP_API const char *iop_last_kernel(void);

#endif
