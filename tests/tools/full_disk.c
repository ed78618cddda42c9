/* Preloaded, it gives a program a disk that fills in the middle of a write. With UNNAMED_FILES=no, that disk also lacks
 * O_TMPFILE, as NFS does. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REPLACES(symbol) __asm__(symbol) __attribute__((visibility("default")))

ssize_t write_until_full(int file, const void *bytes, size_t size) REPLACES("write");
int open_maybe_unnamed(int folder, const char *path, int flags, ...) REPLACES("openat");

ssize_t write_until_full(int file, const void *bytes, size_t size) {
    static size_t room = 100000;
    if (file > STDERR_FILENO) {
        if (room == 0) return errno = ENOSPC, -1;
        size = size < room ? size : room;
        room -= size;
    }
    return syscall(SYS_write, file, bytes, size);
}

int open_maybe_unnamed(int folder, const char *path, int flags, ...) {
    const char *unnamed = getenv("UNNAMED_FILES");
    if ((flags & O_TMPFILE) == O_TMPFILE && unnamed && strcmp(unnamed, "no") == 0) return errno = EOPNOTSUPP, -1;
    return (int)syscall(SYS_openat, folder, path, flags, 0666);
}
