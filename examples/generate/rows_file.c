#include "rows_file.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char partial_paths[MAX_ROWS_FILES][PATH_MAX]; /* here, for the signal handler */

static bool refuse(const rows_file *file, problem *why) {
    return FAIL(why, "cannot write %s: %s", file->name, strerror(errno));
}

static void remove_partial_and_die(int number) {
    for (size_t i = 0; i < MAX_ROWS_FILES; i++)
        unlink(partial_paths[i]);
    signal(number, SIG_DFL);
    raise(number);
}

static void clean_up_on_signals(void) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    for (size_t i = 0; i < COUNT(fatal); i++) {
        if (signal(fatal[i], remove_partial_and_die) == SIG_IGN) signal(fatal[i], SIG_IGN);
    }
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
}

static bool partials_coincide(void) {
    struct stat a, b;
    return stat(partial_paths[0], &a) == 0 && stat(partial_paths[1], &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static bool open_partial(rows_file *file, problem *why) {
    file->partial = partial_paths[partial_paths[0][0] != '\0'];
    const int length = snprintf(file->partial, PATH_MAX, "%s.%ld.partial", file->target, (long)getpid());
    if (length >= PATH_MAX) return FAIL(why, "cannot write %s: the path is too long", file->name);
    clean_up_on_signals();
    file->stream = fopen(file->partial, "wb");
    if (!file->stream) return refuse(file, why);
    return !partials_coincide() || FAIL(why, "cannot write %s: another output goes to the same file", file->name);
}

bool rows_file_open(rows_file *file, const char *path, int64_t width, problem *why) {
    *file = (rows_file){.name = path, .width = (size_t)width};
    if (!path) return true;
    struct stat status;
    const bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        file->stream = fopen(path, "wb");
        return file->stream || refuse(file, why);
    }
    if (exists && access(path, W_OK) != 0) return refuse(file, why);
    file->target = exists ? realpath(path, NULL) : strdup(path);
    if (!file->target) return refuse(file, why);
    if (!open_partial(file, why)) return false;
    return !exists || fchmod(fileno(file->stream), status.st_mode & ACCESSPERMS) == 0 || refuse(file, why);
}

static bool seek(rows_file *file, int64_t row, problem *why) {
    const off_t offset = (off_t)((size_t)row * file->width * sizeof(float));
    const bool found = row == file->next_row || fseeko(file->stream, offset, SEEK_SET) == 0 || refuse(file, why);
    file->next_row = row + 1;
    return found;
}

bool rows_file_takes_any_order(const rows_file *file, problem *why) {
    return !file->stream || ftello(file->stream) >= 0 ||
           FAIL(why, "cannot write %s: it is a pipe, but requests finish in any order", file->name);
}

bool rows_file_write(rows_file *file, int64_t row, const float *values, problem *why) {
    if (!file->stream || failed(why) || !seek(file, row, why)) return !failed(why);
    static const float missing = NAN;
    size_t written = values ? fwrite(values, sizeof *values, file->width, file->stream) : 0;
    while (!values && written < file->width && fwrite(&missing, sizeof missing, 1, file->stream) == 1)
        written++;
    return written == file->width || refuse(file, why);
}

bool rows_file_flush(rows_file *file, problem *why) {
    return !file->stream || fflush(file->stream) == 0 || refuse(file, why);
}

bool rows_file_close(rows_file *file, problem *why) {
    if (file->stream && fclose(file->stream) != 0) refuse(file, why);
    if (file->stream && file->target) {
        if (!failed(why) && rename(file->partial, file->target) != 0) refuse(file, why);
        if (failed(why)) unlink(file->partial);
    }
    if (file->partial) file->partial[0] = '\0';
    free(file->target);
    *file = (rows_file){0};
    return !failed(why);
}
