#include "summary.h"

#include <inttypes.h>
#include <stdio.h>

static void print_phase(const char *name, const phase_totals *phase) {
    if (phase->tokens == 0) return;
    fprintf(stderr,
            "%s: %" PRId64 " tokens in %.3g s, %.1f tokens/s; %" PRId64 " steps, %.1f%% outside the operators\n", name,
            phase->tokens, phase->seconds, (double)phase->tokens / phase->seconds, phase->steps,
            100 * (1 - phase->operator_seconds / phase->seconds));
}

void print_summary(const engine *e) {
    const engine_totals *t = &e->totals;
    print_phase("prefill", &t->prefill);
    print_phase("decode", &t->decode);
    if (e->options.draft.depth) {
        fprintf(stderr, "drafts: %" PRId64 " guesses, %" PRId64 " accepted, %" PRId64 " moved in the cache\n",
                t->guesses, t->accepted, t->compacted);
    }
    if (e->options.graphs)
        fprintf(stderr, "graphs: %" PRId64 " sizes, %" PRId64 " steps replayed\n", e->m.graph_count, e->m.replays);
}

void print_serving_summary(const engine *e, int64_t served, int64_t refused) {
    const engine_totals *t = &e->totals;
    const block_pool *full = &e->blocks.pools[CACHE_FULL], *window = &e->blocks.pools[CACHE_WINDOW];
    fprintf(stderr,
            "requests: %" PRId64 " served, %" PRId64 " failed, %" PRId64 " at once; %" PRId64 " mixed steps, %" PRId64
            " short of blocks\n",
            served, refused, t->most_running, t->mixed_steps, t->short_steps);
    fprintf(stderr, "cache: %" PRId64 " blocks used of %" PRId64, full->most_used, full->size);
    if (window->size) fprintf(stderr, ", %" PRId64 " window blocks of %" PRId64, window->most_used, window->size);
    fprintf(stderr, "; %" PRId64 " tokens shared, %" PRId64 " copies on write\n", e->blocks.shared_tokens,
            e->blocks.copied_blocks);
}
