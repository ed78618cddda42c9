#include "allocator.h"

#include <cJSON.h>
#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>

static atomic_int_least64_t live, until_failure = -1;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size), *__wrap_realloc(void *memory, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size),
    __wrap_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory), __wrap_free(void *memory);

static bool must_fail(void) {
    if (until_failure < 0 || until_failure-- != 0) return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *memory) {
    live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t size) {
    return must_fail() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size) {
    return must_fail() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size) {
    if (!memory) return __wrap_malloc(size);
    return must_fail() ? NULL : __real_realloc(memory, size);
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    const int error = must_fail() ? ENOMEM : __real_posix_memalign(memory, alignment, size);
    live += error == 0;
    return error;
}

void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}

__attribute__((constructor)) static void serve_cjson(void) {
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, __wrap_free});
}
/* NOLINTEND(bugprone-reserved-identifier) */

int64_t live_allocations(void) {
    return live;
}

void fail_allocation_after(int64_t count) {
    until_failure = count;
}

bool stop_failing(void) {
    return atomic_exchange(&until_failure, -1) < 0;
}
