/* Attention for prefill, decode, chunked prefill, speculative verification and any mix of them in one batch. */
#ifndef INFEROP_ATTENTION_H
#define INFEROP_ATTENTION_H

#include "cache.h"

/* Sequence b owns the rows from q_starts[b] up to q_starts[b + 1], which are its last positions: the n-th of its q_len
 * queries is at i = kv_len - q_len + n. Keys and values, paged or contiguous, already include the new tokens. A query
 * sees key j if every condition below that is switched on holds. Table entries and cache rows that no query sees may
 * hold anything: they are not checked and never reach a result. Index tensors are i32 or i64. */
typedef struct iop_attention_args {
    size_t struct_size;
    iop_tensor q;        /* in [T, Hq, D]; f32, f16 or bf16; head h reads key head h / (Hq / Hkv) */
    iop_tensor q_starts; /* in [B + 1], from 0; rows from q_starts[B] on are padding */

    iop_tensor k_cache;     /* in  [blocks, block_size, Hkv, D]; any type of cache.h */
    iop_tensor v_cache;     /* in  [blocks, block_size, Hkv, Dv] */
    iop_tensor block_table; /* in  [B, width]: position j lies in block block_table[b, j / block_size] */
    iop_tensor kv_lens;     /* in  [B] */
    iop_tensor k_scale;     /* in? as in iop_kv_write */
    iop_tensor v_scale;

    iop_tensor k;         /* in [S, Hkv, D], in place of the paged form; any float type */
    iop_tensor v;         /* in [S, Hkv, Dv] */
    iop_tensor kv_starts; /* in [B + 1] */

    iop_tensor last_visible; /* in? [T]; with `causal`: j <= last_visible[t] in place of j <= i */
    /* in? [T, W] u8. Of the last d keys, a query sees those with draft_mask[t, j - (kv_len - d)] != 0. They take
     * consecutive positions from kv_len - d, the query's own last; the window, chunks and ALiBi use those. */
    iop_tensor draft_mask;
    iop_tensor draft_lens;   /* in? [B]: d, at most W and kv_len; default q_len */
    iop_tensor alibi_slopes; /* in? [Hq]: the logit falls by slope * |i - j| */
    iop_tensor sinks;        /* in? [Hq]: one more logit, without a value; neither scaled nor capped */

    /* in? Copies on the host. A device that needs them and gets none waits for the stream and reads them back. */
    iop_tensor host_q_starts;
    iop_tensor host_kv_lens;

    iop_tensor out; /* out  [T, Hq, Dv] */
    iop_tensor lse; /* out? [T, Hq] f32: the natural log of the softmax's denominator */

    iop_optional_int lookahead; /* j <= i + lookahead */
    int64_t sliding_window;     /* j > i - sliding_window: the count includes the token itself */
    int64_t chunk;              /* j / chunk == i / chunk */
    /* (j / shard_stride) % shard_count == shard_index. kv_lens are the whole sequences' lengths, while the cache and
     * its table hold only this shard's positions, packed in order. Paged keys only. */
    int64_t shard_count;
    int64_t shard_index;
    int64_t shard_stride; /* default 1 */
    int64_t max_kv_len;   /* a bound on every kv_len, if the table's width is a loose one */
    double scale;         /* default 1 / sqrt(D) */
    double softcap;       /* the scaled logit x becomes softcap * tanh(x / softcap) */
    int32_t causal;       /* j <= i */
    int32_t out_dtype;    /* default: q's type */
} iop_attention_args;

/* A query that sees no key, and a padding row, give zeros and an lse of -infinity (for the former, or its sink). */
IOP_API iop_status iop_attention(iop_context *ctx, const iop_attention_args *args, const iop_exec *exec);
IOP_API iop_status iop_attention_query(iop_context *ctx, const iop_attention_args *args, const iop_exec *exec,
                                       iop_op_info *info);

typedef struct iop_merge_attention_args {
    size_t struct_size;
    iop_tensor outs;   /* in   [P, T, H, Dv]; f32, f16 or bf16 */
    iop_tensor lses;   /* in   [P, T, H] f32 */
    iop_tensor out;    /* out  [T, H, Dv] */
    iop_tensor lse;    /* out? [T, H] f32 */
    int32_t out_dtype; /* default: the type of `outs` */
    int32_t reserved;
} iop_merge_attention_args;

/* Merges attention over disjoint keys: lse = ln sum exp(lses), out = sum exp(lses - lse) * outs. A part whose lse is
 * -infinity is ignored, whatever its outs hold; if all are, the result is zeros and -infinity. */
IOP_API iop_status iop_merge_attention(iop_context *ctx, const iop_merge_attention_args *args, const iop_exec *exec);
IOP_API iop_status iop_merge_attention_query(iop_context *ctx, const iop_merge_attention_args *args,
                                             const iop_exec *exec, iop_op_info *info);

#endif
