/* An operator is written once, as a function of a job. Run in a query, it only counts the workspace. */
#ifndef IOP_PRODUCTS_JOB_H
#define IOP_PRODUCTS_JOB_H

#include "products/library.h"

typedef struct iop_job {
    const iop_call *call;
    bool running;
    int64_t used; /* of the workspace, now */
    int64_t most;
    iop_status status; /* after a failure, later steps do nothing */
} iop_job;

/* What a context of this backend keeps. */
typedef struct iop_products_state {
    bool allow_bf16;
    char description[128];
} iop_products_state;

/* NULL in a query. */
void *iop_job_take(iop_job *job, int64_t count, size_t element_bytes);

/* A dense f32 tensor [n0, n1, n2] in the workspace. */
iop_tensor iop_job_floats(iop_job *job, int64_t n0, int64_t n1, int64_t n2);

/* One of cpu's operators, in what is left of the workspace. */
void iop_job_on_cpu(iop_job *job, const char *op, const void *args);

void iop_job_parallel_for(const iop_job *job, int64_t tasks, iop_task_fn *run, void *shared);

/* Each returns false, having done nothing, if the call is for cpu. */
bool iop_products_moe_experts(iop_job *job);
bool iop_products_mla_preprocess(iop_job *job);

#endif
