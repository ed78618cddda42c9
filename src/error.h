/* Recording errors, and reading structs that can grow. */
#ifndef IOP_ERROR_H
#define IOP_ERROR_H

#include <inttypes.h>

#include "inferop/backend.h"

/* Every public function that can fail starts with this; its messages then begin with "name: ". */
void iop_enter(const char *name);
const char *iop_entered(void);

/* Records the thread's message. Returns `status`. */
iop_status iop_fail(iop_status status, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

#define IOP_MESSAGE_SIZE 1024

/* The thread's message, safe from the failures of a clean-up. */
typedef struct iop_kept_error {
    char text[IOP_MESSAGE_SIZE];
} iop_kept_error;

iop_kept_error iop_keep_error(void);

/* How many messages this thread has recorded: tells whether foreign code explained its failure. */
uint64_t iop_failure_count(void);

#define IOP_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const iop_status tried = (call);                                                                               \
        if (tried != IOP_OK) return tried;                                                                             \
    } while (0)

#define IOP_REQUIRE(condition, ...)                                                                                    \
    do {                                                                                                               \
        if (!(condition)) {                                                                                            \
            iop_fail(IOP_ERR_INVALID, __VA_ARGS__);                                                                    \
            return IOP_ERR_INVALID;                                                                                    \
        }                                                                                                              \
    } while (0)

/* Copies the caller's struct, of any version, to ours of `size` bytes. Fields that it lacks become zero. */
iop_status iop_struct_read(const char *name, const void *theirs, void *ours, size_t size);

/* Checks a struct that will be filled in, before any work is done. */
iop_status iop_struct_check_output(const char *name, const void *theirs);

/* Copies as much of ours as the caller's struct holds, keeping its struct_size and zeroing what we do not know. */
void iop_struct_write(void *theirs, const void *ours, size_t size);

extern const iop_host iop_host_table;

#endif
