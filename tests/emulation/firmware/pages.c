#include <sys/mman.h>

#include "firmware.h"

enum { ROOT_AT = 0x1000, DIRECTORY_AT = 0x3000, PAGES = RAM_END / PAGE };
enum { PRESENT = 1, WRITABLE = 2, TAKEN = 1 << 9 /* a bit that the CPU ignores */ };

static uint64_t *entries(void) {
    return at(PAGE_TABLES_AT);
}

static void set_entries(uint64_t address, uint64_t size, uint64_t flags) {
    for (uint64_t page = address / PAGE; page * PAGE < address + size && page < PAGES; page++)
        entries()[page] = page * PAGE | flags;
    __asm__ volatile("mov %0, %%cr3" : : "r"((uint64_t)ROOT_AT) : "memory");
}

void protect_pages(uint64_t address, uint64_t size, uint64_t protection) {
    set_entries(address, size, TAKEN | (protection ? PRESENT : 0) | (protection & PROT_WRITE ? WRITABLE : 0));
}

void free_pages(uint64_t address, uint64_t size) {
    set_entries(address, size, 0);
}

void map_all_pages(void) {
    protect_pages(PAGE, RAM_END - PAGE, PROT_WRITE);
    for (uint64_t table = 0; table < PAGES / 512; table++)
        ((uint64_t *)at(DIRECTORY_AT))[table] = (PAGE_TABLES_AT + table * PAGE) | PRESENT | WRITABLE;
    protect_pages(0, PAGE, PROT_NONE);
}

/* The search goes on from where the last one ended. */
uint64_t allocate_pages(uint64_t size) {
    static uint64_t page;
    uint64_t run = 0;
    for (int tried = 0; tried < 2 * PAGES; tried++) {
        page = (page + 1) % PAGES;
        run = entries()[page] & TAKEN ? 0 : run + 1;
        if (run && run * PAGE >= size) return (page + 1 - run) * PAGE;
    }
    return 0;
}
