#include "mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool map_descriptor(mapped_file *file, int descriptor, problem *why) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return FAIL(why, "%s", strerror(errno));
    if (S_ISDIR(status.st_mode)) return FAIL(why, "a folder, expected a file");
    if (!S_ISREG(status.st_mode)) return FAIL(why, "not a regular file");
    if (status.st_size == 0) return true; /* mmap refuses an empty range */
    const void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) return FAIL(why, "cannot be mapped: %s", strerror(errno));
    *file = (mapped_file){bytes, (size_t)status.st_size};
    return true;
}

bool map_file(mapped_file *file, const char *path, problem *why) {
    *file = (mapped_file){"", 0};
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return FAIL(why, "%s", strerror(errno));
    const bool mapped = map_descriptor(file, descriptor, why);
    close(descriptor);
    return mapped;
}

void unmap_file(mapped_file *file) {
    if (file->size > 0) munmap((void *)file->bytes, file->size);
    *file = (mapped_file){0};
}
