/* Operators on rows: the last dimension of a tensor of any rank. Activations are f32, f16 or bf16, and are computed in
 * f32. `out` may be the very same view as an input of its shape. */
#ifndef INFEROP_ELEMENTWISE_H
#define INFEROP_ELEMENTWISE_H

#include "context.h"

typedef struct iop_rms_norm_args {
    size_t struct_size;
    iop_tensor x;        /* in     [..., N] */
    iop_tensor residual; /* inout? like x; never the same view as `out` */
    iop_tensor weight;   /* in?    [N]; any float type */
    iop_tensor bias;     /* in?    [N]; any float type */
    iop_tensor out;      /* out    like x */
    double eps;          /* required: at least FLT_MIN */
    double weight_offset;
} iop_rms_norm_args;

/* out = y / sqrt(mean(y^2) + eps) * (weight + weight_offset) + bias; without a weight the factor is 1.
 * y is x, or x + residual, which is then also stored in `residual`. */
IOP_API iop_status iop_rms_norm(iop_context *ctx, const iop_rms_norm_args *args, const iop_exec *exec);
IOP_API iop_status iop_rms_norm_query(iop_context *ctx, const iop_rms_norm_args *args, const iop_exec *exec,
                                      iop_op_info *info);

typedef enum iop_activation {
    IOP_ACTIVATION_SILU = 0,      /* g * sigmoid(g) * u */
    IOP_ACTIVATION_GELU = 1,      /* g/2 * (1 + erf(g / sqrt(2))) * u */
    IOP_ACTIVATION_GELU_TANH = 2, /* g/2 * (1 + tanh(sqrt(2/pi) * (g + 0.044715 g^3))) * u */
    /* g' * sigmoid(alpha * g') * (u' + 1), with g' = min(g, limit) and u' = clamp(u, -limit, limit) */
    IOP_ACTIVATION_SWIGLU_CLAMPED = 3
} iop_activation;

typedef struct iop_gated_activation_args {
    size_t struct_size;
    iop_tensor gate;    /* in  [..., N] */
    iop_tensor up;      /* in  like gate */
    iop_tensor out;     /* out like gate */
    double alpha;       /* swiglu_clamped only, and required there */
    double limit;       /* likewise */
    int32_t activation; /* iop_activation */
    int32_t reserved;
} iop_gated_activation_args;

IOP_API iop_status iop_gated_activation(iop_context *ctx, const iop_gated_activation_args *args, const iop_exec *exec);
IOP_API iop_status iop_gated_activation_query(iop_context *ctx, const iop_gated_activation_args *args,
                                              const iop_exec *exec, iop_op_info *info);

typedef struct iop_scale_add_args {
    size_t struct_size;
    iop_tensor a;             /* in  [..., N] */
    iop_tensor b;             /* in? a's shape; any float type */
    iop_tensor out;           /* out a's shape */
    iop_optional_float alpha; /* default 1 */
    iop_optional_float beta;  /* default 1 */
    double softcap;
    int32_t out_dtype; /* default: a's type */
    int32_t reserved;
} iop_scale_add_args;

/* out = alpha * a + beta * b, then softcap * tanh(out / softcap) if there is a softcap. */
IOP_API iop_status iop_scale_add(iop_context *ctx, const iop_scale_add_args *args, const iop_exec *exec);
IOP_API iop_status iop_scale_add_query(iop_context *ctx, const iop_scale_add_args *args, const iop_exec *exec,
                                       iop_op_info *info);

#endif
