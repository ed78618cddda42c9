/* Both vendors want a batch's lengths on the host, and define neither padding nor a query that sees no key. So the host
 * lists the queries that see something as the rows of a batch of "entries"; the device gathers those rows, attends, and
 * deals the results back, with zeros for the rest. Only the kernel in the middle has sizes that depend on the lengths,
 * which is all that a graph must update. */
#ifndef IOP_ACCELERATOR_ATTENTION_H
#define IOP_ACCELERATOR_ATTENTION_H

#include "accelerator/job.h"

struct acc_attention {
    iop_attention_args args;
    iop_tensor q_rope, rope_cache; /* of MLA */
    int32_t cache_layout;
    /* Each query is an entry of its own, with exactly the keys that it sees. Otherwise an entry is a sequence. */
    bool by_token;

    /* For the vendor's kernel, at their largest sizes; acc_attend fills them in. */
    int64_t capacity; /* in entries */
    iop_tensor plan;
    iop_tensor rows, rope_rows, out_rows, lse_rows;
    iop_tensor k, v;                             /* the caches, or the entries' keys one after another */
    iop_tensor block_table;                      /* i32, a row for each entry */
    iop_tensor row_starts, key_starts, key_lens; /* i32: acc_batch's, on the device */
};

/* There is always an entry, even if no token takes its result. The arrays lie in the plan's memory. */
struct acc_batch {
    int64_t entries, rows, keys;
    int64_t blocks; /* that the entries read, a shared one counted each time */
    int64_t most_rows, most_keys;
    int32_t *row_starts, *key_starts, *key_lens;
    int64_t *row_ends, *key_limits; /* running totals, but for a paged cache's keys each entry's length */
};

/* Where each array lies in a plan, in bytes. */
typedef struct acc_plan_layout {
    int64_t token_of_row, row_of_token;
    int64_t sources; /* each entry's sequence, or with contiguous keys each key's row */
    int64_t unused;  /* the mask of the block table's entries, or of those rows, that no query sees */
    int64_t row_starts, key_starts, key_lens;
    int64_t device_bytes; /* the rest stays on the host */
    int64_t row_ends, key_limits;
    int64_t bytes;
} acc_plan_layout;

acc_plan_layout acc_lay_out_plan(const acc_attention *problem);

/* Writes the plan for the host's lengths, and fails the job if they are wrong. */
acc_batch acc_plan_batch(acc_job *job, const acc_attention *problem, void *plan);

/* A plan in which every token is padding. */
acc_batch acc_plan_padding(const acc_attention *problem, void *plan);

/* `problem` has its first five fields set, and the vendor has checked its own limits. */
void acc_attend(acc_job *job, acc_attention *problem);

#endif
