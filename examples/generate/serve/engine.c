/* Setting the engine up, and taking requests. The loop itself is in step.c. */
#include "engine.h"

#include <inttypes.h>

static int64_t widest_window(const model_config *config) {
    int64_t window = 0;
    for (int64_t i = 0; i < config->layer_count; i++)
        window = larger(window, config->layers[i].window);
    return window;
}

/* A device that lacks the operator can still share whole blocks. */
static bool can_copy_slots(iop_context *ctx, const engine_options *o) {
    const iop_tensor slots = iop_tensor_on_device(ctx, iop_tensor_1d(NULL, IOP_I32, 1));
    const iop_cache_copy_args args = {
        .struct_size = sizeof args,
        .cache = iop_tensor_on_device(ctx, iop_tensor_4d(NULL, o->model.load.dtype, 1, o->block_size, 1, 64)),
        .src_slots = slots,
        .dst_slots = slots};
    iop_op_info info = {.struct_size = sizeof info};
    return iop_cache_copy_query(ctx, &args, NULL, &info) != IOP_ERR_UNSUPPORTED;
}

static block_settings plan_blocks(const engine_options *o, const model_config *config, iop_context *ctx) {
    block_settings plan = {.block_size = o->block_size,
                           .blocks = {o->cache_blocks},
                           .window = widest_window(config),
                           .copies = o->many_requests && can_copy_slots(ctx, o)};
    plan.blocks[CACHE_WINDOW] = window_blocks_needed(&plan, o->batch, draft_tree_size(&o->draft), o->chunk);
    plan.moves = o->batch * larger(plan.copies ? o->block_size : 0, o->draft.branches > 1 ? o->draft.depth : 0);
    return plan;
}

static model_limits plan_steps(const engine_options *o, const block_settings *blocks) {
    const int64_t tree_size = draft_tree_size(&o->draft), decoded = o->batch * tree_size;
    const int64_t tokens = larger(o->chunk + decoded - tree_size, decoded);
    return (model_limits){.tokens = tokens,
                          .sequences = o->batch,
                          .logit_rows = o->scores_prompts ? tokens : decoded,
                          .positions = o->max_length,
                          .block_size = blocks->block_size,
                          .blocks = {blocks->blocks[CACHE_FULL], blocks->blocks[CACHE_WINDOW]},
                          .moves = blocks->moves,
                          .tree_size = o->draft.branches > 1 ? tree_size : 0,
                          .replayed_tokens = o->graphs ? decoded : 0,
                          .media = o->media};
}

static bool allocate_sequences(engine *e, arena *memory) {
    const size_t batch = (size_t)e->options.batch;
    const size_t width = (size_t)blocks_for(e->options.max_length, e->options.block_size);
    e->running = arena_host(memory, batch, sizeof *e->running);
    e->scheduled = arena_host(memory, batch, sizeof(sequence *));
    e->parts = arena_host(memory, batch, sizeof *e->parts);
    for (size_t i = 0; i < batch && e->running; i++) {
        for (cache_kind kind = 0; kind < CACHE_KINDS; kind++)
            e->running[i].cache.blocks[kind] = arena_host(memory, width, sizeof(int32_t));
    }
    return !failed(memory->why);
}

bool engine_create(engine *e, checkpoint *source, const engine_options *options, arena *memory) {
    *e = (engine){.options = *options};
    if (options->cache_blocks > INT32_MAX / options->block_size) {
        return FAIL(memory->why, "%" PRId64 " blocks of %" PRId64 " tokens are too many for slots of 32 bits",
                    options->cache_blocks, options->block_size);
    }
    const block_settings blocks = plan_blocks(options, &source->config, memory->ctx);
    const model_limits limits = plan_steps(options, &blocks);
    return model_create(&e->m, source, &limits, options->model, memory) &&
           drafter_create(&e->drafts, options->draft, &e->m, memory) && blocks_create(&e->blocks, &blocks, memory) &&
           allocate_sequences(e, memory);
}

void engine_destroy(engine *e) {
    drafter_destroy(&e->drafts);
    model_destroy(&e->m);
}

static bool check_fits(const engine *e, request *r) {
    const engine_options *o = &e->options;
    if (request_positions(r) > o->cache_blocks * o->block_size) {
        return FAIL(&r->why,
                    "a prompt of %" PRId64 " tokens and %" PRId64 " new ones are larger than the whole cache, which "
                    "holds %" PRId64 "; raise --cache-blocks",
                    r->prompt_length, r->new_tokens, o->cache_blocks * o->block_size);
    }
    if (request_reach(r) > o->max_length) {
        return FAIL(&r->why, "the request needs %" PRId64 " positions, but --max-length is %" PRId64, request_reach(r),
                    o->max_length);
    }
    for (int64_t i = 0; r->media && i < r->media->span_count; i++) {
        const media_span *span = &r->media->spans[i];
        if (!is_two_way(e->m.config, span)) continue;
        if (span->count > o->chunk) {
            return FAIL(&r->why, "an image of %" PRId64 " tokens must run in one step, but --chunk is %" PRId64,
                        span->count, o->chunk);
        }
        if (span->start + span->count > request_positions(r))
            return FAIL(&r->why,
                        "the prompt ends with an image, whose last token runs only if --max-new is at least 1");
    }
    return true;
}

void engine_submit(engine *e, request *r) {
    r->length = r->prompt_length;
    r->next = NULL;
    r->finished = !check_fits(e, r) || request_positions(r) == 0;
    if (r->finished) return;
    *(e->waiting_count++ ? &e->last_waiting->next : &e->first_waiting) = r;
    e->last_waiting = r;
}
