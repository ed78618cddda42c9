/* A stub backend, with the controls of the stub under it. */
#ifndef TEST_DEVICES_STUBS_H
#define TEST_DEVICES_STUBS_H

#include "support/execute.h"
#include "support/literals.h"

typedef struct stub {
    const char *backend;
    const char *op; /* empty if the test is not for one operator */
    bool ascend;
    iop_context *ctx;
    void *library;
    void (*fail)(const char *function, int64_t number);
    const char *(*failed)(void);
    int64_t (*live_objects)(void);
    int64_t (*tasks_run)(void);
    int64_t objects_before;
} stub;

/* For ADD_TEST_FOR_EACH: "BACKEND", and "BACKEND/OP" for each operator that the backend covers. */
extern const char *const stub_backends[];
extern const char *const covered_operators[];

/* `name` is an item of one of those. */
stub open_stub(const char *name);

/* Fails the test if anything is left on the device. */
void close_stub(stub *s);

iop_status create_on(const char *backend, iop_context **ctx);

/* Writes a function of the library to the pointer at `function`. */
void find_function(void *library, const char *name, void *function);

#endif
