#include "error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Far above any version's struct: a larger struct_size was never set, and must not steer a read. */
#define LARGEST_STRUCT 65536

static _Thread_local const char *current_function = "inferop";
static _Thread_local char message[IOP_MESSAGE_SIZE];
static _Thread_local uint64_t failures;

void iop_enter(const char *name) {
    current_function = name;
}

const char *iop_entered(void) {
    return current_function;
}

iop_status iop_fail(iop_status status, const char *format, ...) {
    char cause[sizeof message - 128]; /* apart from `message`, which may be one of the arguments */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)snprintf(message, sizeof message, "%.100s: %s", current_function, cause);
    for (char *character = message; *character; character++) {
        if ((unsigned char)*character < ' ') *character = ' ';
    }
    failures++;
    return status;
}

uint64_t iop_failure_count(void) {
    return failures;
}

const char *iop_last_error(void) {
    return message;
}

iop_kept_error iop_keep_error(void) {
    iop_kept_error kept;
    memcpy(kept.text, message, sizeof message);
    return kept;
}

static size_t size_of(const void *versioned) {
    size_t size;
    memcpy(&size, versioned, sizeof size);
    return size;
}

iop_status iop_struct_check_output(const char *name, const void *theirs) {
    IOP_REQUIRE(theirs, "%s is NULL", name);
    const size_t size = size_of(theirs);
    IOP_REQUIRE(size >= sizeof(size_t) && size <= LARGEST_STRUCT && size % sizeof(size_t) == 0,
                "%s.struct_size is %zu, expected the struct's sizeof", name, size);
    return IOP_OK;
}

iop_status iop_struct_read(const char *name, const void *theirs, void *ours, size_t size) {
    IOP_TRY(iop_struct_check_output(name, theirs));
    const size_t their_size = size_of(theirs);
    for (size_t offset = size; offset < their_size; offset++) {
        if (((const char *)theirs)[offset] != 0)
            return iop_fail(IOP_ERR_UNSUPPORTED,
                            "%s.struct_size is %zu and byte %zu is set, but version %s knows only %zu bytes", name,
                            their_size, offset, iop_version(), size);
    }
    if (their_size < size) memset((char *)ours + their_size, 0, size - their_size);
    memcpy(ours, theirs, their_size < size ? their_size : size);
    memcpy(ours, &size, sizeof size);
    return IOP_OK;
}

void iop_struct_write(void *theirs, const void *ours, size_t size) {
    const size_t their_size = size_of(theirs);
    if (their_size > size) memset((char *)theirs + size, 0, their_size - size);
    memcpy(theirs, ours, their_size < size ? their_size : size);
    memcpy(theirs, &their_size, sizeof their_size);
}
