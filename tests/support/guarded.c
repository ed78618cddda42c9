#include "guarded.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "expect.h"

size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t slack_of(size_t size) {
    return (page_size() - size % page_size()) % page_size();
}

static unsigned char *first_page(const guarded *memory) {
    return memory->bytes - (memory->edge == GUARD_AFTER ? slack_of(memory->size) : 0);
}

void *reserve_pages(size_t size) {
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EXPECT(mapping != MAP_FAILED, "cannot reserve %zu bytes", size);
    return mapping;
}

void open_pages(void *first, size_t size) {
    if (size == 0) return; /* qemu refuses an empty range */
    const size_t lead = (uintptr_t)first % page_size();
    EXPECT(mprotect((char *)first - lead, lead + size, PROT_READ | PROT_WRITE) == 0, "cannot open %zu bytes", size);
}

guarded guarded_alloc(size_t size, guard_edge edge) {
    const size_t usable = size + slack_of(size);
    unsigned char *first = (unsigned char *)reserve_pages(usable + 2 * page_size()) + page_size();
    open_pages(first, usable);
    memset(first, POISON, usable);
    return (guarded){first + (edge == GUARD_AFTER ? slack_of(size) : 0), size, edge};
}

void guarded_free(guarded *memory) {
    if (!memory->bytes) return;
    munmap(first_page(memory) - page_size(), memory->size + slack_of(memory->size) + 2 * page_size());
    memory->bytes = NULL;
}

bool is_poison(const void *bytes, size_t size) {
    const unsigned char *first = bytes;
    return size == 0 || (first[0] == POISON && memcmp(first, first + 1, size - 1) == 0);
}

bool guarded_slack_is_intact(const guarded *memory) {
    const unsigned char *slack = memory->edge == GUARD_AFTER ? first_page(memory) : memory->bytes + memory->size;
    return is_poison(slack, slack_of(memory->size));
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    EXPECT(memory, "no memory for %zu items of %zu bytes", count, size);
    return memory;
}
