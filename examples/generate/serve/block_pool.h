/* Counts the users of each block of one kind of cache. An idle block keeps its contents until it is taken again. */
#ifndef GENERATE_BLOCK_POOL_H
#define GENERATE_BLOCK_POOL_H

#include "arena.h"

#define NO_BLOCK (-1)

typedef struct pooled_block {
    int32_t users;
    int32_t previous, next; /* among the idle ones, in the order in which they will be taken */
} pooled_block;

typedef struct block_pool {
    pooled_block *blocks; /* the entry behind the last one closes the ring of idle blocks */
    int64_t size, idle;
    int64_t most_used;
} block_pool;

bool pool_create(block_pool *pool, int64_t size, arena *memory);

/* The idle block whose contents are least likely to be wanted again. There must be one. */
int32_t pool_take(block_pool *pool);

void pool_retain(block_pool *pool, int32_t block);
void pool_release(block_pool *pool, int32_t block, bool worth_keeping);

#endif
