/* One task of attention: online softmax over a unit's tiles. */
#ifndef IOP_CPU_ATTENTION_ATTEND_H
#define IOP_CPU_ATTENTION_ATTEND_H

#include "cpu/attention/plan.h"

int64_t iop_attend_scratch_bytes(const iop_attention_plan *plan);

/* An iop_task_fn whose job is the plan. It stores the results, or the piece's partial result. */
void iop_attend(void *job, int64_t task, int32_t worker);

#endif
