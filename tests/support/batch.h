/* Random batches for attention: lengths, the rules of visibility and a block table. */
#ifndef TEST_BATCH_H
#define TEST_BATCH_H

#include "generators.h"

enum { MAX_SEQUENCES = 300 };

typedef struct batch {
    int64_t sequences;
    int64_t tokens; /* padding included */
    int64_t q_starts[MAX_SEQUENCES + 1];
    int64_t kv_lens[MAX_SEQUENCES];
} batch;

/* Returns false if the batch drawn does not suit the traits, given the work of one query on one key. */
bool draw_batch(rng *r, unsigned traits, int64_t work_per_pair, int64_t values_per_key, batch *b);

/* Sets q_starts and the options that decide which keys are seen; if `latent`, only those that mla_attention has. */
void set_random_visibility(test_call *call, unsigned traits, const batch *b, bool paged, bool latent,
                           iop_attention_args *a);

/* A flag for each of the sequence's keys, set if any of its queries sees it. The caller frees them. */
bool *keys_in_view(const iop_attention_args *a, const batch *b, int64_t sequence);

/* The slots of the keys that some query sees. */
typedef struct paging {
    int64_t blocks;
    int64_t block_size;
    int64_t *slots; /* the caller frees them */
    int64_t slot_count;
} paging;

/* Sets kv_lens, max_kv_len and a block table that is valid only where some query looks. */
paging set_random_paging(test_call *call, const batch *b, iop_attention_args *a);

#endif
