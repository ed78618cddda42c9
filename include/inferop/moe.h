/* Mixture of experts: routing, and the experts themselves. */
#ifndef INFEROP_MOE_H
#define INFEROP_MOE_H

#include "elementwise.h"
#include "weight.h"

typedef enum iop_moe_score { IOP_SCORE_SOFTMAX = 0, IOP_SCORE_SIGMOID = 1 } iop_moe_score;
typedef enum iop_group_score { IOP_GROUP_MAX = 0, IOP_GROUP_TOP2_SUM = 1 } iop_group_score;

typedef struct iop_moe_route_args {
    size_t struct_size;
    iop_tensor logits;         /* in  [T, E]; or else the next three, whose logits stay in f32 */
    iop_tensor x;              /* in  [T, hidden] */
    iop_tensor gate_weight;    /* in  [E, hidden], dense; or a handle */
    iop_tensor gate_bias;      /* in? [E] */
    iop_tensor selection_bias; /* in? [E]: added to the scores to choose experts, but not to weigh them */
    iop_tensor expert_scale;   /* in? [E] */
    iop_tensor token_mask;     /* in? [T] u8: a token with 0 gets ids of -1 and weights of 0 */
    iop_tensor expert_ids;     /* out [T, top_k] i32: distinct whatever the logits hold, best first */
    iop_tensor expert_weights; /* out [T, top_k] f32 */
    int64_t top_k;
    int64_t groups;      /* the experts form this many equal runs... */
    int64_t top_groups;  /* ...and only those in the best runs can be chosen */
    double scale;        /* default 1 */
    int32_t score;       /* iop_moe_score */
    int32_t group_score; /* iop_group_score */
    int32_t renormalize; /* divide the chosen scores by their sum; zeros if that is 0 */
    int32_t reserved;
} iop_moe_route_args;

/* Chooses each token's experts. Ties, of groups too, go to the lower index. Without a bias and groups the order is
 * that of the logits. A weight is its score, renormalised if asked, times `scale` and `expert_scale`. */
IOP_API iop_status iop_moe_route(iop_context *ctx, const iop_moe_route_args *args, const iop_exec *exec);
IOP_API iop_status iop_moe_route_query(iop_context *ctx, const iop_moe_route_args *args, const iop_exec *exec,
                                       iop_op_info *info);

typedef struct iop_moe_experts_args {
    size_t struct_size;
    iop_tensor x;              /* in  [T, hidden] */
    iop_tensor expert_ids;     /* in  [T, top_k]; -1 adds nothing */
    iop_tensor expert_weights; /* in  [T, top_k] */
    iop_tensor expert_map;     /* in? [all experts]: each one's index in these weights, or -1 */
    iop_tensor gate_up;        /* in  [E, 2 I, hidden] in any format of weight.h, or a handle */
    iop_tensor gate_up_scale;
    iop_tensor gate_up_zero;
    iop_tensor gate_up_bias; /* in? [E, 2 I] */
    iop_tensor down;         /* in  [E, hidden, I], or a handle */
    iop_tensor down_scale;
    iop_tensor down_zero;
    iop_tensor down_bias; /* in? [E, hidden] */
    iop_tensor add;       /* in? [T, hidden]: a shared expert's result; may be the same view as `out` */
    iop_tensor out;       /* out [T, hidden] */
    int64_t scale_block[2];
    double alpha; /* as in iop_gated_activation */
    double limit;
    int32_t activation;  /* iop_activation */
    int32_t interleaved; /* gate_up's rows alternate gate and up; otherwise the gate's come first */
    int32_t format;      /* iop_format */
    int32_t activations; /* iop_activations */
    int32_t out_dtype;   /* default: x's type */
    int32_t reserved;
} iop_moe_experts_args;

/* out[t] = add[t] + sum over k of expert_weights[t, k] * (act(gate, up) * transpose(down[e]) + down_bias[e]), where e
 * is the k-th expert and x[t] * transpose(gate_up[e]) + gate_up_bias[e] holds gate and up. */
IOP_API iop_status iop_moe_experts(iop_context *ctx, const iop_moe_experts_args *args, const iop_exec *exec);
IOP_API iop_status iop_moe_experts_query(iop_context *ctx, const iop_moe_experts_args *args, const iop_exec *exec,
                                         iop_op_info *info);

#endif
