/* The allocator of a test that links the static library with --wrap: it counts, and fails when told to. cJSON's
 * allocations go through it too. Those of libc, hwloc and OpenMP do not. */
#ifndef TEST_ALLOCATOR_H
#define TEST_ALLOCATOR_H

#include <stdbool.h>
#include <stdint.h>

int64_t live_allocations(void);

/* Fails one allocation, after that many have succeeded. */
void fail_allocation_after(int64_t count);

/* Returns whether that failure happened, and stops failing. */
bool stop_failing(void);

#endif
