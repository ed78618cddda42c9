/* Multi-head latent attention (DeepSeek-V2 and V3, Kimi K2). C is the latent size, N and R the plain and rotary sizes
 * of a query head, and Q the query rank; all are read from the tensors. */
#ifndef INFEROP_MLA_H
#define INFEROP_MLA_H

#include "attention.h"
#include "weight.h"

/* Exact 8-bit products, for int8 weights with one scale a row. sat() rounds to nearest even within [-128, 127]. */
typedef enum iop_quant_mode {
    IOP_QUANT_NONE = 0,
    IOP_QUANT_PER_TOKEN = 1, /* a = sat(v / s) with s = max |v| / 127; the output is (a * Wt) * weight scale * s */
    IOP_QUANT_PER_TENSOR = 2 /* a = sat(v / scale + offset); the output is (a * Wt + bias) * weight scale */
} iop_quant_mode;

typedef struct iop_mla_preprocess_args {
    size_t struct_size;
    iop_tensor x;      /* in [T, hidden] */
    iop_tensor w_down; /* in [Q + C + R, hidden] in any format of weight.h, or a handle */
    iop_tensor w_down_scale;
    iop_tensor w_down_zero;
    iop_tensor w_down_bias; /* in? [Q + C + R] i32; per_tensor only */
    iop_tensor q_norm;      /* in? [Q]; without it Q is 0 and w_up takes x */
    iop_tensor q_norm_bias; /* in? [Q] */
    iop_tensor w_up;        /* in  [H (N + R), Q], or a handle */
    iop_tensor w_up_scale;
    iop_tensor w_up_zero;
    iop_tensor w_up_bias; /* in? [H (N + R)] i32; per_tensor only */
    iop_tensor w_uk;      /* in? [H, N, C]; any float type; without it or w_uk_t the query is not absorbed */
    iop_tensor w_uk_t;    /* in? [H, C, N], dense, or a handle: w_uk transposed, in its place; faster when packed */
    iop_tensor kv_norm;   /* in  [C] */

    iop_tensor positions;     /* in [T] */
    iop_tensor cos_sin_table; /* in [max_positions, R] */
    iop_tensor cos;           /* in [T, R], in place of the two above: pair i uses column i */
    iop_tensor sin;

    iop_tensor x_scale;  /* in  [1]; per_tensor only */
    iop_tensor x_offset; /* in? [1] i8 */
    iop_tensor q_scale;  /* likewise, for the input of w_up */
    iop_tensor q_offset;
    iop_tensor latent_scale;   /* in  [1], with an 8-bit latent_cache */
    iop_tensor q_latent_scale; /* in? [H]: q_latent is i8, sat(value * q_latent_scale[h]) */

    iop_tensor slots;        /* in    [T] */
    iop_tensor latent_cache; /* inout [blocks, block_size, C] or NZ; any type of cache.h */
    iop_tensor rope_cache;   /* inout [blocks, block_size, R] or NZ; float; both may be views of one tensor */

    iop_tensor q_latent;     /* out  [T, H, C], if absorbed */
    iop_tensor q_rope;       /* out  [T, H, R], if absorbed */
    iop_tensor q;            /* out  [T, H, N + R], if not absorbed */
    iop_tensor q_compressed; /* out? [T, Q]: after its norm, before any quantisation */
    iop_tensor latent;       /* out? [T, C]: the cached rows before any quantisation */
    iop_tensor k_rope;       /* out? [T, R] */

    int64_t q_heads; /* H; needed only where neither the absorbed weight nor q tells it */
    int64_t scale_block[2];
    double eps;
    int32_t style;        /* iop_rope_style */
    int32_t kv_first;     /* w_down's rows are ordered C, R, Q */
    int32_t format;       /* iop_format */
    int32_t activations;  /* iop_activations */
    int32_t quant_mode;   /* iop_quant_mode */
    int32_t cache_layout; /* iop_cache_layout */
} iop_mla_preprocess_args;

/* Everything between a layer's input and latent attention. x * transpose(w_down) splits into cq, ckv and kr.
 * rms_norm(cq) * transpose(w_up) gives each head N plain values, which w_uk turns into q_latent, and R that rope turns
 * into q_rope. rms_norm(ckv) and rope(kr) go to the caches. */
IOP_API iop_status iop_mla_preprocess(iop_context *ctx, const iop_mla_preprocess_args *args, const iop_exec *exec);
IOP_API iop_status iop_mla_preprocess_query(iop_context *ctx, const iop_mla_preprocess_args *args, const iop_exec *exec,
                                            iop_op_info *info);

/* Fields that iop_attention_args also has mean the same. */
typedef struct iop_mla_attention_args {
    size_t struct_size;
    iop_tensor q_latent;       /* in [T, H, C]; q_rope's type, or i8 */
    iop_tensor q_latent_scale; /* in [H], with i8: the query is q_latent / q_latent_scale[h] */
    iop_tensor q_rope;         /* in [T, H, R] */
    iop_tensor q_starts;
    iop_tensor latent_cache; /* in [blocks, block_size, C] or NZ */
    iop_tensor latent_scale; /* in [1], with an 8-bit latent_cache */
    iop_tensor rope_cache;   /* in [blocks, block_size, R] or NZ */
    iop_tensor block_table;
    iop_tensor kv_lens;
    iop_tensor draft_mask;
    iop_tensor draft_lens;
    iop_tensor host_q_starts;
    iop_tensor host_kv_lens;
    iop_tensor out; /* out  [T, H, C] */
    iop_tensor lse; /* out? [T, H] f32 */
    int64_t shard_count;
    int64_t shard_index;
    int64_t shard_stride;
    int64_t max_kv_len;
    double scale; /* required */
    int32_t causal;
    int32_t cache_layout; /* iop_cache_layout */
    int32_t out_dtype;    /* default: q_rope's type */
    int32_t reserved;
} iop_mla_attention_args;

/* iop_attention with one key head, the query [q_latent, q_rope], the key [latent, rope] and the latent as value. */
IOP_API iop_status iop_mla_attention(iop_context *ctx, const iop_mla_attention_args *args, const iop_exec *exec);
IOP_API iop_status iop_mla_attention_query(iop_context *ctx, const iop_mla_attention_args *args, const iop_exec *exec,
                                           iop_op_info *info);

#endif
