/* The ranks that run one model. All run the same serving loop on the same requests and get the same logits, so they
 * make the same choices without being told. */
#ifndef GENERATE_GROUP_H
#define GENERATE_GROUP_H

#include "inferop/inferop.h"

typedef enum split_mode {
    SPLIT_TENSORS, /* each layer by heads, inner columns and experts */
    SPLIT_CONTEXT, /* the same, but the cache by positions and not by heads */
    SPLIT_PIPELINE /* by layers */
} split_mode;

/* A zeroed group is one rank alone. */
typedef struct rank_group {
    iop_comm *comm;
    int32_t rank, ranks;
    split_mode mode;
} rank_group;

/* How many ranks each hold some of a sequence's positions. */
static inline int64_t cache_shards(const rank_group *group) {
    return group->comm && group->mode == SPLIT_CONTEXT ? group->ranks : 1;
}

#endif
