/* Which part of a model a rank holds. */
#ifndef GENERATE_SHARE_H
#define GENERATE_SHARE_H

#include "checkpoint/config.h"
#include "group.h"

typedef struct range {
    int64_t first, count;
} range;

typedef struct model_share {
    int64_t part, parts;   /* among the ranks that split each layer */
    int64_t shard, shards; /* among those that split the cache: position p belongs to shard p % shards */
    range layers, q_heads, experts;
    range vocabulary;                        /* of the head; empty if another rank computes the logits */
    int64_t head_counts[IOP_COMM_MAX_RANKS]; /* of each part */
} model_share;

/* If the model's sizes do not allow the split, all ranks fail alike. */
bool plan_share(model_share *share, const model_config *config, const rank_group *group, problem *why);

/* Several ranks may hold the same ones. */
range kv_heads_of(const model_share *share, const model_config *config, const layer_config *layer);

/* The columns of a layer's dense MLP or shared experts. */
range inner_of(const model_share *share, const layer_config *layer);

static inline range whole(int64_t count) {
    return (range){0, count};
}

static inline int64_t end_of(range r) {
    return r.first + r.count;
}

static inline bool holds(range r, int64_t index) {
    return index >= r.first && index < end_of(r);
}

static inline range scaled(range r, int64_t factor) {
    return (range){r.first * factor, r.count * factor};
}

/* The parts differ by at most one. */
static inline range even_part(int64_t count, int64_t part, int64_t parts) {
    return (range){count * part / parts, count * (part + 1) / parts - count * part / parts};
}

/* A slot of the scheduler's blocks in this rank's cache; -1 if another shard has it. */
static inline int32_t own_slot(const model_share *share, int32_t slot) {
    return slot % share->shards == share->shard ? (int32_t)(slot / share->shards) : -1;
}

#endif
