#include "session.h"

#include <inttypes.h>
#include <string.h>

#include "input/request_file.h"
#include "rows_file.h"
#include "summary.h"

#define DEFAULT_CACHE_TOKENS 16384
#define MOST_UNPRINTED 1024 /* finished requests that may wait for a slow one before them */

typedef struct session {
    const command *c;
    bool speaks;
    arena memory;
    checkpoint source, draft_source;
    engine e;
    request_file requests;
    rows_file logits, hidden_states;
    job *first, *last; /* those not yet printed, in the order of their lines */
    int64_t job_count, rows, served, refused;
} session;

static bool check_activations(load_options load, const model_config *config, problem *why) {
    return load.activations == IOP_ACTIVATIONS_FLOAT || load.format != IOP_FORMAT_DENSE ||
           config->stored_format != IOP_FORMAT_DENSE ||
           FAIL(why, "--activations is int8, but no matrix is quantised; add --quantize");
}

static bool drafts_with_model(const command *c) {
    return c->draft && strcmp(c->draft, "ngram") != 0;
}

static bool open_checkpoints(session *s) {
    problem *why = s->memory.why;
    if (!checkpoint_open(&s->source, s->c->folder, why)) return false;
    if (!check_activations(s->c->engine.model.load, &s->source.config, why)) return false;
    return !drafts_with_model(s->c) || checkpoint_open(&s->draft_source, s->c->draft, why) ||
           problem_locate(why, "--draft");
}

static bool open_outputs(session *s) {
    const model_config *config = &s->source.config;
    problem *why = s->memory.why;
    return !s->speaks || (rows_file_open(&s->logits, s->c->logits_path, config->vocabulary, why) &&
                          rows_file_open(&s->hidden_states, s->c->hidden_states_path,
                                         s->c->engine.model.tap_count * config->hidden, why));
}

/* Neither file is kept unless both are whole. */
static bool close_outputs(session *s) {
    problem *why = s->memory.why;
    rows_file_flush(&s->hidden_states, why);
    rows_file_close(&s->logits, why);
    return rows_file_close(&s->hidden_states, why);
}

static void write_row(session *s, job *j, const float *logits, const float *hidden_states) {
    const int64_t row = j->first_row + j->rows_written++;
    rows_file_write(&s->logits, row, logits, s->memory.why);
    rows_file_write(&s->hidden_states, row, hidden_states, s->memory.why);
}

static void observe(void *user, const request *r, int64_t position, const float *logits, const float *hidden_states) {
    (void)position;
    write_row(user, r->user, logits, hidden_states);
}

/* With `only`, the engine is no larger than that request needs. */
static engine_options choose_options(session *s, const request *only) {
    engine_options o = s->c->engine;
    const int32_t device = describe_context(s->memory.ctx).device_kind;
    if (!o.block_size) o.block_size = device == IOP_DEVICE_ASCEND || device == IOP_DEVICE_KUNLUN ? 128 : 16;
    o.block_size *= cache_shards(&o.model.group); /* each rank holds its share of every block */
    const int64_t tokens = only ? larger(request_positions(only), 1) : larger(DEFAULT_CACHE_TOKENS, o.max_length);
    if (!o.cache_blocks) o.cache_blocks = blocks_for(tokens, o.block_size);
    if (!o.max_length) {
        o.max_length = only ? larger(request_reach(only), 1)
                            : smaller(o.cache_blocks * o.block_size, s->source.config.max_positions);
    }
    if (only) o.batch = 1;
    o.chunk = smaller(o.chunk, only ? only->prompt_length : o.cache_blocks * o.block_size);
    o.many_requests = !only;
    o.media = !only || only->media;
    o.scores_prompts = only && only->scores_prompt;
    o.draft.source = drafts_with_model(s->c) ? &s->draft_source : NULL;
    o.observe = observe;
    o.user = s;
    return o;
}

static void print_continuation(const request *r) {
    for (int64_t i = 0; i < r->new_tokens && !failed(&r->why); i++)
        printf("%s%" PRId32, i ? "," : "", r->tokens[r->prompt_length + i]);
    putchar('\n');
}

static bool run_alone(session *s, job *j) {
    const command *c = s->c;
    if (!job_read_prompt(j, c->prompt, " of --tokens", c->media_path, &s->source.config)) return false;
    j->r.scores_prompt = c->logits_path || c->hidden_states_path;
    const engine_options options = choose_options(s, &j->r);
    if (!open_outputs(s) || !engine_create(&s->e, &s->source, &options, &s->memory)) return false;
    engine_submit(&s->e, &j->r);
    while (!j->r.finished) {
        if (!engine_step(&s->e)) return false;
    }
    return !failed(&j->r.why) && close_outputs(s);
}

/* The failure of the one request is the run's. */
static void serve_prompt(session *s) {
    job *j = s->first = job_create(s->memory.ctx, s->c->new_tokens, s->memory.why);
    if (!j) return;
    if (!run_alone(s, j)) {
        if (failed(&j->r.why)) problem_record(s->memory.why, j->r.why.status, "%s", j->r.why.text);
    } else if (s->speaks) {
        print_continuation(&j->r);
        if (flush_output(s->memory.why)) print_summary(&s->e);
    }
}

/* Reads only as far ahead as the next step can use, so that memory does not grow with the file. */
static void take_requests(session *s) {
    const int64_t batch = s->e.options.batch;
    while (s->e.waiting_count < batch && s->job_count < 2 * batch + MOST_UNPRINTED) {
        job *j = request_file_next(&s->requests, s->job_count == 0);
        if (!j) return;
        *(s->job_count++ ? &s->last->next : &s->first) = j;
        s->last = j;
        j->r.finished = failed(&j->r.why);
        if (!j->r.finished) engine_submit(&s->e, &j->r);
        j->first_row = s->rows;
        j->row_count = failed(&j->r.why) ? 0 : j->r.new_tokens;
        s->rows += j->row_count;
    }
}

/* A failed request prints an empty line, so that each answer stays beside its question. */
static void report(session *s, job *j) {
    *(failed(&j->r.why) ? &s->refused : &s->served) += 1;
    if (!s->speaks) return;
    while (j->rows_written < j->row_count)
        write_row(s, j, NULL, NULL);
    print_continuation(&j->r);
    if (failed(&j->r.why))
        fprintf(stderr, "iop-generate: %s: line %" PRId64 ": %s\n", s->requests.lines.name, j->line, j->r.why.text);
}

static void drop_first_job(session *s) {
    job *j = s->first;
    s->first = j->next;
    s->job_count--;
    job_destroy(j);
}

static void serve_requests(session *s) {
    problem *why = s->memory.why;
    const engine_options options = choose_options(s, NULL);
    if (!request_file_open(&s->requests, s->c->requests_path, &s->source.config, options.max_length, s->c->new_tokens,
                           options.model.group.comm, &s->memory) ||
        !open_outputs(s) || !rows_file_takes_any_order(&s->logits, why) ||
        !rows_file_takes_any_order(&s->hidden_states, why) || !engine_create(&s->e, &s->source, &options, &s->memory)) {
        return;
    }
    for (take_requests(s); s->first && !failed(why) && engine_step(&s->e); take_requests(s)) {
        for (; s->first && s->first->r.finished; drop_first_job(s))
            report(s, s->first);
        if (!flush_output(why)) return;
    }
    if (!close_outputs(s) || !s->speaks) return;
    print_summary(&s->e);
    print_serving_summary(&s->e, s->served, s->refused);
}

bool run_session(const command *c, iop_context *ctx, bool speaks, problem *why) {
    session s = {.c = c, .speaks = speaks, .memory = {.ctx = ctx, .why = why}};
    s.memory.uses_slabs = describe_context(ctx).device_kind == IOP_DEVICE_HOST;
    if (open_checkpoints(&s)) (c->prompt ? serve_prompt : serve_requests)(&s);
    close_outputs(&s);
    while (s.first)
        drop_first_job(&s);
    line_reader_close(&s.requests.lines);
    engine_destroy(&s.e);
    arena_release(&s.memory);
    checkpoint_close(&s.draft_source);
    checkpoint_close(&s.source);
    return !failed(why) && s.refused == 0;
}
