/* Decides which blocks each sequence uses. It touches no cache: where rows must be copied, it lists them in `moves`.
 *
 * Every filled CACHE_FULL block joins a tree in which a path from the root spells a prefix, and stays there while idle.
 * It may have a twin: the CACHE_WINDOW block of the same tokens. A block in the tree is never written again. */
#ifndef GENERATE_BLOCK_MANAGER_H
#define GENERATE_BLOCK_MANAGER_H

#include "block_pool.h"
#include "model/step.h"

typedef struct block_settings {
    int64_t block_size, blocks[CACHE_KINDS];
    int64_t window; /* 0 if there are no CACHE_WINDOW blocks */
    int64_t moves;  /* of one kind, in one step */
    bool copies;    /* a prefix may end within a block, which is then copied on write */
} block_settings;

/* One sequence's blocks. */
typedef struct block_list {
    int32_t *blocks[CACHE_KINDS];
    int64_t cached;       /* tokens */
    int64_t shareable;    /* the first tokens, whose rows follow from the ids alone */
    int64_t reserved;     /* blocks that it may come to hold... */
    int64_t held;         /* ...that it holds... */
    int64_t in_tree;      /* ...and that are in the tree */
    int64_t window_start; /* its CACHE_WINDOW blocks before this one are released */
} block_list;

typedef struct prefix_node {
    int32_t parent; /* NO_BLOCK if the block is not in the tree */
    int32_t first_child, sibling, twin;
} prefix_node;

typedef struct block_manager {
    block_settings settings;
    block_pool pools[CACHE_KINDS];
    prefix_node *nodes; /* for each CACHE_FULL block, and then the root */
    int32_t *tokens;    /* of each node */
    int32_t *twin_of;   /* for each CACHE_WINDOW block */
    int64_t promised;   /* blocks that are reserved and not yet held */
    slot_moves moves[CACHE_KINDS];
    int64_t shared_tokens, copied_blocks;
} block_manager;

/* So many CACHE_WINDOW blocks never run out before the others do. A step adds at most `tree_size` tokens to each of the
 * sequences, and `chunk` more to all together. */
int64_t window_blocks_needed(const block_settings *settings, int64_t sequences, int64_t tree_size, int64_t chunk);

bool blocks_create(block_manager *b, const block_settings *settings, arena *memory);

/* Starts a sequence of at most `positions` tokens on the longest cached prefix of its first `reusable`. The list's
 * `blocks` and `shareable` must be set. Its blocks are all reserved now, so it never waits again. Returns false, and
 * takes nothing, if too few are free. */
bool blocks_admit(block_manager *b, block_list *list, const int32_t *tokens, int64_t reusable, int64_t positions);

/* Makes room for the first `count` tokens. */
void blocks_grow(block_manager *b, block_list *list, int64_t count);

/* Lists a move of one token's rows within its sequence. */
void blocks_move_token(block_manager *b, const block_list *list, int64_t from, int64_t to);

/* Records that the first `cached` tokens are in the cache: offers their blocks to others, and frees those behind the
 * window. The listed moves must have been made. */
void blocks_commit(block_manager *b, block_list *list, const int32_t *tokens, int64_t cached);

void blocks_release(block_manager *b, block_list *list);

#endif
