/* The file of --requests: a job for each line. */
#ifndef GENERATE_REQUEST_FILE_H
#define GENERATE_REQUEST_FILE_H

#include "job.h"
#include "line_reader.h"

typedef struct request_file {
    line_reader lines;
    const model_config *config;
    iop_context *ctx;
    int64_t new_tokens; /* for a line that does not say */
    int64_t lines_read, jobs_made;
    line_status status; /* of the last line read, which waits here while blank ones before it become jobs */
    char *line;
    size_t length;
} request_file;

/* Close `lines` whatever the result. */
bool request_file_open(request_file *file, const char *path, const model_config *config, int64_t max_length,
                       int64_t new_tokens, iop_comm *comm, arena *memory);

/* The next line's job, which has failed if the line is bad. Blank lines at the end are not requests. NULL at the end,
 * after a failure, or if no line has come yet and it is not to wait. */
job *request_file_next(request_file *file, bool waits);

#endif
