#include "products/job.h"

void *iop_job_take(iop_job *job, int64_t count, size_t element_bytes) {
    void *taken = job->running && count ? (char *)job->call->workspace + job->used : NULL;
    job->used += iop_round_up(count * (int64_t)element_bytes, 64);
    job->most = iop_max(job->most, job->used);
    return taken;
}

iop_tensor iop_job_floats(iop_job *job, int64_t n0, int64_t n1, int64_t n2) {
    return (iop_tensor){.data = iop_job_take(job, n0 * n1 * n2, sizeof(float)),
                        .shape = {n0, n1, n2},
                        .strides = {n1 * n2, n2, 1},
                        .dtype = IOP_F32,
                        .rank = 3};
}

void iop_job_on_cpu(iop_job *job, const char *op, const void *args) {
    if (job->status != IOP_OK) return;
    iop_call step = *job->call;
    if (job->running) {
        step.workspace = (char *)step.workspace + job->used;
        step.workspace_size -= (size_t)job->used;
        job->status = step.host->cpu_run(&step, op, args);
    } else {
        job->status = step.host->cpu_query(&step, op, args, &step.workspace_size);
        job->most = iop_max(job->most, job->used + (int64_t)step.workspace_size);
    }
}

void iop_job_parallel_for(const iop_job *job, int64_t tasks, iop_task_fn *run, void *shared) {
    if (job->running && job->status == IOP_OK) job->call->host->parallel_for(job->call, tasks, run, shared);
}
