/* A device address is reserved but inaccessible. The bytes lie elsewhere, where only tasks look. */
#include <sys/mman.h>

#include "accelerator/stub/device.h"

#define LARGEST_ALLOCATION (UINT64_C(64) << 30)
#define LARGEST_POISONED (UINT64_C(8) << 20) /* so that large caches cost only the pages that are used */

typedef struct allocation {
    struct allocation *next;
    stub_side side;
    void *address;
    size_t size;
    max_align_t bytes[];
} allocation;

static allocation *allocations;

const char *stub_alloc(stub_side side, size_t bytes, void **memory) {
    if (bytes == 0) return "the size is 0";
    allocation *made = bytes <= LARGEST_ALLOCATION ? stub_new(sizeof *made + bytes) : NULL;
    if (!made) return stub_no_memory;
    void *address =
        side == STUB_PINNED ? (void *)made->bytes : mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
        stub_delete(made);
        return stub_no_memory;
    }
    if (bytes <= LARGEST_POISONED) memset(made->bytes, 0xff, bytes);
    stub_lock();
    *made = (allocation){allocations, side, address, bytes};
    allocations = made;
    stub_unlock();
    *memory = address;
    return NULL;
}

static allocation **link_to_holder(const void *memory) {
    allocation **link = &allocations;
    while (*link && (uintptr_t)memory - (uintptr_t)(*link)->address >= (*link)->size)
        link = &(*link)->next;
    return link;
}

const char *stub_free(stub_side side, void *memory) {
    stub_lock();
    allocation **link = link_to_holder(memory), *freed = *link;
    const bool known = freed && freed->address == memory && freed->side == side;
    if (known) *link = freed->next;
    stub_unlock();
    if (!known) return "this memory was not allocated here";
    if (side == STUB_ON_DEVICE) munmap(memory, freed->size);
    stub_delete(freed);
    return NULL;
}

stub_side stub_side_of(const void *memory) {
    stub_lock();
    const allocation *holder = *link_to_holder(memory);
    const stub_side side = holder ? holder->side : STUB_PAGEABLE;
    stub_unlock();
    return side;
}

void *stub_resolve(const void *memory, size_t bytes) {
    stub_lock();
    allocation *holder = *link_to_holder(memory);
    const size_t offset = holder ? (uintptr_t)memory - (uintptr_t)holder->address : 0;
    const bool held = holder && holder->side == STUB_ON_DEVICE && bytes <= holder->size - offset;
    stub_unlock();
    return held ? (char *)holder->bytes + offset : NULL;
}
