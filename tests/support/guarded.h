/* Memory with one edge against an inaccessible page, so that a stray access faults. */
#ifndef TEST_GUARDED_H
#define TEST_GUARDED_H

#include <stdbool.h>
#include <stddef.h>

/* This byte makes a NaN of every float type and -1 of every signed one. */
#define POISON 0xff

typedef enum guard_edge { GUARD_AFTER, GUARD_BEFORE } guard_edge;

typedef struct guarded {
    unsigned char *bytes;
    size_t size;
    guard_edge edge;
} guarded;

/* The memory is filled with POISON. */
guarded guarded_alloc(size_t size, guard_edge edge);
void guarded_free(guarded *memory);

bool is_poison(const void *bytes, size_t size);

/* Whether the rest of the page at the unguarded edge still holds POISON. */
bool guarded_slack_is_intact(const guarded *memory);

size_t page_size(void);

/* Address space for munmap(), inaccessible until the pages that hold a range of it are opened. Those hold zeros. */
void *reserve_pages(size_t size);
void open_pages(void *first, size_t size);

/* Zeroed memory for free(). Fails the test if there is none. */
void *zeroed(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
