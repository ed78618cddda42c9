/* Graphs as CANN's captured models. Attention's lengths are baked into its task, so each such task is captured in a
 * group of its own, and every launch issues it again with the lengths that the host then holds. */
#include <stdlib.h>

#include "ascend/ascend.h"

typedef struct attention_node {
    struct attention_node *next;
    void *plan; /* pinned; a captured copy sends it to the device */
    void *group;
    acc_job job; /* as it was at the kernel, whose workspace follows from it */
    acc_attention problem;
} attention_node;

typedef struct graph {
    void *model;
    attention_node *nodes; /* the latest first */
    void *update_stream;
    void *replayed; /* an event after the latest launch */
    bool in_flight;
} graph;

/* The library issues a whole capture from one thread. */
static _Thread_local graph *capturing;

void *ascend_capture(void) {
    return capturing;
}

void *ascend_capture_memory(acc_job *job, size_t bytes) {
    graph *g = job->capture;
    attention_node *node = calloc(1, sizeof *node);
    if (!node) {
        acc_fail(job, IOP_ERR_NO_MEMORY, "cannot allocate a node of a graph");
        return NULL;
    }
    node->next = g->nodes;
    g->nodes = node;
    return acc_went_well(job, ACL(job->device, aclrtMallocHost, &node->plan, bytes)) ? node->plan : NULL;
}

/* Closes what was opened, without hiding an earlier failure. */
static void close_with(acc_job *job, const char *function, int code) {
    if (job->status == IOP_OK) job->status = ascend_check(job->device, function, code);
}

void ascend_capture_attention(acc_job *job, const acc_attention *problem, const acc_batch *batch) {
    attention_node *node = ((graph *)job->capture)->nodes;
    node->job = *job;
    node->problem = *problem;
    if (!acc_went_well(job, ACL(job->device, aclmdlRICaptureTaskGrpBegin, job->stream))) return;
    ascend_issue_attention(job, problem, batch);
    close_with(job, "aclmdlRICaptureTaskGrpEnd",
               ascend_api(job->device)->aclmdlRICaptureTaskGrpEnd(job->stream, &node->group));
}

static void destroy(void *state, void *destroyed) {
    graph *g = destroyed;
    const cann_api *api = ascend_api(state);
    if (g->update_stream) ascend_device_calls.stream_destroy(state, g->update_stream);
    if (g->in_flight) api->aclrtSynchronizeEvent(g->replayed);
    if (g->replayed) ascend_device_calls.event_destroy(state, g->replayed);
    if (g->model) api->aclmdlRIDestroy(g->model);
    for (attention_node *node = g->nodes, *next; node; node = next) {
        next = node->next;
        if (node->plan) api->aclrtFreeHost(node->plan);
        free(node);
    }
    free(g);
}

/* The relaxed mode lets the capture allocate pinned memory, and leaves other threads alone. */
static iop_status start_capture(void *state, graph *g, void *stream) {
    ACC_TRY(ascend_device_calls.stream_create(state, &g->update_stream));
    ACC_TRY(ascend_device_calls.event_create(state, &g->replayed));
    return ACL(state, aclmdlRICaptureBegin, stream, ACL_CAPTURE_MODE_RELAXED);
}

static iop_status begin(void *state, void *stream) {
    graph *g = calloc(1, sizeof *g);
    if (!g) return ((acc_device *)state)->host->fail(IOP_ERR_NO_MEMORY, "cannot allocate a graph");
    const iop_status status = start_capture(state, g, stream);
    if (status == IOP_OK)
        capturing = g;
    else
        destroy(state, g);
    return status;
}

static iop_status end(void *state, void *stream, void **made) {
    graph *g = capturing;
    capturing = NULL;
    const iop_status status = ACL(state, aclmdlRICaptureEnd, stream, &g->model);
    if (status == IOP_OK)
        *made = g;
    else
        destroy(state, g);
    return status;
}

static iop_status update(const graph *g, const attention_node *node) {
    acc_job job = node->job;
    job.stream = g->update_stream;
    const acc_batch batch = acc_plan_batch(&job, &node->problem, node->plan);
    ACC_TRY(job.status);
    ACC_TRY(ACL(job.device, aclmdlRICaptureTaskUpdateBegin, job.stream, node->group));
    ascend_issue_attention(&job, &node->problem, &batch);
    close_with(&job, "aclmdlRICaptureTaskUpdateEnd", ascend_api(job.device)->aclmdlRICaptureTaskUpdateEnd(job.stream));
    return job.status;
}

/* An update must not overtake the replay before it, and CANN allows one update at a time. */
static iop_status update_all(void *state, graph *g) {
    static pthread_mutex_t updating = PTHREAD_MUTEX_INITIALIZER;
    if (g->in_flight) ACC_TRY(ACL(state, aclrtSynchronizeEvent, g->replayed));
    iop_status status = IOP_OK;
    pthread_mutex_lock(&updating);
    for (const attention_node *node = g->nodes; node && status == IOP_OK; node = node->next)
        status = update(g, node);
    if (status == IOP_OK) status = ACL(state, aclrtSynchronizeStream, g->update_stream);
    pthread_mutex_unlock(&updating);
    return status;
}

static iop_status launch(void *state, void *launched, void *stream) {
    graph *g = launched;
    ACC_TRY(ascend_vendor.runtime->bind(state));
    if (g->nodes) ACC_TRY(update_all(state, g));
    ACC_TRY(ACL(state, aclmdlRIExecuteAsync, g->model, stream));
    const iop_status status = ACL(state, aclrtRecordEvent, g->replayed, stream);
    g->in_flight = status == IOP_OK;
    if (!g->in_flight) ascend_api(state)->aclrtSynchronizeStream(stream);
    return status;
}

const iop_backend_graphs ascend_graphs = {sizeof ascend_graphs, begin, end, launch, destroy};
