/* A request as the user wrote it, with all the memory that it needs. */
#ifndef GENERATE_JOB_H
#define GENERATE_JOB_H

#include "media_file.h"
#include "serve/request.h"

#define MAX_TOKENS (1 << 24)

typedef struct job {
    request r; /* whose `user` is the job, and whose `why` takes every failure */
    arena memory;
    media_file media;
    int64_t line;      /* 0 for the command line's */
    int64_t first_row; /* in the files of logits and hidden states */
    int64_t row_count, rows_written;
    struct job *next;
} job;

/* NULL if memory runs out, which `why` records. */
job *job_create(iop_context *ctx, int64_t new_tokens, problem *why);

/* NULL is allowed. */
void job_destroy(job *j);

/* `ids` are separated by commas; `of` names them in a failure, as in " of --tokens". `media_path` may be NULL. */
bool job_read_prompt(job *j, const char *ids, const char *of, const char *media_path, const model_config *config);

/* Reads a line of --requests, such as "1,2,3; max-new=8; media=cat.safetensors", which it cuts up. */
bool job_read_line(job *j, char *line, size_t length, const model_config *config);

bool is_blank(const char *line, size_t length);

#endif
