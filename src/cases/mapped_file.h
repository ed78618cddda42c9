/* A whole file, mapped read-only. Nothing else in this folder needs a file system. */
#ifndef CASES_MAPPED_FILE_H
#define CASES_MAPPED_FILE_H

#include "problem.h"

typedef struct mapped_file {
    const char *bytes;
    size_t size;
} mapped_file;

/* A failure's message leaves naming the path to the caller. */
bool map_file(mapped_file *file, const char *path, problem *why);

/* A zeroed file is allowed. */
void unmap_file(mapped_file *file);

#endif
