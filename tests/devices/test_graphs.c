/* Replayed graphs against direct calls, bit for bit. */
#include <stdlib.h>

#include "resident.h"
#include "vendor_calls.h"

static iop_graph *capture(const resident *r) {
    iop_graph *graph = NULL;
    EXPECT_OK(iop_graph_begin(r->ctx, NULL));
    EXPECT_OK(run_resident(r));
    EXPECT_OK(iop_graph_end(r->ctx, NULL, &graph));
    return graph;
}

static void replay_equals_the_call(const test_env *env) {
    stub s = open_stub(env->op);
    FOR_EACH_SEED(seed, strcmp(s.op, "mla_preprocess") == 0 ? 1 : 5) {
        test_call call;
        resident r;
        vendor_call(&call, &s, seed, true);
        make_resident(&r, s.ctx, &call);
        const uint64_t before = resident_digest(&r);
        iop_graph *graph = capture(&r);
        assert_int_equal(resident_digest(&r), before);
        EXPECT_OK(iop_graph_launch(s.ctx, graph, NULL));
        const uint64_t replayed = resident_digest(&r);
        refresh_resident(&r);
        EXPECT_OK(run_resident(&r));
        assert_int_equal(resident_digest(&r), replayed);
        iop_graph_destroy(s.ctx, graph);
        release_resident(&r);
        call_free(&call);
    }
    close_stub(&s);
}

static void set_lengths(const test_call *call, const int64_t *q_starts, const int64_t *kv_lens) {
    const iop_attention_args *a = &call->args.attention;
    for (int64_t i = 0; i < 3; i++)
        set_integer(&a->host_q_starts, i, q_starts[i]);
    for (int64_t i = 0; i < 2; i++)
        set_integer(&a->host_kv_lens, i, kv_lens[i]);
}

/* A launch has read its lengths when it returns, and the next one does not disturb it. */
static void launches_keep_their_own_lengths(const test_env *env) {
    static const int64_t batches[][5] = {{0, 1, 3, 3, 2}, {0, 0, 0, 0, 0}, {0, 3, 4, 3, 1}, {0, 0, 1, 0, 2}};
    stub s = open_stub(env->op);
    s.op = "attention";
    test_call call;
    resident r;
    vendor_call(&call, &s, 1, true);
    make_resident(&r, s.ctx, &call);
    const iop_tensor *out = &r.call.args.attention.out;
    const size_t bytes = (size_t)(out->shape[0] * out->strides[0]) * iop_dtype_size(out->dtype);
    char *found = zeroed(2 * IOP_COUNT(batches), bytes), *next = found;
    set_lengths(&call, (int64_t[]){7, 7, 7}, (int64_t[]){-1, -1});
    iop_graph *graph = capture(&r);
    EXPECT_REFUSED(iop_graph_launch(s.ctx, graph, NULL), IOP_ERR_INVALID, "q_starts[0]");
    for (int direct = 0; direct < 2; direct++) {
        for (size_t i = 0; i < IOP_COUNT(batches); i++, next += bytes) {
            set_lengths(&call, batches[i], batches[i] + 3);
            EXPECT_OK(direct ? run_resident(&r) : iop_graph_launch(s.ctx, graph, NULL));
            EXPECT_OK(iop_device_copy(s.ctx, next, out->data, bytes, IOP_COPY_TO_HOST, NULL));
        }
    }
    EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
    assert_memory_equal(found, found + IOP_COUNT(batches) * bytes, IOP_COUNT(batches) * bytes);
    assert_memory_not_equal(found, found + 2 * bytes, bytes);
    free(found);
    iop_graph_destroy(s.ctx, graph);
    release_resident(&r);
    call_free(&call);
    close_stub(&s);
}

enum { STEPS = 100, TOKENS = 2, SHARDS = 2, STRIDE = 4, HEADS = 2, HIDDEN = 7168, LATENT = 512, ROTARY = 64 };
enum { BLOCK_SIZE = 16, WIDTH = 4, BLOCKS = SHARDS * TOKENS * WIDTH };

/* What the host sends each step. Both shards keep their blocks in one pair of caches, so one preprocess serves them. */
typedef struct inputs {
    uint16_t x[TOKENS][HIDDEN];
    int32_t positions[TOKENS], slots[TOKENS], q_starts[TOKENS + 1], kv_lens[TOKENS], table[SHARDS][TOKENS][WIDTH];
} inputs;

typedef struct results {
    uint16_t out[TOKENS][HEADS][LATENT];
    float lse[TOKENS][HEADS];
} results;

typedef struct buffers {
    inputs in;
    results merged;
    uint16_t q_latent[TOKENS][HEADS][LATENT], q_rope[TOKENS][HEADS][ROTARY], outs[SHARDS][TOKENS][HEADS][LATENT];
    float lses[SHARDS][TOKENS][HEADS];
    uint16_t latent_cache[BLOCKS][BLOCK_SIZE][LATENT], rope_cache[BLOCKS][BLOCK_SIZE][ROTARY];
} buffers;

typedef struct decoder {
    iop_context *ctx;
    iop_mla_preprocess_args weights;
    buffers *on_device;
    results found;
} decoder;

#define AT(d, member, dtype, ...) iop_tensor_on_device((d)->ctx, VIEW((d)->on_device->member, dtype, __VA_ARGS__))

static void issue_step(decoder *d, const inputs *host) {
    iop_mla_preprocess_args p = d->weights;
    p.x = AT(d, in.x, IOP_BF16, TOKENS, HIDDEN);
    p.positions = AT(d, in.positions, IOP_I32, TOKENS);
    p.slots = AT(d, in.slots, IOP_I32, TOKENS);
    p.latent_cache = AT(d, latent_cache, IOP_BF16, BLOCKS, BLOCK_SIZE, LATENT);
    p.rope_cache = AT(d, rope_cache, IOP_BF16, BLOCKS, BLOCK_SIZE, ROTARY);
    p.q_latent = AT(d, q_latent, IOP_BF16, TOKENS, HEADS, LATENT);
    p.q_rope = AT(d, q_rope, IOP_BF16, TOKENS, HEADS, ROTARY);
    EXPECT_OK(iop_device_copy(d->ctx, &d->on_device->in, host, sizeof *host, IOP_COPY_TO_DEVICE, NULL));
    EXPECT_OK(iop_mla_preprocess(d->ctx, &p, NULL));
    for (int shard = 0; shard < SHARDS; shard++) {
        const iop_mla_attention_args a = {.struct_size = sizeof a,
                                          .q_latent = p.q_latent,
                                          .q_rope = p.q_rope,
                                          .q_starts = AT(d, in.q_starts, IOP_I32, TOKENS + 1),
                                          .latent_cache = p.latent_cache,
                                          .rope_cache = p.rope_cache,
                                          .block_table = AT(d, in.table[shard], IOP_I32, TOKENS, WIDTH),
                                          .kv_lens = AT(d, in.kv_lens, IOP_I32, TOKENS),
                                          .host_q_starts = VIEW(host->q_starts, IOP_I32, TOKENS + 1),
                                          .host_kv_lens = VIEW(host->kv_lens, IOP_I32, TOKENS),
                                          .out = AT(d, outs[shard], IOP_BF16, TOKENS, HEADS, LATENT),
                                          .lse = AT(d, lses[shard], IOP_F32, TOKENS, HEADS),
                                          .shard_count = SHARDS,
                                          .shard_index = shard,
                                          .shard_stride = STRIDE,
                                          .scale = 0.05,
                                          .causal = 1};
        EXPECT_OK(iop_mla_attention(d->ctx, &a, NULL));
    }
    const iop_merge_attention_args m = {.struct_size = sizeof m,
                                        .outs = AT(d, outs, IOP_BF16, SHARDS, TOKENS, HEADS, LATENT),
                                        .lses = AT(d, lses, IOP_F32, SHARDS, TOKENS, HEADS),
                                        .out = AT(d, merged.out, IOP_BF16, TOKENS, HEADS, LATENT),
                                        .lse = AT(d, merged.lse, IOP_F32, TOKENS, HEADS)};
    EXPECT_OK(iop_merge_attention(d->ctx, &m, NULL));
    EXPECT_OK(iop_device_copy(d->ctx, &d->found, &d->on_device->merged, sizeof d->found, IOP_COPY_TO_HOST, NULL));
}

/* In turn: a token for each sequence, two for the first, and one for the second beside a row of padding. */
static void advance(inputs *in, int step, rng *r) {
    static const int32_t counts[][TOKENS] = {{1, 1}, {2, 0}, {0, 1}};
    in->positions[TOKENS - 1] = in->slots[TOKENS - 1] = -1;
    for (int32_t sequence = 0; sequence < TOKENS; sequence++) {
        in->q_starts[sequence + 1] = in->q_starts[sequence] + counts[step % 3][sequence];
        for (int32_t token = in->q_starts[sequence]; token < in->q_starts[sequence + 1]; token++) {
            const int32_t position = in->positions[token] = in->kv_lens[sequence]++;
            const int32_t shard = position / STRIDE % SHARDS,
                          key = position / (STRIDE * SHARDS) * STRIDE + position % STRIDE;
            const int32_t block = (key / BLOCK_SIZE * SHARDS + shard) * TOKENS + sequence;
            in->table[shard][sequence][key / BLOCK_SIZE] = block;
            in->slots[token] = block * BLOCK_SIZE + key % BLOCK_SIZE;
        }
    }
    const iop_tensor x = VIEW(in->x, IOP_BF16, TOKENS * HIDDEN);
    fill_bell(r, &x, 0, x.shape[0], 1);
}

static void make_weights(test_call *call) {
    call_init(call, "mla_preprocess", 1);
    call->dense = true;
    iop_mla_preprocess_args *a = &call->args.mla_preprocess;
    a->w_down = bell_tensor(call, IOP_BF16, SHAPE(1536 + LATENT + ROTARY, HIDDEN), 0.012);
    a->w_up = bell_tensor(call, IOP_BF16, SHAPE(HEADS * (128 + ROTARY), 1536), 0.025);
    a->w_uk = bell_tensor(call, IOP_BF16, SHAPE(HEADS, 128, LATENT), 0.09);
    a->q_norm = uniform_tensor(call, IOP_BF16, SHAPE(1536), 0.5, 1.5);
    a->kv_norm = uniform_tensor(call, IOP_BF16, SHAPE(LATENT), 0.5, 1.5);
    a->cos_sin_table = uniform_tensor(call, IOP_F32, SHAPE(2 * STEPS, ROTARY), -1, 1);
    a->style = IOP_ROPE_INTERLEAVED;
    a->eps = 1e-6;
}

static decoder start_decoder(const resident *weights) {
    void *memory = NULL;
    EXPECT_OK(iop_device_alloc(weights->ctx, sizeof(buffers), &memory));
    return (decoder){.ctx = weights->ctx, .weights = weights->call.args.mla_preprocess, .on_device = memory};
}

static void expect_close(const results *found, const results *expected) {
    for (int row = 0; row < TOKENS * HEADS; row++) {
        const int token = row / HEADS, head = row % HEADS;
        double largest = 0;
        for (int i = 0; i < LATENT; i++)
            largest = fmaxf((float)largest, fabsf(iop_bf16_to_f32(expected->out[token][head][i])));
        for (int i = 0; i < LATENT; i++) {
            EXPECT_NEAR(iop_bf16_to_f32(found->out[token][head][i]), iop_bf16_to_f32(expected->out[token][head][i]),
                        2 * dtype_tolerance(IOP_BF16) * largest); /* the preprocess's and attention's */
        }
        EXPECT_NEAR(found->lse[token][head], expected->lse[token][head], 2 * dtype_tolerance(IOP_BF16));
    }
}

/* cpu runs beside them, since two equal results could both be wrong. */
static void sharded_mla_decodes_100_steps(const test_env *env) {
    static inputs in;
    stub s = open_stub("ascend-stub");
    test_call weights;
    resident on_stub, on_cpu;
    make_weights(&weights);
    make_resident(&on_stub, s.ctx, &weights);
    make_resident(&on_cpu, env->ctx, &weights);
    decoder replayed = start_decoder(&on_stub), direct = start_decoder(&on_stub), cpu = start_decoder(&on_cpu);
    memset(in.table, POISON, sizeof in.table);
    iop_graph *graph = NULL;
    EXPECT_OK(iop_graph_begin(s.ctx, NULL));
    issue_step(&replayed, &in);
    EXPECT_OK(iop_graph_end(s.ctx, NULL, &graph));
    for (int step = 0; step < STEPS; step++) {
        advance(&in, step, &weights.rng);
        s.fail("aclnnMlaProlog", 1); /* a replay of CANN's own graph does not issue it again */
        EXPECT_OK(iop_graph_launch(s.ctx, graph, NULL));
        s.fail(NULL, 0);
        issue_step(&direct, &in);
        issue_step(&cpu, &in);
        EXPECT_OK(iop_stream_synchronize(s.ctx, NULL));
        assert_memory_equal(&replayed.found, &direct.found, sizeof(results));
        expect_close(&replayed.found, &cpu.found);
    }
    iop_graph_destroy(s.ctx, graph);
    iop_device_free(s.ctx, replayed.on_device);
    iop_device_free(s.ctx, direct.on_device);
    iop_device_free(env->ctx, cpu.on_device);
    release_resident(&on_stub);
    release_resident(&on_cpu);
    call_free(&weights);
    close_stub(&s);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(replay_equals_the_call, ON_REFERENCE, covered_operators);
    ADD_TEST_FOR_EACH(launches_keep_their_own_lengths, ON_REFERENCE, stub_backends);
    ADD_TEST(sharded_mla_decodes_100_steps, ON_DEFAULT);
    return suite_run(argc, argv);
}
