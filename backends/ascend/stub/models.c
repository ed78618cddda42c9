/* Captured models. A replay reads its tasks when it runs, so an update that overtakes one shows in its results. */
#include "ascend/stub/stub.h"

typedef struct model {
    stub_task *tasks;
    stub_task **end;
    int64_t count;
    void *stream; /* while it is being captured */
    bool grouped;
    int64_t grouped_from;
} model;

typedef struct group {
    void *model;
    int64_t first, count;
} group;

/* CANN allows one update at a time. */
static struct {
    void *stream;
    group group;
    model replacement;
} update;

static model *captured_on(void *stream, void **handle) {
    for (*handle = NULL; stream && (*handle = stub_next(STUB_MODEL, *handle));) {
        model *m = stub_find(STUB_MODEL, *handle);
        if (m->stream == stream) return m;
    }
    return NULL;
}

bool cann_is_captured(void *stream) {
    void *handle;
    stub_lock();
    const bool captured = captured_on(stream, &handle);
    stub_unlock();
    return captured;
}

/* Ends a function that took the lock. */
static int unlock_with(const char *refusal) {
    stub_unlock();
    return cann_report(ACL_ERROR_INVALID_PARAM, refusal);
}

/* Likewise for one that closes something, and does so even if it is to fail. */
static int unlock_closed(const char *function, const char *refusal) {
    return unlock_with(stub_must_fail(function) ? "the stub was told to fail" : refusal);
}

int cann_queue(void *stream, stub_task *task) {
    void *handle;
    stub_lock();
    model *m = stream && stream == update.stream ? &update.replacement : captured_on(stream, &handle);
    if (!m || !task) return unlock_with(stub_queue(stream, task));
    *m->end = task;
    m->end = &task->next;
    m->count++;
    return unlock_with(NULL);
}

static void delete_tasks(stub_task *task) {
    for (stub_task *next; task; task = next) {
        next = task->next;
        stub_delete(task);
    }
}

static void delete_model(void *handle, model *m) {
    for (void *other = NULL; (other = stub_next(STUB_GROUP, other));) {
        if (((group *)stub_find(STUB_GROUP, other))->model == handle) stub_close(other);
    }
    delete_tasks(m->tasks);
    stub_close(handle);
}

int aclmdlRICaptureBegin(void *stream, int mode) {
    ENTER();
    void *handle;
    stub_lock();
    if (mode != ACL_CAPTURE_MODE_RELAXED) return unlock_with("the stub has only the relaxed mode");
    if (!stub_find(STUB_STREAM, stream) || captured_on(stream, &handle))
        return unlock_with("the stream is the default one, unknown or captured already");
    model *m = stub_open(STUB_MODEL, sizeof *m, &handle);
    if (m) *m = (model){.end = &m->tasks, .stream = stream};
    return unlock_with(m ? NULL : stub_no_memory);
}

int aclmdlRICaptureEnd(void *stream, void **made) {
    void *handle;
    stub_lock();
    model *m = captured_on(stream, &handle);
    if (!m) return unlock_with("the stream is not captured");
    m->stream = NULL;
    const int failure = unlock_closed(__func__, m->grouped ? "a group is still open" : NULL);
    stub_lock();
    if (failure) delete_model(handle, m);
    stub_unlock();
    *made = failure ? NULL : handle;
    return failure;
}

int aclmdlRICaptureTaskGrpBegin(void *stream) {
    ENTER();
    void *handle;
    stub_lock();
    model *m = captured_on(stream, &handle);
    if (!m || m->grouped) return unlock_with("the stream is not captured, or is in a group");
    m->grouped = true;
    m->grouped_from = m->count;
    return unlock_with(NULL);
}

int aclmdlRICaptureTaskGrpEnd(void *stream, void **made) {
    void *handle;
    stub_lock();
    model *m = captured_on(stream, &handle);
    if (!m || !m->grouped) return unlock_with("the stream is in no group");
    m->grouped = false;
    group *g = stub_open(STUB_GROUP, sizeof *g, made);
    if (g) *g = (group){handle, m->grouped_from, m->count - m->grouped_from};
    return unlock_closed(__func__, g ? NULL : stub_no_memory);
}

int aclmdlRICaptureTaskUpdateBegin(void *stream, void *handle) {
    ENTER();
    stub_lock();
    const group *g = stub_find(STUB_GROUP, handle);
    if (!g || !stub_find(STUB_STREAM, stream) || cann_is_captured(stream) || update.stream)
        return unlock_with("the group or the stream is unknown, the stream is captured, or another update is open");
    update.stream = stream;
    update.group = *g;
    update.replacement = (model){.end = &update.replacement.tasks};
    return unlock_with(NULL);
}

/* Leaves the tasks that were replaced in update.replacement. */
static const char *replace_group(model *m) {
    stub_task **link = &m->tasks;
    for (int64_t i = 0; i < update.group.first; i++)
        link = &(*link)->next;
    stub_task *old = *link, **old_end = link;
    bool alike = update.replacement.count == update.group.count;
    for (const stub_task *task = update.replacement.tasks; alike && task; task = task->next) {
        alike = task->kernel == (*old_end)->kernel;
        old_end = &(*old_end)->next;
    }
    if (!alike) return "an update must have as many tasks as its group, of the same kinds";
    if (update.group.count == 0) return NULL;
    *update.replacement.end = *old_end;
    *old_end = NULL;
    *link = update.replacement.tasks;
    update.replacement.tasks = old;
    return NULL;
}

int aclmdlRICaptureTaskUpdateEnd(void *stream) {
    stub_lock();
    if (!stream || stream != update.stream) return unlock_with("the stream is in no update");
    model *m = stub_find(STUB_MODEL, update.group.model);
    const char *refusal = m ? replace_group(m) : "the model is gone";
    delete_tasks(update.replacement.tasks);
    update.stream = NULL;
    return unlock_closed(__func__, refusal);
}

static const char *replay(const stub_task *launch, const iop_tensor *t) {
    (void)t;
    const model *m = stub_find(STUB_MODEL, launch->handle);
    const char *failure = m ? NULL : "the model was destroyed before it ran";
    for (stub_task *task = m ? m->tasks : NULL; task && !failure; task = task->next)
        failure = stub_execute(task);
    return failure;
}

int aclmdlRIExecuteAsync(void *handle, void *stream) {
    ENTER();
    stub_lock();
    if (!stub_find(STUB_MODEL, handle) || cann_is_captured(stream))
        return unlock_with("the model is unknown, or the stream is captured");
    stub_task *task = stub_new_task("model", replay, 0, 0);
    if (task) task->handle = handle;
    return unlock_with(stub_queue(stream, task));
}

int aclmdlRIDestroy(void *handle) {
    stub_lock();
    model *m = stub_find(STUB_MODEL, handle);
    const bool found = m;
    if (found) delete_model(handle, m);
    return unlock_closed(__func__, found ? NULL : "no such model");
}
