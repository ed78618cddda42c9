/* The operators that both vendors have, and the parts of them that others reuse. */
#ifndef IOP_ACCELERATOR_OPERATORS_H
#define IOP_ACCELERATOR_OPERATORS_H

#include "accelerator/job.h"

void acc_rope(acc_job *job, const void *args);
void acc_kv_write(acc_job *job, const void *args);
void acc_linear(acc_job *job, const void *args);

/* A weight as [matrices, rows, columns]. Parts that lie apart are joined in the workspace. */
iop_tensor acc_weight(acc_job *job, const iop_tensor *handle);

/* linear, with its operands and their product in `dtype`. */
void acc_project(acc_job *job, const iop_linear_args *args, int32_t dtype);

void acc_write_cache(acc_job *job, iop_kv_write_args args, int32_t cache_layout);

/* [T, R], with each pair's value at both of the places that `style` gives it. */
typedef struct acc_angles {
    iop_tensor cos, sin;
    int32_t style;
} acc_angles;

/* The last axis as [R / 2, 2]. */
iop_tensor acc_pairs(iop_tensor tensor, int32_t style);

/* From one value a pair. */
acc_angles acc_spread_angles(acc_job *job, iop_tensor cos, iop_tensor sin, int32_t dtype, int32_t style);

/* From the positions, table and mrope settings of `rope`. */
acc_angles acc_look_up_angles(acc_job *job, const iop_rope_args *rope, int32_t dtype, int32_t style);

/* In place, on x [T, H, D] whose pairs are in `style`, which need not be that of the angles. */
void acc_rotate(acc_job *job, iop_tensor x, const acc_angles *angles, int32_t style);

#endif
