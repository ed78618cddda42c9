/* A snapshot as the bytes of a case file. */
#ifndef IOP_TRACE_CASE_WRITER_H
#define IOP_TRACE_CASE_WRITER_H

#include <sys/uio.h>

#include "trace/snapshot.h"

typedef struct iop_case_bytes {
    struct iovec *pieces; /* they last as long as the snapshot and this */
    size_t count;
    int64_t size;
    char *header;
} iop_case_bytes;

/* Release `file` whatever the result. */
bool iop_lay_out_case(iop_snapshot *s, const char *kernel, iop_case_bytes *file);
void iop_release_case(iop_case_bytes *file);

/* Hands `value` to an object or, without a name, to an array. NULL for either is a failed allocation. */
void iop_add_param(iop_snapshot *s, cJSON *parent, const char *name, cJSON *value);

/* A number if `count` is 1, else an array. */
cJSON *iop_json_integers(const int64_t *values, int32_t count);

#endif
