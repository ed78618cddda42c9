#include "line_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define NOTHING_YET (-1)

bool line_reader_open(line_reader *reader, const char *path, size_t longest_line, iop_comm *comm, arena *memory) {
    const bool standard = strcmp(path, "-") == 0;
    iop_comm_info info = {.struct_size = sizeof info};
    if (comm) iop_comm_get_info(comm, &info);
    *reader = (line_reader){.name = standard ? "standard input" : path,
                            .descriptor = standard || info.rank > 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
                            .comm = comm,
                            .rank = info.rank,
                            /* The other ranks must hear from an idle rank 0 well within their timeout. */
                            .patience = comm ? (int)(1000 * fmin(1, info.timeout / 4)) : -1,
                            .capacity = longest_line + 1,
                            .why = memory->why};
    if (reader->descriptor < 0) return FAIL(reader->why, "%s: %s", path, strerror(errno));
    reader->buffer = arena_host(memory, reader->capacity + 1, 1);
    return reader->buffer != NULL;
}

void line_reader_close(line_reader *reader) {
    if (reader->descriptor > STDIN_FILENO) close(reader->descriptor);
    *reader = (line_reader){0};
}

/* Reads behind `end`, and returns the bytes, 0 at the end, or NOTHING_YET. */
static int64_t read_some(line_reader *reader, bool waits) {
    struct pollfd input = {.fd = reader->descriptor, .events = POLLIN};
    if (poll(&input, 1, waits ? reader->patience : 0) <= 0) return NOTHING_YET;
    const ssize_t count = read(reader->descriptor, reader->buffer + reader->end, reader->capacity - reader->end);
    if (count < 0 && errno != EINTR && errno != EAGAIN)
        problem_record(reader->why, IOP_ERR_INVALID, "%s: %s", reader->name, strerror(errno));
    return count < 0 ? NOTHING_YET : count;
}

static void share_with_ranks(const line_reader *reader, iop_tensor tensor) {
    const iop_comm_broadcast_args args = {.struct_size = sizeof args, .out = tensor};
    if (reader->comm && !failed(reader->why)) succeeded(reader->why, iop_comm_broadcast(reader->comm, &args, NULL));
}

/* Returns false if nothing has come yet. */
static bool fill(line_reader *reader, bool waits) {
    memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
    reader->end -= reader->start;
    reader->start = 0;
    if (reader->end == reader->capacity) {
        reader->skipping = true;
        reader->end = 0;
    }
    int64_t count = reader->rank == 0 ? read_some(reader, waits) : NOTHING_YET;
    share_with_ranks(reader, iop_tensor_1d(&count, IOP_I64, 1));
    if (count == NOTHING_YET) return false;
    share_with_ranks(reader, iop_tensor_1d(reader->buffer + reader->end, IOP_U8, count));
    reader->end += (size_t)count;
    reader->exhausted = count == 0;
    return true;
}

line_status line_reader_next(line_reader *reader, bool waits, char **line, size_t *length) {
    while (!failed(reader->why)) {
        const size_t held = reader->end - reader->start;
        *line = reader->buffer + reader->start;
        const char *newline = memchr(*line, '\n', held);
        if (newline || (reader->exhausted && (held > 0 || reader->skipping))) {
            const line_status status = reader->skipping ? LINE_TOO_LONG : LINE_READ;
            *length = newline ? (size_t)(newline - *line) : held;
            (*line)[*length] = '\0';
            reader->start += *length + (newline != NULL);
            reader->skipping = false;
            return status;
        }
        if (reader->exhausted) break;
        if (!fill(reader, waits) && !waits) return LINE_NOT_YET;
    }
    return LINE_END;
}
