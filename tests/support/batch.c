#include "batch.h"

#include <stdlib.h>

static int64_t random_q_len(rng *r) {
    switch (random_int(r, 0, 9)) {
    case 0: return 0;
    case 1:
    case 2:
    case 3: return 1;
    case 4:
    case 5: return random_int(r, 2, 9);
    case 6: return random_int(r, 10, 70);
    default: return random_size(r, 600);
    }
}

static int64_t random_kv_len(rng *r, unsigned traits, int64_t q_len) {
    switch (random_int(r, traits & CALL_GROWING ? 1 : 0, 11)) {
    case 0: return random_int(r, 0, q_len);
    case 1:
    case 2: return q_len;
    case 3: return q_len + random_size(r, 40000);
    case 4:
    case 5: return iop_max(q_len, 64 * random_int(r, 1, 17) + random_int(r, -1, 1));
    default: return q_len + random_size(r, 1200);
    }
}

bool draw_batch(rng *r, unsigned traits, int64_t work_per_pair, int64_t values_per_key, batch *b) {
    *b = (batch){.sequences = one_in(r, 2) ? 1 : random_size(r, 12)};
    const bool crowded = one_in(r, 12); /* many short sequences that decode */
    if (crowded) b->sequences = random_size(r, MAX_SEQUENCES);
    int64_t work = 0, values = 0;
    for (int64_t s = 0; s < b->sequences; s++) {
        const int64_t q_len = crowded ? RANDOM_CHOICE(r, 0, 1, 1, 1, 2) : random_q_len(r);
        b->q_starts[s + 1] = b->q_starts[s] + q_len;
        b->kv_lens[s] = crowded ? q_len + random_size(r, 300) : random_kv_len(r, traits, q_len);
        work += q_len * b->kv_lens[s] * work_per_pair;
        values += b->kv_lens[s] * values_per_key;
    }
    b->tokens = b->q_starts[b->sequences] + (one_in(r, 5) ? random_int(r, 1, 3) : 0);
    if (traits & CALL_LARGE) return work >= 8000000 && work <= 60000000 && values <= 3000000;
    return b->tokens > 0 && work <= 8000000 && values <= 1000000;
}

static int64_t q_len_of(const batch *b, int64_t sequence) {
    return b->q_starts[sequence + 1] - b->q_starts[sequence];
}

static void set_image_spans(test_call *call, const batch *b, iop_attention_args *a) {
    a->last_visible = blank_tensor(call, random_index_type(&call->rng), SHAPE(b->tokens));
    for (int64_t s = 0; s < b->sequences; s++) {
        const int64_t span = random_size(&call->rng, 100), first = b->kv_lens[s] - q_len_of(b, s);
        for (int64_t n = 0; n < q_len_of(b, s); n++) {
            const bool in_image = n / span % 2 == 0;
            const int64_t last = first + (in_image ? n / span * span + span - 1 : n);
            set_integer(&a->last_visible, b->q_starts[s] + n, iop_max(-1, iop_min(last, b->kv_lens[s] - 1)));
        }
    }
}

/* Each query's row marks itself and its ancestors in a random tree. Columns past the draft keep their poison. */
static void draw_tree(rng *r, const iop_tensor *mask, const batch *b, int64_t sequence, int64_t drafts) {
    int64_t *parents = zeroed((size_t)drafts, sizeof *parents);
    for (int64_t node = 0; node < drafts; node++)
        parents[node] = one_in(r, 2) ? node - 1 : random_int(r, -1, node - 1);
    for (int64_t t = b->q_starts[sequence]; t < b->q_starts[sequence + 1]; t++) {
        uint8_t *row = iop_at(mask, t * mask->strides[0]);
        memset(row, 0, (size_t)drafts);
        for (int64_t node = drafts - (b->q_starts[sequence + 1] - t); node >= 0; node = parents[node])
            row[node] = (uint8_t)RANDOM_CHOICE(r, 1, 1, 2, 128);
    }
    free(parents);
}

static void set_drafts(test_call *call, const batch *b, iop_attention_args *a) {
    rng *r = &call->rng;
    int64_t drafts[MAX_SEQUENCES], width = random_int(r, 1, 3);
    bool own_lengths = one_in(r, 2);
    for (int64_t s = 0; s < b->sequences; s++)
        own_lengths |= q_len_of(b, s) > iop_min(b->kv_lens[s], 100);
    for (int64_t s = 0; s < b->sequences; s++) {
        const int64_t most = iop_min(b->kv_lens[s], iop_min(q_len_of(b, s) + 5, 100));
        drafts[s] = own_lengths ? random_int(r, 0, most) : q_len_of(b, s);
        width = iop_max(width, drafts[s]);
    }
    a->draft_mask = blank_tensor(call, IOP_U8, SHAPE(b->tokens, width));
    if (own_lengths) a->draft_lens = index_list(call, drafts, b->sequences);
    for (int64_t s = 0; s < b->sequences; s++)
        draw_tree(r, &a->draft_mask, b, s, drafts[s]);
}

void set_random_visibility(test_call *call, unsigned traits, const batch *b, bool paged, bool latent,
                           iop_attention_args *a) {
    rng *r = &call->rng;
    const bool growing = traits & CALL_GROWING;
    a->q_starts = index_list(call, b->q_starts, b->sequences + 1);
    if (one_in(r, 4)) a->host_q_starts = index_list(call, b->q_starts, b->sequences + 1);
    a->causal = growing || !one_in(r, 4);
    if (paged && one_in(r, 6)) {
        a->shard_count = random_int(r, 1, 4);
        a->shard_index = random_int(r, 0, a->shard_count - 1);
        a->shard_stride = RANDOM_CHOICE(r, 0, 1, 3, 16, 100);
    }
    if (!growing && one_in(r, 5)) set_drafts(call, b, a);
    if (latent) return;
    if (one_in(r, 3)) a->sliding_window = random_size(r, one_in(r, 2) ? 40 : 800);
    if (one_in(r, 7)) a->chunk = random_size(r, 500);
    if (!growing && one_in(r, a->causal ? 15 : 2)) a->lookahead = iop_given_int(random_size(r, 100) - 1);
    if (!growing && a->causal && one_in(r, 7)) set_image_spans(call, b, a);
}

static bool in_shard(const iop_attention_args *a, int64_t j) {
    return a->shard_count == 0 || j / iop_max(a->shard_stride, 1) % a->shard_count == a->shard_index;
}

static void mark_keys_of_query(const iop_attention_args *a, int64_t token, int64_t i, int64_t kv_len, int64_t drafts,
                               bool *seen) {
    const int64_t base = kv_len - drafts;
    const uint8_t *mask = drafts ? iop_at(&a->draft_mask, token * a->draft_mask.strides[0]) : NULL;
    int64_t depth = iop_min(i, base), last = kv_len - 1;
    for (int64_t j = base; mask && j < i; j++)
        depth += mask[j - base] != 0;
    if (a->causal) last = iop_min(last, iop_present(&a->last_visible) ? iop_index_at(&a->last_visible, token) : i);
    if (a->lookahead.given) last = iop_min(last, i + a->lookahead.value);

    for (int64_t j = 0, position = 0; j <= last; j++) {
        if (mask && j >= base && !mask[j - base]) continue;
        const bool in_window = !a->sliding_window || position > depth - a->sliding_window;
        const bool in_chunk = !a->chunk || (depth >= 0 && position / a->chunk == depth / a->chunk);
        seen[j] |= in_window && in_chunk && in_shard(a, j);
        position++;
    }
}

bool *keys_in_view(const iop_attention_args *a, const batch *b, int64_t sequence) {
    const int64_t kv_len = b->kv_lens[sequence], q_len = q_len_of(b, sequence);
    int64_t drafts = iop_present(&a->draft_mask) ? q_len : 0;
    if (iop_present(&a->draft_lens)) drafts = iop_index_at(&a->draft_lens, sequence);
    bool *seen = zeroed((size_t)kv_len, sizeof *seen);
    for (int64_t n = 0; n < q_len; n++)
        mark_keys_of_query(a, b->q_starts[sequence] + n, kv_len - q_len + n, kv_len, drafts, seen);
    return seen;
}

static int64_t keys_held(const iop_attention_args *a, int64_t kv_len) {
    int64_t held = 0;
    for (int64_t j = 0; j < kv_len; j++)
        held += in_shard(a, j);
    return held;
}

static void page_sequence(const iop_attention_args *a, const batch *b, int64_t sequence, const int64_t *blocks,
                          paging *p) {
    bool *seen = keys_in_view(a, b, sequence);
    for (int64_t j = 0, local = 0; j < b->kv_lens[sequence]; local += in_shard(a, j++)) {
        if (!seen[j]) continue;
        const int64_t column = local / p->block_size;
        set_integer(&a->block_table, sequence * a->block_table.strides[0] + column, blocks[column]);
        p->slots[p->slot_count++] = blocks[column] * p->block_size + local % p->block_size;
    }
    free(seen);
}

paging set_random_paging(test_call *call, const batch *b, iop_attention_args *a) {
    rng *r = &call->rng;
    paging p = {.blocks = 1, .block_size = RANDOM_CHOICE(r, 1, 3, 16, 16, 16, 32, 50, 128, 300)};
    int64_t first_block[MAX_SEQUENCES], width = 1, longest = 1;
    for (int64_t s = 0; s < b->sequences; s++) {
        const int64_t needed = iop_ceil_div(keys_held(a, b->kv_lens[s]), p.block_size);
        first_block[s] = p.blocks;
        p.blocks += needed;
        width = iop_max(width, needed);
        longest = iop_max(longest, b->kv_lens[s]);
    }
    int64_t *order = zeroed((size_t)p.blocks, sizeof *order);
    for (int64_t i = 0; i < p.blocks; i++)
        order[i] = i;
    if (!one_in(r, 4)) random_shuffle(r, order, p.blocks);

    width += RANDOM_CHOICE(r, 0, 0, 1, 20);
    const int64_t junk = RANDOM_CHOICE(r, -1, -1, INT32_MAX, INT32_MIN);
    a->block_table = integer_tensor(call, random_index_type(r), SHAPE(b->sequences, width), junk, junk);
    a->kv_lens = index_list(call, b->kv_lens, b->sequences);
    if (iop_present(&a->host_q_starts)) a->host_kv_lens = index_list(call, b->kv_lens, b->sequences);
    if (one_in(r, 3)) a->max_kv_len = longest + RANDOM_CHOICE(r, 0, 0, 1, 5000);
    p.slots = zeroed((size_t)(p.blocks * p.block_size), sizeof *p.slots);
    for (int64_t s = 0; s < b->sequences; s++)
        page_sequence(a, b, s, order + first_block[s], &p);
    free(order);
    return p;
}
