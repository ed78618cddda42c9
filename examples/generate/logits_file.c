#include "logits_file.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char partial_path[PATH_MAX];

static bool refuse(const logits_file *file, problem *why) {
    return FAIL(why, "cannot write %s: %s", file->name, strerror(errno));
}

static void remove_partial_and_die(int number) {
    unlink(partial_path);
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

static bool open_partial(logits_file *file, problem *why) {
    const int length = snprintf(partial_path, sizeof partial_path, "%s.%ld.partial", file->target, (long)getpid());
    if (length >= (int)sizeof partial_path) return FAIL(why, "cannot write %s: the path is too long", file->name);
    clean_up_on_signals();
    file->stream = fopen(partial_path, "wb");
    return file->stream || refuse(file, why);
}

bool logits_file_open(logits_file *file, const char *path, problem *why) {
    *file = (logits_file){.name = path};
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

bool logits_file_write(logits_file *file, const float *values, size_t count, problem *why) {
    return fwrite(values, sizeof *values, count, file->stream) == count || refuse(file, why);
}

bool logits_file_close(logits_file *file, problem *why) {
    if (file->stream && fclose(file->stream) != 0) refuse(file, why);
    if (file->stream && file->target) {
        if (!failed(why) && rename(partial_path, file->target) != 0) refuse(file, why);
        if (failed(why)) unlink(partial_path);
    }
    free(file->target);
    *file = (logits_file){0};
    return !failed(why);
}
