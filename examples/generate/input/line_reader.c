#include "line_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

bool line_reader_open(line_reader *reader, const char *path, size_t longest_line, arena *memory) {
    const bool standard = strcmp(path, "-") == 0;
    *reader = (line_reader){.name = standard ? "standard input" : path,
                            .descriptor = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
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

/* Returns false if nothing has come yet. */
static bool fill(line_reader *reader, bool waits) {
    struct pollfd input = {.fd = reader->descriptor, .events = POLLIN};
    if (poll(&input, 1, waits ? -1 : 0) == 0) return false;
    memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
    reader->end -= reader->start;
    reader->start = 0;
    if (reader->end == reader->capacity) {
        reader->skipping = true;
        reader->end = 0;
    }
    const ssize_t count = read(reader->descriptor, reader->buffer + reader->end, reader->capacity - reader->end);
    if (count < 0 && errno != EINTR && errno != EAGAIN)
        problem_record(reader->why, IOP_ERR_INVALID, "%s: %s", reader->name, strerror(errno));
    if (count > 0) reader->end += (size_t)count;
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
        if (!fill(reader, waits)) return LINE_NOT_YET;
    }
    return LINE_END;
}
