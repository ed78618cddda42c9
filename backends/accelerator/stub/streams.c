#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "accelerator/stub/device.h"

typedef struct stream {
    stub_task *first, *last;
    int64_t queued, started;
    char failure[160];
} stream;

typedef struct event {
    void *stream;
    int64_t ticket; /* the event has happened once its stream has run this many tasks */
    double seconds; /* 0 until then */
} event;

static const char no_stream[] = "no such stream", no_event[] = "no such event";
static stream default_stream;
static atomic_int_fast64_t tasks_run;

int64_t iop_stub_tasks_run(void) {
    return tasks_run;
}

stub_task *stub_new_task(const char *name, stub_kernel *kernel, int64_t tensor_count, int64_t value_count) {
    const size_t tensor_bytes = 2 * (size_t)tensor_count * sizeof(iop_tensor);
    stub_task *task = stub_new(sizeof *task + tensor_bytes + (size_t)value_count * sizeof(int64_t));
    if (!task) return NULL;
    task->name = name;
    task->kernel = kernel;
    task->tensor_count = tensor_count;
    task->value_count = value_count;
    task->values = acc_offset(task->tensors, (int64_t)tensor_bytes);
    return task;
}

stub_task *stub_task_of(const char *name, stub_kernel *kernel, stub_task scalars, const iop_tensor *tensors,
                        int64_t count) {
    stub_task *task = stub_new_task(name, kernel, count, scalars.value_count);
    if (!task) return NULL;
    memcpy(task->ints, scalars.ints, sizeof task->ints);
    memcpy(task->floats, scalars.floats, sizeof task->floats);
    memcpy(task->tensors, tensors, (size_t)count * sizeof *tensors);
    return task;
}

static const char *copy_bytes(const stub_task *task, const iop_tensor *t) {
    memmove(iop_present(&t[0]) ? t[0].data : task->host_memory, iop_present(&t[1]) ? t[1].data : task->host_memory,
            (size_t)task->ints[0]);
    return NULL;
}

const char *stub_new_copy(void *to, const void *from, size_t bytes, int32_t kind, stub_task **made) {
    const bool to_device = kind != IOP_COPY_TO_HOST, from_device = kind != IOP_COPY_TO_DEVICE;
    if ((stub_side_of(to) == STUB_ON_DEVICE) != to_device || (stub_side_of(from) == STUB_ON_DEVICE) != from_device)
        return "a pointer is on the wrong side for this kind of copy";
    if ((to_device && !stub_resolve(to, bytes)) || (from_device && !stub_resolve(from, bytes)))
        return "the copy runs past its allocation";
    stub_task *task = *made = stub_new_task("copy", copy_bytes, 2, 0);
    if (!task) return stub_no_memory;
    task->ints[0] = (int64_t)bytes;
    task->host_memory = to_device ? (void *)from : to;
    if (to_device) task->tensors[0] = acc_view(to, IOP_U8, ACC_SHAPE((int64_t)bytes));
    if (from_device) task->tensors[1] = acc_view(from, IOP_U8, ACC_SHAPE((int64_t)bytes));
    return NULL;
}

static bool resolve(iop_tensor *tensor) {
    if (!iop_present(tensor)) return true;
    tensor->data = stub_resolve(tensor->data, (size_t)(acc_extent(*tensor) * iop_element_bytes(tensor->dtype)));
    return tensor->data;
}

const char *stub_execute(stub_task *task) {
    iop_tensor *resolved = task->tensors + task->tensor_count, workspace = task->workspace;
    for (int64_t i = 0; i < task->tensor_count; i++) {
        resolved[i] = task->tensors[i];
        if (!resolve(&resolved[i])) return "a tensor lies outside device memory";
    }
    if (!resolve(&workspace)) return "the workspace lies outside device memory";
    if (workspace.data) memset(workspace.data, 0xff, acc_bytes(workspace));
    tasks_run++;
    return task->kernel(task, resolved);
}

static stream *stream_of(void *handle) {
    return handle ? stub_find(STUB_STREAM, handle) : &default_stream;
}

/* After a failure the tasks are dropped, until it has been reported. */
static void run_until(stream *s, int64_t ticket) {
    while (s && s->started < ticket) {
        stub_task *task = s->first;
        s->first = task->next;
        s->started++;
        const char *failure = *s->failure ? NULL : stub_execute(task);
        if (failure) (void)snprintf(s->failure, sizeof s->failure, "%s: %s", task->name, failure);
        stub_delete(task);
    }
}

const char *stub_queue(void *handle, stub_task *task) {
    if (!task) return stub_no_memory;
    stub_lock();
    stream *s = stream_of(handle);
    if (s) {
        *(s->first ? &s->last->next : &s->first) = task;
        s->last = task;
        s->queued++;
    } else {
        stub_delete(task);
    }
    stub_unlock();
    return s ? NULL : no_stream;
}

const char *stub_create_stream(void **handle) {
    return stub_open(STUB_STREAM, sizeof(stream), handle) ? NULL : stub_no_memory;
}

const char *stub_wait_for_stream(void *handle) {
    static _Thread_local char report[sizeof default_stream.failure];
    stub_lock();
    stream *s = stream_of(handle);
    if (s) {
        run_until(s, s->queued);
        memcpy(report, s->failure, sizeof report);
        s->failure[0] = '\0';
    }
    stub_unlock();
    return !s ? no_stream : *report ? report : NULL;
}

const char *stub_destroy_stream(void *handle) {
    stub_lock();
    const stream *s = stub_find(STUB_STREAM, handle);
    const char *refusal = !s ? no_stream : s->first ? "the stream still has work" : NULL;
    if (!refusal) stub_close(handle);
    stub_unlock();
    return refusal;
}

void stub_run_all_streams(void) {
    stub_lock();
    void *handle = NULL;
    do {
        stream *s = stream_of(handle);
        run_until(s, s->queued);
    } while ((handle = stub_next(STUB_STREAM, handle)));
    stub_unlock();
}

const char *stub_create_event(void **handle) {
    return stub_open(STUB_EVENT, sizeof(event), handle) ? NULL : stub_no_memory;
}

const char *stub_destroy_event(void *handle) {
    if (!stub_find(STUB_EVENT, handle)) return no_event;
    stub_close(handle);
    return NULL;
}

static const char *note_time(const stub_task *task, const iop_tensor *t) {
    (void)t;
    event *e = stub_find(STUB_EVENT, task->handle);
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (e) e->seconds = (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
    return NULL;
}

const char *stub_record_event(void *handle, void *on) {
    stub_lock();
    event *e = stub_find(STUB_EVENT, handle);
    stub_task *task = e ? stub_new_task("record", note_time, 0, 0) : NULL;
    if (task) task->handle = handle;
    const char *refusal = e ? stub_queue(on, task) : no_event;
    if (!refusal) *e = (event){on, stream_of(on)->queued, 0};
    stub_unlock();
    return refusal;
}

const char *stub_wait_for_event(void *handle) {
    stub_lock();
    const event *e = stub_find(STUB_EVENT, handle);
    if (e) run_until(stream_of(e->stream), e->ticket);
    stub_unlock();
    return e ? NULL : no_event;
}

static const char *catch_up(const stub_task *task, const iop_tensor *t) {
    (void)t;
    run_until(stream_of(task->handle), task->ints[0]);
    return NULL;
}

const char *stub_make_stream_wait(void *waiting, void *handle) {
    stub_lock();
    const event *e = stub_find(STUB_EVENT, handle);
    stub_task *task = e ? stub_new_task("wait", catch_up, 0, 0) : NULL;
    if (task) {
        task->handle = e->stream;
        task->ints[0] = e->ticket;
    }
    const char *refusal = e ? stub_queue(waiting, task) : no_event;
    stub_unlock();
    return refusal;
}

const char *stub_event_seconds(void *handle, double *seconds) {
    stub_lock();
    const event *e = stub_find(STUB_EVENT, handle);
    *seconds = e ? e->seconds : 0;
    stub_unlock();
    return !e ? no_event : *seconds == 0 ? "the event has not happened" : NULL;
}
