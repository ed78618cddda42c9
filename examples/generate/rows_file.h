/* A file of raw f32 rows. It is written under another name and renamed when complete, so it is whole or as it was. */
#ifndef GENERATE_ROWS_FILE_H
#define GENERATE_ROWS_FILE_H

#include <stdio.h>

#include "problem.h"

#define MAX_ROWS_FILES 2 /* open at once */

typedef struct rows_file {
    const char *name; /* as the user gave it */
    char *target;     /* with links resolved; NULL for a pipe or a device, which is written directly */
    char *partial;
    FILE *stream;
    size_t width;
    int64_t next_row;
} rows_file;

/* Without a path, the file takes rows and keeps none. Close it whatever the result. */
bool rows_file_open(rows_file *file, const char *path, int64_t width, problem *why);

/* Fails for a pipe. */
bool rows_file_takes_any_order(const rows_file *file, problem *why);

/* Without `values`, the row is NaN. */
bool rows_file_write(rows_file *file, int64_t row, const float *values, problem *why);
bool rows_file_flush(rows_file *file, problem *why);

/* Keeps the file only if `why` holds no failure. A zeroed file is allowed. */
bool rows_file_close(rows_file *file, problem *why);

#endif
