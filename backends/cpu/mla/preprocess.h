/* mla_preprocess takes its tokens in batches. A batch is one run of phases: quantise or convert x, project down,
 * normalise and cache each token, project up, and finish each head. Between phases its rows stay in f32.
 * Nothing in a call reads its keys, so where panels of them would cost the first projection one more round of the
 * threads, they run with the second, and the keys are finished with the heads. */
#ifndef IOP_CPU_MLA_PREPROCESS_H
#define IOP_CPU_MLA_PREPROCESS_H

#include "cpu/product_plan.h"

/* One of the two projections. */
typedef struct iop_mla_projection {
    const iop_weight *weight;
    const iop_tensor *bias; /* these three are quant_mode's */
    const iop_tensor *input_scale;
    const iop_tensor *input_offset;
    iop_rows input; /* the batch's */
    int8_t *codes;  /* the input, quantised */
    float *steps;   /* for each token, what one code stands for */
    float *result;  /* for each token, the weight's rows */
    int64_t stride; /* of the result: not a power of two, so that tokens share no cache sets */
    iop_gemm_method method;
    iop_operand operand; /* the input, if that has an engine */
    iop_product_plan plan;
} iop_mla_projection;

typedef struct iop_mla_preprocessing {
    const iop_call *call;
    const iop_mla_preprocess_args *a;
    const iop_kernels *k;
    int64_t rank;         /* Q */
    int64_t latent;       /* C */
    int64_t rotary;       /* R */
    int64_t plain;        /* N */
    int64_t batch_tokens; /* at most */
    int64_t shared_bytes;
    iop_span batch;
    iop_mla_projection down;
    iop_mla_projection up;
    iop_product_plan late; /* those panels of `down` */
    iop_gemm_method absorption_method;
    iop_product_plan absorption; /* with w_uk_t */
    float *angles;               /* [batch, R]: cosines, then sines */
    bool *rotated;               /* [batch] */
} iop_mla_preprocessing;

/* Rotates R values of the batch's token `index`, in place. */
void iop_mla_rotate(const iop_mla_preprocessing *p, int64_t index, float *values);

/* Rounds value * factor / divisor + offset to nearest even within [-128, 127]; NaN gives 0. */
void iop_mla_saturate(int64_t n, const float *values, float factor, float divisor, float offset, int8_t *codes);

/* For w_uk, only whether it takes an engine matters. */
iop_gemm_method iop_mla_absorption_method(const iop_mla_preprocessing *p, int64_t tokens);

/* The last phase: an iop_task_fn of the query heads, and the scratch that it needs. */
void iop_mla_finish_head(void *job, int64_t head, int32_t worker);
int64_t iop_mla_head_scratch_bytes(const iop_mla_preprocessing *p);

#endif
