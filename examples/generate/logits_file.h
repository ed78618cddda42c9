/* The --logits file. It is written under another name and renamed when complete, so it is whole or as it was before. */
#ifndef GENERATE_LOGITS_FILE_H
#define GENERATE_LOGITS_FILE_H

#include <stdio.h>

#include "problem.h"

typedef struct logits_file {
    const char *name; /* as the user gave it */
    char *target;     /* with links resolved; NULL for a pipe or a device, which is written directly */
    FILE *stream;
} logits_file;

/* One at a time. Close it whatever the result. */
bool logits_file_open(logits_file *file, const char *path, problem *why);
bool logits_file_write(logits_file *file, const float *values, size_t count, problem *why);

/* Keeps the file only if `why` holds no failure. A zeroed file is allowed. */
bool logits_file_close(logits_file *file, problem *why);

#endif
