/* A model's life: its memory and graphs are made once, and each step then only fills in inputs and runs. */
#include <inttypes.h>

#include "buffers.h"
#include "parallel/exchange.h"

/* Asks every operator about the largest step of one sort. */
static void query_step(model *m, step_shape shape) {
    const int64_t tokens = shape.tokens, hidden = m->config->hidden;
    const media everywhere = {.spans = &(media_span){.count = tokens},
                              .span_count = 1,
                              .embeddings = iop_tensor_2d(NULL, IOP_F32, tokens, hidden),
                              .deepstack = iop_tensor_3d(NULL, IOP_F32, 1, tokens, hidden)};
    /* An expanded prefix of two chunks meets every kind of call. */
    step_part whole = {.count = tokens, .cached = shape.expanded ? 2 * tokens : 0, .media = &everywhere}, idle = {0};
    for (int64_t i = 0; i < shape.sequences; i++)
        m->inputs.parts[i] = i == 0 ? &whole : &idle;
    run_step(m, &shape);
}

/* A workspace that suffices for a call suffices for any smaller one with the same options. The queries also find what
 * the backend lacks, before any request does. */
static void allocate_workspace(model *m) {
    const model_limits *most = &m->limits;
    step_shape largest = {.tokens = most->tokens, .wanted = most->logit_rows, .sequences = most->sequences};
    m->sizing = true;
    for (int trees = 0; trees <= (most->tree_size > 0); trees++) {
        for (int with_media = 0; with_media <= most->media; with_media++) {
            largest.trees = trees;
            largest.media = with_media;
            query_step(m, largest);
        }
    }
    if (most_expanded(m) > 0)
        query_step(m, (step_shape){.tokens = most->tokens, .wanted = most->logit_rows, .sequences = 1, .expanded = 1});
    for (int64_t i = 0; i < m->graph_count; i++)
        query_step(m, m->graphs[i].shape);
    model_move_slots(m, (slot_moves[CACHE_KINDS]){{.count = most->moves}, {.count = most->moves}});
    m->sizing = false;
    m->exec = arena_workspace(m->memory, m->exec.workspace_size);
}

/* Powers of two, and the limit itself. */
static void choose_graph_shapes(model *m) {
    const model_limits *most = &m->limits;
    for (int64_t tokens = 0; tokens < most->replayed_tokens && m->graph_count < MAX_GRAPHS;) {
        tokens = smaller(larger(2 * tokens, 1), most->replayed_tokens);
        m->graphs[m->graph_count++].shape = (step_shape){.tokens = tokens,
                                                         .wanted = tokens,
                                                         .sequences = smaller(tokens, most->sequences),
                                                         .trees = most->tree_size > 0,
                                                         .padded = true};
    }
}

static void capture(model *m, step_graph *g) {
    problem *why = m->memory->why;
    send_inputs(m, NULL, 0, &g->shape); /* all padding, for a backend that reads the host's lengths as it captures */
    if (!finish(m) || !succeeded(why, iop_graph_begin(m->memory->ctx, NULL))) return;
    run_step(m, &g->shape);
    succeeded(why, iop_graph_end(m->memory->ctx, NULL, &g->graph));
}

static bool check_taps(const model *m) {
    for (int64_t i = 0; i < m->options.tap_count; i++) {
        if (m->options.taps[i] < m->config->layer_count) continue;
        return FAIL(m->memory->why, "there is no layer %" PRId64 " to take hidden states from, only 0 to %" PRId64,
                    m->options.taps[i], m->config->layer_count - 1);
    }
    return true;
}

bool model_create(model *m, checkpoint *source, const model_limits *limits, model_options options, arena *memory) {
    *m = (model){.memory = memory, .config = &source->config, .limits = *limits, .options = options};
    if (!options.cache_dtype) m->options.cache_dtype = options.load.dtype;
    m->options.load.expands = most_expanded(m) > 0;
    if (!check_taps(m) || !plan_share(&m->share, m->config, &options.group, memory->why) ||
        !weights_load(&m->weights, source, &m->share, m->options.load, memory))
        return false;
    if (!create_rope_tables(m))
        return memory->why->status != IOP_ERR_NO_MEMORY && problem_locate(memory->why, source->config_path);
    if (!allocate_buffers(m)) return false;
    choose_graph_shapes(m);
    allocate_workspace(m);
    for (int64_t i = 0; i < m->graph_count && !failed(memory->why); i++)
        capture(m, &m->graphs[i]);
    m->operator_seconds = 0;
    return !failed(memory->why);
}

void model_destroy(model *m) {
    while (m->graph_count > 0)
        iop_graph_destroy(m->memory->ctx, m->graphs[--m->graph_count].graph);
}

/* The smallest graph that the step can be padded to, or NULL. */
static const step_graph *find_graph(const model *m, const step_shape *shape) {
    if (shape->wanted < shape->tokens || shape->media || shape->expanded) return NULL;
    for (const step_graph *g = m->graphs; g < m->graphs + m->graph_count; g++) {
        if (g->shape.tokens >= shape->tokens && g->shape.sequences >= shape->sequences) return g;
    }
    return NULL;
}

static void replay(model *m, const step_graph *g) {
    const double start = clock_seconds();
    if (!failed(m->memory->why)) succeeded(m->memory->why, iop_graph_launch(m->memory->ctx, g->graph, NULL));
    m->operator_seconds += clock_seconds() - start;
    m->replays++;
}

bool model_forward(model *m, step_part *parts, int64_t count) {
    step_shape shape;
    if (!measure_step(m, parts, count, &shape)) return false;
    const step_graph *graph = find_graph(m, &shape);
    send_inputs(m, parts, count, graph ? &graph->shape : &shape);
    if (graph)
        replay(m, graph);
    else
        run_step(m, &shape);
    share_results(m, &shape);
    queue_copy(m, m->logits.host.data, first_rows(m->logits.device, shape.wanted), IOP_COPY_TO_HOST);
    queue_copy(m, m->hidden_states.host.data, first_rows(m->hidden_states.device, shape.tokens), IOP_COPY_TO_HOST);
    return finish(m);
}
