/* How attention and mla_attention describe a batch of sequences. */
#ifndef IOP_OPS_SEQUENCE_RULES_H
#define IOP_OPS_SEQUENCE_RULES_H

#include "ops/validation.h"

/* No context is longer, and sums of a few lengths stay far within 64 bits. */
#define IOP_MAX_LENGTH (INT64_C(1) << 50)
#define IOP_MAX_HEAD_SIZE (INT64_C(1) << 20)

typedef struct iop_batch_tensors {
    const iop_tensor *q_starts;
    const iop_tensor *block_table; /* NULL for contiguous keys */
    const iop_tensor *kv_lens;
    const iop_tensor *draft_mask;
    const iop_tensor *draft_lens;
    const iop_tensor *host_q_starts;
    const iop_tensor *host_kv_lens;
} iop_batch_tensors;

iop_status iop_expect_batch(const iop_validation *v, const iop_batch_tensors *batch, int64_t tokens);

iop_status iop_expect_head_size(const iop_validation *v, const iop_tensor *tensor);

/* Also fills in the defaults. */
iop_status iop_expect_shards(int64_t *count, int64_t index, int64_t *stride);

/* The tighter of the caller's bound, if any, and what the table can hold. */
int64_t iop_paged_length_bound(int64_t max_kv_len, const iop_tensor *block_table, int64_t block_size,
                               int64_t shard_count, int64_t shard_stride);

/* The starts, the lengths, and each table entry that some query sees. Reads only the shape of k_cache or k. */
iop_status iop_check_sequences(const iop_attention_args *a);

#endif
