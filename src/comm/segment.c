#include "comm/segment.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/tensor_access.h"
#include "error.h"

_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "atomics that take a lock do not work between processes");

iop_segment iop_segment_layout(int32_t regions, int64_t buffer_bytes) {
    const int64_t bytes = (int64_t)sizeof(iop_control) + 2 * buffer_bytes;
    return (iop_segment){
        .region_bytes = iop_round_up(bytes, sysconf(_SC_PAGESIZE)), .regions = regions, .lock_file = -1};
}

static iop_status no_room(const iop_segment *segment, const char *folder, int error) {
    return iop_fail(IOP_ERR_NO_MEMORY, "cannot reserve %" PRId64 " bytes in %.200s for %d ranks: %s",
                    iop_segment_bytes(segment), folder, segment->regions, strerror(error));
}

static int open_unnamed(const char *folder) {
    int file = open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return file;
    char path[PATH_MAX + 32]; /* some sandboxes lack O_TMPFILE */
    (void)snprintf(path, sizeof path, "%s/inferop-XXXXXX", folder);
    file = mkostemp(path, O_CLOEXEC);
    if (file >= 0) unlink(path);
    return file;
}

iop_status iop_segment_create_file(const iop_segment *segment, const char *folder, int *file) {
    struct rlimit largest; /* going past it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && largest.rlim_cur < (rlim_t)iop_segment_bytes(segment))
        return no_room(segment, folder, EFBIG);
    *file = open_unnamed(folder);
    if (*file < 0 || ftruncate(*file, iop_segment_bytes(segment)) != 0) return no_room(segment, folder, errno);
    return IOP_OK;
}

static struct flock lock_of(int32_t index) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

/* The system drops a lock when its holder ends, which works across PID namespaces and for zombies. A lock belongs to
 * an opening of the file, and the ranks share the one that was handed round. Without /proc, only timeouts are left. */
static void take_lock(iop_segment *segment, int file, int32_t own) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    segment->lock_file = open(path, O_RDWR | O_CLOEXEC);
    struct flock lock = lock_of(own);
    if (segment->lock_file >= 0 && fcntl(segment->lock_file, F_OFD_SETLK, &lock) == 0)
        atomic_store(&iop_region(segment, own)->holds_lock, 1);
}

iop_status iop_segment_attach(iop_segment *segment, const char *folder, int file, int32_t own) {
    int error;
    do {
        error = posix_fallocate(file, own * segment->region_bytes, segment->region_bytes);
    } while (error == EINTR);
    if (error) return no_room(segment, folder, error);
    void *base = mmap(NULL, (size_t)iop_segment_bytes(segment), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (base == MAP_FAILED) return no_room(segment, folder, errno);
    segment->base = base;
    take_lock(segment, file, own);
    return IOP_OK;
}

iop_status iop_segment_allocate(iop_segment *segment) {
    const size_t bytes = (size_t)iop_segment_bytes(segment);
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) return iop_fail(IOP_ERR_NO_MEMORY, "cannot allocate %zu bytes of buffers", bytes);
    segment->base = base;
    return IOP_OK;
}

bool iop_segment_is_abandoned(const iop_segment *segment, int32_t index) {
    struct flock lock = lock_of(index);
    return segment->lock_file >= 0 && atomic_load(&iop_region(segment, index)->holds_lock) &&
           fcntl(segment->lock_file, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void iop_segment_release(iop_segment *segment) {
    if (segment->base) munmap(segment->base, (size_t)iop_segment_bytes(segment));
    if (segment->lock_file >= 0) close(segment->lock_file);
    segment->base = NULL;
    segment->lock_file = -1;
}
