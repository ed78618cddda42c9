/* Attention in the forms that the tensor-core kernels take: 16-bit queries, and aligned rows. */
#ifndef TEST_ATTENTION_CASES_H
#define TEST_ATTENTION_CASES_H

#include "support/batch.h"

typedef struct attention_case {
    const char *name;
    int64_t heads, key_heads;
    int64_t key_size, value_size;      /* for MLA, the rotary and the latent size */
    int64_t lengths[MAX_SEQUENCES][2]; /* queries and keys, up to the first sequence without keys */
    int32_t cache_dtype;               /* default: the queries' */
    bool latent;
    bool nz;
    bool portable_only; /* the sm_90a kernel does not take it */
} attention_case;

extern const attention_case attention_cases[];
extern const size_t attention_case_count;

/* Seeds 1 and 2 give plain causal attention over pages of 16 rows, in each type. Later ones draw every option, and
 * every fourth leaves a NaN among the values that are seen. Returns the kernel that `isa` should choose. */
const char *make_attention_case(test_call *call, const attention_case *c, uint64_t seed, const char *isa);

#endif
