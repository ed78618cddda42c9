/* Injected failures, and the objects that a leak would show in. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "accelerator/stub/device.h"

const char stub_no_memory[] = "out of memory";

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static atomic_int_fast64_t live_objects;
static char failing_function[96];
static int64_t calls_to_failure;
static const char *failed_function;

void stub_lock(void) {
    pthread_mutex_lock(&lock);
}

void stub_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void iop_stub_fail(const char *function, int64_t number) {
    stub_lock();
    (void)snprintf(failing_function, sizeof failing_function, "%s", function ? function : "");
    calls_to_failure = number;
    failed_function = NULL;
    stub_unlock();
}

__attribute__((constructor)) static void read_environment(void) {
    const char *text = secure_getenv("IOP_STUB_FAIL");
    if (!text || !*text) return;
    const int length = text[0] >= '0' && text[0] <= '9' ? 0 : (int)strcspn(text, ":");
    (void)snprintf(failing_function, sizeof failing_function, "%.*s", length, text);
    calls_to_failure = text[length] ? strtoll(text + length + (length > 0), NULL, 10) : 1;
}

const char *iop_stub_failed(void) {
    stub_lock();
    const char *function = failed_function;
    stub_unlock();
    return function;
}

bool stub_must_fail(const char *function) {
    stub_lock();
    const bool counts = calls_to_failure > 0 && (!*failing_function || strcmp(function, failing_function) == 0);
    const bool fails = counts && --calls_to_failure == 0;
    if (fails) failed_function = function;
    stub_unlock();
    return fails;
}

int64_t iop_stub_live_objects(void) {
    return live_objects;
}

void *stub_new(size_t bytes) {
    void *object = calloc(1, bytes);
    if (object) live_objects++;
    return object;
}

void stub_delete(const void *object) {
    if (object) live_objects--;
    free((void *)object);
}

typedef struct entry {
    struct entry *next;
    uintptr_t number;
    stub_kind kind;
    max_align_t object[];
} entry;

static entry *entries; /* the latest first */

void *stub_open(stub_kind kind, size_t bytes, void **handle) {
    static uintptr_t numbers;
    entry *opened = stub_new(sizeof *opened + bytes);
    if (!opened) return NULL;
    stub_lock();
    *opened = (entry){entries, ++numbers, kind};
    entries = opened;
    stub_unlock();
    *handle = (void *)opened->number;
    return opened->object;
}

/* The link to the first entry that is no later than `number`. */
static entry **link_from(uintptr_t number) {
    entry **link = &entries;
    while (*link && (*link)->number > number)
        link = &(*link)->next;
    return link;
}

void *stub_find(stub_kind kind, const void *handle) {
    stub_lock();
    entry *found = *link_from((uintptr_t)handle);
    void *object = found && found->number == (uintptr_t)handle && found->kind == kind ? found->object : NULL;
    stub_unlock();
    return object;
}

void *stub_next(stub_kind kind, const void *handle) {
    stub_lock();
    const entry *found = *link_from((uintptr_t)handle - 1);
    while (found && found->kind != kind)
        found = found->next;
    void *next = found ? (void *)found->number : NULL;
    stub_unlock();
    return next;
}

void stub_close(const void *handle) {
    stub_lock();
    entry **link = link_from((uintptr_t)handle), *closed = *link;
    if (closed && closed->number == (uintptr_t)handle) {
        *link = closed->next;
        stub_delete(closed);
    }
    stub_unlock();
}
