/* Whoever holds a block of the tree holds all its ancestors, and releases the deepest first. So the pool, which takes
 * the block that has been idle longest, only ever takes leaves out of the tree. */
#include "block_manager.h"

#include <string.h>

int64_t window_blocks_needed(const block_settings *settings, int64_t sequences, int64_t tree_size, int64_t chunk) {
    if (!settings->window) return 0;
    const int64_t each = blocks_for(settings->window + tree_size, settings->block_size) + 2; /* partly used ends */
    const int64_t in_use = sequences * each + blocks_for(chunk, settings->block_size);
    /* As many again remember the ends of prefixes. No more are ever in use than of the other kind. */
    return smaller(2 * in_use, settings->blocks[CACHE_FULL]);
}

static int32_t root_of(const block_manager *b) {
    return (int32_t)b->pools[CACHE_FULL].size;
}

bool blocks_create(block_manager *b, const block_settings *settings, arena *memory) {
    const int64_t blocks = settings->blocks[CACHE_FULL], window_blocks = settings->blocks[CACHE_WINDOW];
    *b = (block_manager){.settings = *settings};
    b->nodes = arena_host(memory, (size_t)blocks + 1, sizeof *b->nodes);
    b->tokens = arena_host(memory, (size_t)(blocks * settings->block_size), sizeof *b->tokens);
    b->twin_of = arena_host(memory, (size_t)window_blocks, sizeof *b->twin_of);
    for (cache_kind kind = 0; kind < CACHE_KINDS; kind++) {
        pool_create(&b->pools[kind], settings->blocks[kind], memory);
        b->moves[kind].from = arena_host(memory, (size_t)settings->moves, sizeof(int32_t));
        b->moves[kind].to = arena_host(memory, (size_t)settings->moves, sizeof(int32_t));
    }
    if (failed(memory->why)) return false;
    for (int64_t i = 0; i <= blocks; i++)
        b->nodes[i] = (prefix_node){NO_BLOCK, NO_BLOCK, NO_BLOCK, NO_BLOCK};
    for (int64_t i = 0; i < window_blocks; i++)
        b->twin_of[i] = NO_BLOCK;
    return true;
}

static cache_kind kinds_of(const block_manager *b) {
    return b->settings.window ? CACHE_KINDS : CACHE_WINDOW;
}

static void part_twins(block_manager *b, int32_t block) {
    if (block == NO_BLOCK || b->nodes[block].twin == NO_BLOCK) return;
    b->twin_of[b->nodes[block].twin] = NO_BLOCK;
    b->nodes[block].twin = NO_BLOCK;
}

static void leave_tree(block_manager *b, int32_t block) {
    prefix_node *node = &b->nodes[block];
    if (node->parent == NO_BLOCK) return;
    int32_t *link = &b->nodes[node->parent].first_child;
    while (*link != block)
        link = &b->nodes[*link].sibling;
    *link = node->sibling;
    node->parent = NO_BLOCK;
    part_twins(b, block);
}

void blocks_grow(block_manager *b, block_list *list, int64_t count) {
    for (; list->held * b->settings.block_size < count; list->held++, b->promised--) {
        leave_tree(b, list->blocks[CACHE_FULL][list->held] = pool_take(&b->pools[CACHE_FULL]));
        if (!b->settings.window) continue;
        list->blocks[CACHE_WINDOW][list->held] = pool_take(&b->pools[CACHE_WINDOW]);
        part_twins(b, b->twin_of[list->blocks[CACHE_WINDOW][list->held]]);
    }
}

/* Finds the child that starts with the most of these `count` tokens, and returns how many that is. */
static int64_t match_child(const block_manager *b, int32_t parent, const int32_t *tokens, int64_t count,
                           int32_t *best) {
    int64_t longest = 0;
    for (int32_t child = b->nodes[parent].first_child; child != NO_BLOCK && longest < count;
         child = b->nodes[child].sibling) {
        const int32_t *own = b->tokens + child * b->settings.block_size;
        int64_t same = 0;
        while (same < count && own[same] == tokens[same])
            same++;
        if (same <= longest) continue;
        longest = same;
        *best = child;
    }
    return longest;
}

/* The first block that a window reaches from the token `index`. */
static int64_t window_start_at(const block_manager *b, int64_t index) {
    return b->settings.window ? larger(index - b->settings.window + 1, 0) / b->settings.block_size : 0;
}

/* Whether the window behind the first `length` tokens of the path is still cached. */
static bool has_window(const block_manager *b, const int32_t *path, int64_t length) {
    for (int64_t i = blocks_for(length, b->settings.block_size) - 1; i >= window_start_at(b, length); i--) {
        if (b->nodes[path[i]].twin == NO_BLOCK) return false;
    }
    return true;
}

/* Writes the blocks of the longest prefix that is cached to `path`, and returns its length. */
static int64_t match_prefix(const block_manager *b, const int32_t *tokens, int64_t count, int32_t *path) {
    const int64_t size = b->settings.block_size;
    int64_t length = 0;
    for (int64_t i = 0; length == i * size && length < count; i++)
        length +=
            match_child(b, i ? path[i - 1] : root_of(b), tokens + length, smaller(size, count - length), &path[i]);
    if (!b->settings.copies) length -= length % size;
    while (b->settings.window && length > 0 && !has_window(b, path, length))
        length = (length - 1) / size * size;
    return length;
}

static void add_move(slot_moves *moves, int64_t from, int64_t to) {
    moves->from[moves->count] = (int32_t)from;
    moves->to[moves->count++] = (int32_t)to;
}

/* The prefix ends within a block of the tree, where the sequence is about to write. So it gets a copy. Taking a block
 * may put the original up for reuse, but its rows stay until the step writes, which is after the moves. */
static void copy_on_write(block_manager *b, block_list *list) {
    const int64_t size = b->settings.block_size, last = list->held;
    const int32_t shared = list->blocks[CACHE_FULL][last], originals[CACHE_KINDS] = {shared, b->nodes[shared].twin};
    blocks_grow(b, list, list->cached);
    for (cache_kind kind = 0; kind < kinds_of(b); kind++) {
        for (int64_t row = 0; row < list->cached % size; row++)
            add_move(&b->moves[kind], originals[kind] * size + row, list->blocks[kind][last] * size + row);
    }
    b->copied_blocks++;
}

bool blocks_admit(block_manager *b, block_list *list, const int32_t *tokens, int64_t reusable, int64_t positions) {
    block_pool *pool = &b->pools[CACHE_FULL];
    int32_t *path = list->blocks[CACHE_FULL];
    list->cached = match_prefix(b, tokens, smaller(reusable, list->shareable), path);
    list->held = list->in_tree = list->cached / b->settings.block_size;
    list->reserved = blocks_for(positions, b->settings.block_size);
    list->window_start = window_start_at(b, list->cached);
    int64_t needed = list->reserved;
    for (int64_t i = 0; i < list->held; i++)
        needed -= pool->blocks[path[i]].users > 0;
    if (needed > pool->idle - b->promised) return false;

    b->promised += list->reserved - list->held;
    b->shared_tokens += list->cached;
    for (int64_t i = 0; i < list->held; i++) {
        pool_retain(pool, path[i]);
        if (!b->settings.window) continue;
        list->blocks[CACHE_WINDOW][i] = i < list->window_start ? NO_BLOCK : b->nodes[path[i]].twin;
        if (i >= list->window_start) pool_retain(&b->pools[CACHE_WINDOW], list->blocks[CACHE_WINDOW][i]);
    }
    if (list->cached % b->settings.block_size) copy_on_write(b, list);
    return true;
}

void blocks_move_token(block_manager *b, const block_list *list, int64_t from, int64_t to) {
    const int64_t size = b->settings.block_size;
    for (cache_kind kind = 0; from != to && kind < kinds_of(b); kind++)
        add_move(&b->moves[kind], slot_of(list->blocks[kind], size, from), slot_of(list->blocks[kind], size, to));
}

/* Gives up a block for one that holds the same tokens. */
static void exchange(block_pool *pool, int32_t *own, int32_t equal) {
    pool_release(pool, *own, false);
    pool_retain(pool, equal);
    *own = equal;
}

/* Sequences that ran side by side may have filled equal blocks. Only the first one's is kept. */
static void join_tree(block_manager *b, block_list *list, const int32_t *tokens) {
    const int64_t size = b->settings.block_size, index = list->in_tree++;
    int32_t *block = &list->blocks[CACHE_FULL][index], equal = NO_BLOCK;
    const int32_t parent = index ? block[-1] : root_of(b);
    if (match_child(b, parent, tokens, size, &equal) == size) {
        exchange(&b->pools[CACHE_FULL], block, equal);
    } else {
        b->nodes[*block] = (prefix_node){parent, NO_BLOCK, b->nodes[parent].first_child, NO_BLOCK};
        b->nodes[parent].first_child = *block;
        memcpy(b->tokens + *block * size, tokens, (size_t)size * sizeof *tokens);
    }
    if (!b->settings.window) return;
    int32_t *own = &list->blocks[CACHE_WINDOW][index], *twin = &b->nodes[*block].twin;
    if (*twin != NO_BLOCK) exchange(&b->pools[CACHE_WINDOW], own, *twin);
    *twin = *own;
    b->twin_of[*own] = *block;
}

static void release_window(block_manager *b, block_list *list, int64_t end) {
    for (; b->settings.window && list->window_start < end; list->window_start++) {
        int32_t *block = &list->blocks[CACHE_WINDOW][list->window_start];
        pool_release(&b->pools[CACHE_WINDOW], *block, b->twin_of[*block] != NO_BLOCK);
        *block = NO_BLOCK;
    }
}

void blocks_commit(block_manager *b, block_list *list, const int32_t *tokens, int64_t cached) {
    const int64_t size = b->settings.block_size;
    list->cached = cached;
    while (list->in_tree < smaller(cached, list->shareable) / size)
        join_tree(b, list, tokens + list->in_tree * size);
    release_window(b, list, window_start_at(b, cached));
}

void blocks_release(block_manager *b, block_list *list) {
    release_window(b, list, list->held);
    b->promised -= list->reserved - list->held;
    for (int64_t i = list->held - 1; i >= 0; i--)
        pool_release(&b->pools[CACHE_FULL], list->blocks[CACHE_FULL][i], i < list->in_tree);
    list->reserved = list->held = 0;
}
