#include "request_file.h"

#include <limits.h>
#include <string.h>

#define BYTES_PER_TOKEN 16 /* twice what an id of seven digits and its comma take */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool request_file_open(request_file *file, const char *path, const model_config *config, int64_t max_length,
                       int64_t new_tokens, iop_comm *comm, arena *memory) {
    *file = (request_file){.config = config, .ctx = memory->ctx, .new_tokens = new_tokens, .status = LINE_NOT_YET};
    return line_reader_open(&file->lines, path, (size_t)max_length * BYTES_PER_TOKEN + PATH_MAX, comm, memory);
}

static void skip_byte_order_mark(request_file *file) {
    const size_t mark = strlen(BYTE_ORDER_MARK);
    if (strncmp(file->line, BYTE_ORDER_MARK, mark) != 0) return;
    file->line += mark;
    file->length -= mark;
}

/* Reads up to a line that is not blank. */
static void read_ahead(request_file *file, bool waits) {
    while (file->status == LINE_NOT_YET) {
        file->status = line_reader_next(&file->lines, waits, &file->line, &file->length);
        if (file->status == LINE_NOT_YET || file->status == LINE_END) return;
        file->lines_read++;
        skip_byte_order_mark(file);
        if (file->status == LINE_READ && is_blank(file->line, file->length)) file->status = LINE_NOT_YET;
    }
}

job *request_file_next(request_file *file, bool waits) {
    read_ahead(file, waits);
    if (file->status == LINE_NOT_YET || file->status == LINE_END) return NULL;
    job *j = job_create(file->ctx, file->new_tokens, file->lines.why);
    if (!j) return NULL;
    j->line = ++file->jobs_made;
    if (j->line < file->lines_read) {
        problem_record(&j->r.why, IOP_ERR_INVALID, "the line is empty, expected token ids");
        return j;
    }
    if (file->status == LINE_READ) {
        job_read_line(j, file->line, file->length, file->config);
    } else {
        problem_record(
            &j->r.why, IOP_ERR_INVALID,
            "the line has more than %zu bytes: its prompt is larger than the whole cache, or than --max-length",
            file->lines.capacity - 1);
    }
    file->status = LINE_NOT_YET;
    return j;
}
