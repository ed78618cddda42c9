/* The pretend device under both stubs. Its addresses are inaccessible to the host, its handles are numbers, and its
 * streams run only when something waits for them. A function here returns NULL, or why it failed. */
#ifndef IOP_STUB_DEVICE_H
#define IOP_STUB_DEVICE_H

#include "accelerator/stub/control.h"
#include "accelerator/views.h"

enum { STUB_DEVICE_COUNT = 2 };

extern const char stub_no_memory[];

/* Whether to fail this call of a vendor's function. Each asks once. */
bool stub_must_fail(const char *function);

/* Recursive. Every function here takes it, and tasks run under it. */
void stub_lock(void);
void stub_unlock(void);

/* Zeroed host memory that counts as a live object. */
void *stub_new(size_t bytes);
void stub_delete(const void *object);

typedef enum stub_kind { STUB_STREAM = 1, STUB_EVENT, STUB_MODEL, STUB_GROUP } stub_kind;

/* Zeroed objects behind handles that are never reused. A stale or foreign handle finds NULL. */
void *stub_open(stub_kind kind, size_t bytes, void **handle);
void *stub_find(stub_kind kind, const void *handle);
void stub_close(const void *handle);

/* The handle of this kind that follows `handle`, or NULL; NULL starts the list. */
void *stub_next(stub_kind kind, const void *handle);

typedef enum stub_side { STUB_PAGEABLE, STUB_PINNED, STUB_ON_DEVICE } stub_side;

const char *stub_alloc(stub_side side, size_t bytes, void **memory);
const char *stub_free(stub_side side, void *memory);
stub_side stub_side_of(const void *memory);

/* Where device memory really is; NULL unless one allocation holds all of it. */
void *stub_resolve(const void *memory, size_t bytes);

typedef struct stub_task stub_task;

/* `t` is the task's tensors, readable. */
typedef const char *stub_kernel(const stub_task *task, const iop_tensor *t);

struct stub_task {
    stub_task *next;
    const char *name;
    stub_kernel *kernel;
    void *handle, *host_memory;
    int64_t ints[6];
    double floats[2];
    iop_tensor workspace; /* overwritten by the task */
    int64_t tensor_count, value_count;
    int64_t *values;
    iop_tensor tensors[]; /* on the device, or absent; then as many to resolve them in */
};

/* NULL if there is no memory. Free it with stub_delete, unless it is queued. */
stub_task *stub_new_task(const char *name, stub_kernel *kernel, int64_t tensor_count, int64_t value_count);

/* Likewise, with these tensors, and the scalars and value_count of `scalars`. */
stub_task *stub_task_of(const char *name, stub_kernel *kernel, stub_task scalars, const iop_tensor *tensors,
                        int64_t count);

#define SCALARS(...) ((stub_task){__VA_ARGS__})
#define STUB_TASK(name, kernel, scalars, ...)                                                                          \
    stub_task_of(name, kernel, scalars, (const iop_tensor[]){__VA_ARGS__},                                             \
                 sizeof((iop_tensor[]){__VA_ARGS__}) / sizeof(iop_tensor))

/* `kind` is an iop_copy_kind. */
const char *stub_new_copy(void *to, const void *from, size_t bytes, int32_t kind, stub_task **made);

const char *stub_execute(stub_task *task);

/* Takes the task, even if it fails. A NULL stream is the default one. */
const char *stub_queue(void *handle, stub_task *task);

const char *stub_create_stream(void **handle);
const char *stub_destroy_stream(void *handle);

/* Runs what is queued, and reports the first task that failed since the last report. */
const char *stub_wait_for_stream(void *handle);
void stub_run_all_streams(void);

const char *stub_create_event(void **handle);
const char *stub_destroy_event(void *handle);
const char *stub_record_event(void *handle, void *on);
const char *stub_wait_for_event(void *handle);
const char *stub_make_stream_wait(void *waiting, void *handle);
const char *stub_event_seconds(void *handle, double *seconds);

#endif
