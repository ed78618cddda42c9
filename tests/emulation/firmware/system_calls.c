/* As much of Linux as the dynamic loader and a test need: memory, output, and the image's files, which are read-only.
 */
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "firmware.h"

enum { FIRST_DESCRIPTOR = 3, DESCRIPTORS = 64 };

static struct {
    const image_file *file;
    uint64_t position;
} descriptors[DESCRIPTORS];

bool tiles_permitted;

static const image_file *find_file(const char *path) {
    for (const image_file *file = image()->files; file < image()->files + image()->file_count; file++) {
        size_t i = 0;
        while (path[i] && path[i] == file->path[i])
            i++;
        if (path[i] == file->path[i]) return file;
    }
    return NULL;
}

static const image_file *file_of(uint64_t descriptor) {
    return (uint32_t)descriptor < DESCRIPTORS ? descriptors[(uint32_t)descriptor].file : NULL;
}

static int64_t open_file(const char *path) {
    for (int descriptor = FIRST_DESCRIPTOR; descriptor < DESCRIPTORS; descriptor++) {
        if (descriptors[descriptor].file) continue;
        descriptors[descriptor].file = find_file(path);
        descriptors[descriptor].position = 0;
        return descriptors[descriptor].file ? descriptor : -ENOENT;
    }
    return -EMFILE;
}

static int64_t close_file(uint64_t descriptor) {
    if (!file_of(descriptor)) return -EBADF;
    descriptors[(uint32_t)descriptor].file = NULL;
    return 0;
}

static int64_t read_at(const image_file *file, void *to, uint64_t size, uint64_t offset) {
    if (!file) return -EBADF;
    if (offset >= file->size) return 0;
    if (size > file->size - offset) size = file->size - offset;
    __builtin_memcpy(to, file->bytes + offset, size);
    return size;
}

static int64_t read_on(uint64_t descriptor, void *to, uint64_t size) {
    if (!file_of(descriptor)) return -EBADF;
    uint64_t *position = &descriptors[(uint32_t)descriptor].position;
    const int64_t count = read_at(file_of(descriptor), to, size, *position);
    *position += count;
    return count;
}

static int64_t describe(const image_file *file, struct stat *to) {
    if (!file) return -ENOENT;
    *to = (struct stat){.st_dev = 1, .st_ino = (uint64_t)file, .st_mode = S_IFREG | 0555, .st_size = file->size};
    return 0;
}

static int64_t write_parts(const struct iovec *parts, uint64_t count) {
    int64_t total = 0;
    for (; count--; parts++) {
        print_bytes(parts->iov_base, parts->iov_len);
        total += parts->iov_len;
    }
    return total;
}

static int64_t map(uint64_t address, uint64_t size, uint64_t protection, uint64_t flags, uint64_t descriptor,
                   uint64_t offset) {
    const image_file *file = flags & MAP_ANONYMOUS ? NULL : file_of(descriptor);
    if (!file && !(flags & MAP_ANONYMOUS)) return -EBADF;
    size = (size + PAGE - 1) / PAGE * PAGE;
    if (!(flags & MAP_FIXED)) address = allocate_pages(size);
    if (!address) return -ENOMEM;
    protect_pages(address, size, PROT_WRITE);
    __builtin_memset(at(address), 0, size);
    if (file) read_at(file, at(address), size, offset);
    if (file == image()->files && (protection & PROT_EXEC)) {
        set_traps(at(address), offset, size); /* which need the pages to stay writable */
    } else {
        protect_pages(address, size, protection);
    }
    return address;
}

static int64_t control_architecture(uint64_t code, uint64_t argument) {
    const uint64_t set_fs = 0x1002, request_permission = 0x1023, tile_data = 18;
    if (code == set_fs) {
        write_msr(0xc0000100, argument);
        return 0;
    }
    if (code != request_permission || argument != tile_data || !image()->extended) return -EINVAL;
    tiles_permitted = !image()->tile_error;
    return -(int64_t)image()->tile_error;
}

static int64_t dispatch(const uint64_t *registers) {
    const uint64_t a = registers[RDI], b = registers[RSI], c = registers[RDX], d = registers[R10];
    switch (registers[RAX]) {
    case SYS_openat: return open_file(at(b));
    case SYS_close: return close_file(a);
    case SYS_read: return read_on(a, at(b), c);
    case SYS_pread64: return read_at(file_of(a), at(b), c, d);
    case SYS_fstat: return describe(file_of(a), at(b));
    case SYS_newfstatat: return describe(*(const char *)at(b) ? find_file(at(b)) : file_of(a), at(c));
    case SYS_write: return write_parts(&(struct iovec){at(b), c}, 1);
    case SYS_writev: return write_parts(at(b), c);
    case SYS_brk: return 0; /* no room, so malloc turns to mmap */
    case SYS_mmap: return map(a, b, c, d, registers[R8], registers[R9]);
    case SYS_mprotect: protect_pages(a, b, c); return 0;
    case SYS_munmap: free_pages(a, b); return 0;
    case SYS_arch_prctl: return control_architecture(a, b);
    case SYS_tgkill: shut_down(128 + (int)c);
    case SYS_exit_group: shut_down((int)a);
    default: return -ENOSYS;
    }
}

void on_system_call(frame *f) {
    current_instruction = at(f->registers[RCX]);
    f->registers[RAX] = dispatch(f->registers);
}
