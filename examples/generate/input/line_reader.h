/* The lines of a file or a pipe, in a buffer of fixed size. */
#ifndef GENERATE_LINE_READER_H
#define GENERATE_LINE_READER_H

#include "arena.h"

typedef enum line_status { LINE_READ, LINE_TOO_LONG, LINE_NOT_YET, LINE_END } line_status;

typedef struct line_reader {
    const char *name;
    int descriptor;
    iop_comm *comm; /* may be NULL */
    int32_t rank;
    int patience; /* the milliseconds of one wait for input; -1 is no limit */
    char *buffer;
    size_t capacity, start, end;
    bool skipping, exhausted;
    problem *why;
} line_reader;

/* The path "-" is standard input. With a `comm`, rank 0 reads and all ranks get the same lines at the same calls. Close
 * it whatever the result; a zeroed reader may be closed too. */
bool line_reader_open(line_reader *reader, const char *path, size_t longest_line, iop_comm *comm, arena *memory);
void line_reader_close(line_reader *reader);

/* The line has a NUL in place of its end, and lasts until the next call. Unless `waits`, a pipe that holds no whole
 * line gives LINE_NOT_YET. A failure is recorded, and gives LINE_END. */
line_status line_reader_next(line_reader *reader, bool waits, char **line, size_t *length);

#endif
