#include "trace/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MODE 0666
#define FOLDER_MODE 0777

/* Writing past this limit would end the process with SIGXFSZ. */
static bool within_file_size_limit(const struct iovec *pieces, size_t count) {
    rlim_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += pieces[i].iov_len;
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes <= limit.rlim_cur;
}

static int write_pieces(int file, const struct iovec *pieces, size_t count) {
    for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
        for (size_t done = 0; done < piece->iov_len;) {
            const ssize_t written = write(file, (const char *)piece->iov_base + done, piece->iov_len - done);
            if (written < 0 && errno == EINTR) continue;
            if (written <= 0) return written < 0 ? errno : ENOSPC;
            done += (size_t)written;
        }
    }
    return 0;
}

/* The file has no name until it is whole, so not even a killed process leaves part of it. */
static int write_unnamed(int folder, const char *name, const struct iovec *pieces, size_t count) {
    const int file = openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, FILE_MODE);
    if (file < 0) return EOPNOTSUPP;
    char itself[32];
    (void)snprintf(itself, sizeof itself, "/proc/self/fd/%d", file);
    int error = write_pieces(file, pieces, count);
    if (!error && linkat(AT_FDCWD, itself, folder, name, AT_SYMLINK_FOLLOW) != 0)
        error = errno == EEXIST ? EEXIST : EOPNOTSUPP;
    close(file);
    return error;
}

/* For file systems without unnamed files. The hidden name also keeps others from claiming the final one. */
static int write_hidden(int folder, const char *name, const struct iovec *pieces, size_t count) {
    char hidden[NAME_MAX + 1];
    (void)snprintf(hidden, sizeof hidden, ".%s.partial", name);
    const int file = openat(folder, hidden, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, FILE_MODE);
    if (file < 0) return errno;
    int error = faccessat(folder, name, F_OK, 0) == 0 ? EEXIST : write_pieces(file, pieces, count);
    if (close(file) != 0 && !error) error = errno;
    if (!error && renameat(folder, hidden, folder, name) != 0) error = errno;
    if (error) unlinkat(folder, hidden, 0);
    return error;
}

int iop_write_whole_file(const char *folder, const char *name, const struct iovec *pieces, size_t count) {
    if (!within_file_size_limit(pieces, count)) return EFBIG;
    const int opened = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0) return errno;
    int error = write_unnamed(opened, name, pieces, count);
    if (error == EOPNOTSUPP) error = write_hidden(opened, name, pieces, count);
    close(opened);
    return error;
}

int iop_make_folders(const char *path) {
    char above[PATH_MAX];
    if (strlen(path) >= sizeof above) return ENAMETOOLONG;
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        (void)snprintf(above, sizeof above, "%.*s", (int)(end - path), path);
        if (mkdir(above, FOLDER_MODE) != 0 && errno != EEXIST) return errno;
    }
    struct stat status;
    if (stat(path, &status) != 0) return errno;
    return S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
}
