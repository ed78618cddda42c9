/* Preloaded, it gives a program a disk that fills in the middle of a write. With UNNAMED_FILES=no, that disk also lacks
 * O_TMPFILE, as NFS does. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) ssize_t
write(int file, const void *bytes, size_t size) { /* NOLINT(readability-inconsistent-*): glibc's are reserved */
    static size_t room = 100000;
    if (file > STDERR_FILENO) {
        if (room == 0) return errno = ENOSPC, -1;
        size = size < room ? size : room;
        room -= size;
    }
    return syscall(SYS_write, file, bytes, size);
}

__attribute__((visibility("default"))) int openat(int folder, const char *path, int flags,
                                                  ...) { /* NOLINT(readability-inconsistent-*) */
    const char *unnamed = getenv("UNNAMED_FILES");
    if ((flags & O_TMPFILE) == O_TMPFILE && unnamed && strcmp(unnamed, "no") == 0) return errno = EOPNOTSUPP, -1;
    return (int)syscall(SYS_openat, folder, path, flags, 0666);
}
