/* Capturing calls and replaying them, on the host. */
#include <stdlib.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"

static iop_graph *end_capture(iop_context *ctx, void *stream) {
    iop_graph *graph = NULL;
    EXPECT_OK(iop_graph_end(ctx, stream, &graph));
    return graph;
}

static void replay_equals_a_direct_call(const test_env *env) {
    FOR_EACH_SEED(seed, 5) {
        test_call call, want, got;
        random_call(&call, env->op, seed, CALL_QUANTIZED);
        call.weights = WEIGHTS_STORED;
        call_result(&call, env->ctx, NULL, &want);
        call_clone(&call, &got);
        any_args short_lived = got.args;
        EXPECT_OK(iop_graph_begin(env->ctx, NULL));
        EXPECT_OK(iop_operator_run(env->ctx, call.op, &short_lived, NULL));
        memset(&short_lived, POISON, sizeof short_lived);
        iop_graph *graph = end_capture(env->ctx, NULL);
        EXPECT(same_memory(&call, &got), "the call ran while it was captured");
        EXPECT_OK(iop_graph_launch(env->ctx, graph, NULL));
        expect_agreement(&call, &want, &got, MATCH_BITS);
        iop_graph_destroy(env->ctx, graph);
        call_free(&got);
        call_free(&want);
        call_free(&call);
    }
}

enum { STEPS = 100, BATCH = 4, SHARDS = 2, STRIDE = 3, BLOCK = 8, BLOCKS = 8 };
enum { HIDDEN = 40, RANK = 24, LATENT = 32, ROTARY = 8, PLAIN = 16, HEADS = 3 };

/* Everything that a decode step of latent attention writes. */
typedef struct decoder {
    float caches[SHARDS][BATCH * BLOCKS][BLOCK][LATENT + ROTARY];
    float q_latent[BATCH][HEADS][LATENT], q_rope[BATCH][HEADS][ROTARY];
    float parts[SHARDS][BATCH][HEADS][LATENT], lses[SHARDS][BATCH][HEADS];
    float out[BATCH][HEADS][LATENT];
} decoder;

typedef struct step_inputs {
    iop_mla_preprocess_args model;
    int32_t positions[BATCH], slots[SHARDS][BATCH], q_starts[BATCH + 1], kv_lens[BATCH], table[BATCH][BLOCKS];
} step_inputs;

static void issue_step(iop_context *ctx, const step_inputs *in, decoder *d, const iop_exec *exec) {
    for (int shard = 0; shard < SHARDS; shard++) {
        const iop_tensor cache = F32(d->caches[shard], BATCH * BLOCKS, BLOCK, LATENT + ROTARY);
        iop_mla_preprocess_args p = in->model;
        p.positions = VIEW(in->positions, IOP_I32, BATCH);
        p.slots = VIEW(in->slots[shard], IOP_I32, BATCH);
        p.latent_cache = iop_tensor_slice(cache, 2, 0, LATENT);
        p.rope_cache = iop_tensor_slice(cache, 2, LATENT, ROTARY);
        p.q_latent = F32(d->q_latent, BATCH, HEADS, LATENT);
        p.q_rope = F32(d->q_rope, BATCH, HEADS, ROTARY);
        EXPECT_OK(iop_mla_preprocess(ctx, &p, exec));
        const iop_mla_attention_args a = {.struct_size = sizeof a,
                                          .q_latent = p.q_latent,
                                          .q_rope = p.q_rope,
                                          .q_starts = VIEW(in->q_starts, IOP_I32, BATCH + 1),
                                          .latent_cache = p.latent_cache,
                                          .rope_cache = p.rope_cache,
                                          .block_table = VIEW(in->table, IOP_I32, BATCH, BLOCKS),
                                          .kv_lens = VIEW(in->kv_lens, IOP_I32, BATCH),
                                          .out = F32(d->parts[shard], BATCH, HEADS, LATENT),
                                          .lse = F32(d->lses[shard], BATCH, HEADS),
                                          .shard_count = SHARDS,
                                          .shard_index = shard,
                                          .shard_stride = STRIDE,
                                          .scale = 0.2,
                                          .causal = 1};
        EXPECT_OK(iop_mla_attention(ctx, &a, exec));
    }
    const iop_merge_attention_args merge = {.struct_size = sizeof merge,
                                            .outs = F32(d->parts, SHARDS, BATCH, HEADS, LATENT),
                                            .lses = F32(d->lses, SHARDS, BATCH, HEADS),
                                            .out = F32(d->out, BATCH, HEADS, LATENT)};
    EXPECT_OK(iop_merge_attention(ctx, &merge, exec));
}

/* Sequence b joins at step 20 b. Until then its row is padding. */
static void advance(step_inputs *in, int step) {
    for (int b = 0; b < BATCH; b++) {
        const int position = step - 20 * b, local = position / (STRIDE * SHARDS) * STRIDE + position % STRIDE;
        in->positions[b] = position < 0 ? -1 : position;
        in->kv_lens[b] = in->positions[b] + 1;
        in->q_starts[b + 1] = in->q_starts[b] + (position >= 0);
        for (int shard = 0; shard < SHARDS; shard++)
            in->slots[shard][b] =
                position >= 0 && position / STRIDE % SHARDS == shard ? b * BLOCKS * BLOCK + local : -1;
        for (int block = 0; block < BLOCKS; block++)
            in->table[b][block] = b * BLOCKS + block;
    }
}

static void decode_steps_replay_as_lengths_grow(const test_env *env) {
    test_call memory;
    call_init(&memory, "mla_preprocess", 1);
    memory.dense = true;
    step_inputs in = {.model = {.struct_size = sizeof in.model, .eps = 1e-6}};
    in.model.x = blank_tensor(&memory, IOP_F32, SHAPE(BATCH, HIDDEN));
    in.model.w_down = bell_tensor(&memory, IOP_F32, SHAPE(RANK + LATENT + ROTARY, HIDDEN), 0.2);
    in.model.w_up = bell_tensor(&memory, IOP_F32, SHAPE(HEADS * (PLAIN + ROTARY), RANK), 0.2);
    in.model.w_uk = bell_tensor(&memory, IOP_F32, SHAPE(HEADS, PLAIN, LATENT), 0.2);
    in.model.q_norm = bell_tensor(&memory, IOP_F32, SHAPE(RANK), 1);
    in.model.kv_norm = bell_tensor(&memory, IOP_F32, SHAPE(LATENT), 1);
    in.model.cos_sin_table = uniform_tensor(&memory, IOP_F32, SHAPE(STEPS, ROTARY), -1, 1);
    decoder *direct = zeroed(2, sizeof *direct), *replayed = direct + 1;

    void *stream = NULL;
    EXPECT_OK(iop_stream_create(env->ctx, &stream));
    EXPECT_OK(iop_graph_begin(env->ctx, stream));
    issue_step(env->ctx, &in, replayed, &(iop_exec){.struct_size = sizeof(iop_exec), .stream = stream});
    iop_graph *graph = end_capture(env->ctx, stream);
    for (int step = 0; step < STEPS; step++) {
        advance(&in, step);
        fill_bell(&memory.rng, &in.model.x, 0, BATCH * HIDDEN, 1);
        issue_step(env->ctx, &in, direct, NULL);
        EXPECT_OK(iop_graph_launch(env->ctx, graph, step % 2 ? stream : NULL));
        assert_memory_equal(direct, replayed, sizeof *direct);
        assert_true(isnormal(replayed->out[0][0][0]) && (replayed->out[BATCH - 1][0][0] == 0) == (step < 60));
    }
    iop_graph_destroy(env->ctx, graph);
    iop_stream_destroy(env->ctx, stream);
    free(direct);
    call_free(&memory);
}

static iop_gather_rows_args gather(const float *table, const int32_t *id, float *out) {
    return (iop_gather_rows_args){.struct_size = sizeof(iop_gather_rows_args),
                                  .table = F32(table, 3, 1),
                                  .ids = VIEW(id, IOP_I32, 1),
                                  .out = F32(out, 1, 1)};
}

static void indices_are_checked_at_each_launch(const test_env *env) {
    const float table[] = {10, 20, 30};
    int32_t given = 1, id = 99;
    float out = 0, fetched = 0;
    const iop_gather_rows_args a = gather(table, &id, &out);
    EXPECT_OK(iop_graph_begin(env->ctx, NULL));
    EXPECT_OK(iop_device_copy(env->ctx, &id, &given, sizeof id, IOP_COPY_TO_DEVICE, NULL));
    EXPECT_OK(iop_gather_rows(env->ctx, &a, NULL));
    EXPECT_OK(iop_device_copy(env->ctx, &fetched, &out, sizeof out, IOP_COPY_TO_HOST, NULL));
    iop_graph *graph = end_capture(env->ctx, NULL);
    assert_int_equal(id, 99);
    EXPECT_OK(iop_graph_launch(env->ctx, graph, NULL));
    assert_true(fetched == 20);
    given = 3;
    fetched = 0;
    EXPECT_REFUSED(iop_graph_launch(env->ctx, graph, NULL), IOP_ERR_INVALID, "step 1", "gather_rows", "ids[0] is 3");
    assert_true(out == 20 && fetched == 0);
    given = 2;
    EXPECT_OK(iop_graph_launch(env->ctx, graph, NULL));
    assert_true(fetched == 30);
    iop_graph_destroy(env->ctx, graph);
}

static void capture_concerns_one_stream(const test_env *env) {
    iop_context *ctx = env->ctx;
    const float table[] = {10, 20, 30};
    const int32_t id = 0;
    float out = 0;
    void *streams[3], *event = NULL;
    iop_gather_rows_args a = gather(table, &id, &out);
    EXPECT_OK(iop_event_create(ctx, &event));
    for (int i = 0; i < 3; i++) {
        EXPECT_OK(iop_stream_create(ctx, &streams[i]));
        EXPECT_OK(iop_graph_begin(ctx, streams[i]));
    }
    EXPECT_OK(iop_gather_rows(ctx, &a, NULL));
    assert_true(out == 10);
    EXPECT_REFUSED(iop_graph_begin(ctx, streams[1]), IOP_ERR_INVALID, "already");
    EXPECT_REFUSED(iop_stream_synchronize(ctx, streams[1]), IOP_ERR_INVALID, "captured");
    EXPECT_REFUSED(iop_event_record(ctx, event, streams[1]), IOP_ERR_INVALID, "captured");
    EXPECT_REFUSED(iop_stream_wait_event(ctx, streams[1], event), IOP_ERR_INVALID, "captured");
    a.out.shape[1] = 2;
    const iop_exec exec = {.struct_size = sizeof exec, .stream = streams[1]};
    EXPECT_REFUSED(iop_gather_rows(ctx, &a, &exec), IOP_ERR_INVALID, "out");

    iop_graph *empty = end_capture(ctx, streams[1]), *none = empty;
    out = 0;
    EXPECT_OK(iop_graph_launch(ctx, empty, streams[1]));
    assert_true(out == 0);
    EXPECT_REFUSED(iop_graph_launch(ctx, empty, streams[0]), IOP_ERR_INVALID, "captured");
    EXPECT_REFUSED(iop_graph_launch(env->reference, empty, NULL), IOP_ERR_INVALID, "another context");
    EXPECT_REFUSED(iop_graph_end(ctx, streams[1], &none), IOP_ERR_INVALID, "not being captured");
    assert_null(none);
    EXPECT_REFUSED(iop_graph_end(ctx, streams[0], NULL), IOP_ERR_INVALID, "graph is NULL");
    EXPECT_OK(iop_stream_synchronize(ctx, streams[0]));

    iop_graph_destroy(ctx, empty);
    iop_event_destroy(ctx, event);
    for (int i = 0; i < 3; i++)
        iop_stream_destroy(ctx, streams[i]);
    EXPECT_OK(iop_graph_begin(ctx, NULL)); /* left for the context to clean up */
}

static void short_workspace_is_refused_at_capture(const test_env *env) {
    char workspace[8];
    float out[1];
    const iop_linear_args a = {
        .struct_size = sizeof a, .x = ROWS(1, FLOATS(1)), .weight = ROWS(1, FLOATS(2)), .out = F32(out, 1, 1)};
    const iop_exec exec = {.struct_size = sizeof exec, .workspace = workspace, .workspace_size = sizeof workspace};
    EXPECT_OK(iop_graph_begin(env->ctx, NULL));
    EXPECT_REFUSED(iop_linear(env->ctx, &a, &exec), IOP_ERR_INVALID, "workspace_size is 8");
    iop_graph_destroy(env->ctx, end_capture(env->ctx, NULL));
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(replay_equals_a_direct_call, ON_DEFAULT, all_operators);
    ADD_TEST(decode_steps_replay_as_lengths_grow, ON_REFERENCE | ON_DEFAULT);
    ADD_TEST(indices_are_checked_at_each_launch, ON_DEFAULT);
    ADD_TEST(capture_concerns_one_stream, ON_DEFAULT);
    ADD_TEST(short_workspace_is_refused_at_capture, ON_DEFAULT);
    return suite_run(argc, argv);
}
