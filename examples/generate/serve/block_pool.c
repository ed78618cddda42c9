#include "block_pool.h"

static void insert_after(block_pool *pool, int32_t previous, int32_t block) {
    pooled_block *all = pool->blocks;
    all[block] = (pooled_block){.previous = previous, .next = all[previous].next};
    all[all[previous].next].previous = block;
    all[previous].next = block;
    pool->idle++;
}

bool pool_create(block_pool *pool, int64_t size, arena *memory) {
    *pool = (block_pool){.blocks = arena_host(memory, (size_t)size + 1, sizeof *pool->blocks), .size = size};
    if (!pool->blocks) return false;
    pool->blocks[size].previous = pool->blocks[size].next = (int32_t)size;
    for (int32_t block = 0; block < size; block++)
        insert_after(pool, pool->blocks[size].previous, block);
    return true;
}

int32_t pool_take(block_pool *pool) {
    const int32_t block = pool->blocks[pool->size].next;
    pool_retain(pool, block);
    return block;
}

void pool_retain(block_pool *pool, int32_t block) {
    pooled_block *all = pool->blocks;
    if (all[block].users++ > 0) return;
    all[all[block].previous].next = all[block].next;
    all[all[block].next].previous = all[block].previous;
    pool->idle--;
    if (pool->size - pool->idle > pool->most_used) pool->most_used = pool->size - pool->idle;
}

void pool_release(block_pool *pool, int32_t block, bool worth_keeping) {
    if (--pool->blocks[block].users > 0) return;
    insert_after(pool, worth_keeping ? pool->blocks[pool->size].previous : (int32_t)pool->size, block);
}
