/* What IOP_RECORD saves of single calls. The whole program runs with it set; test_record.py covers its settings. */
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/execute.h"
#include "support/random_calls.h"
#include "support/suite.h"

#include "recordings.h"

enum { SEEDS = 12 };

static void check_random_calls(const test_env *env, iop_context *ctx, unsigned traits) {
    FOR_EACH_SEED(seed, SEEDS) {
        test_call made;
        random_call(&made, env->op, seed, traits | (seed % 4 ? 0 : CALL_WITH_NAN));
        discard_recordings();
        EXPECT_OK(call_execute(&made, ctx, NULL));
        if (*iop_last_kernel()) {
            recording *saved = take_recording();
            const double error = replay(saved, ctx);
            /* How many experts there are bears on whether cpu packs them, and so on the order of its sums. */
            const bool same_kernel = strcmp(env->op, "moe_experts") != 0 || strcmp(env->backend, "cpu") != 0;
            EXPECT(error == 0 || !same_kernel, "the backend that was recorded differs by %g", error);
            replay(saved, env->reference);
            free_recording(saved);
        }
        call_free(&made);
    }
}

static void replays(const test_env *env) {
    check_random_calls(env, env->ctx, 0);
}

static void replays_quantized(const test_env *env) {
    check_random_calls(env, env->ctx, CALL_QUANTIZED);
}

/* The host faults if it touches this device's memory. */
static void replays_from_a_device(const test_env *env) {
    if (!getenv("IOP_PLUGIN_PATH")) skip();
    iop_context *device = context_like(&(test_env){.backend = "complete"}, (iop_context_options){0});
    check_random_calls(env, device, CALL_QUANTIZED);
    iop_context_destroy(device);
}

static float *counting(int64_t count) {
    float *values = zeroed((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)i;
    return values;
}

#define EXPECT_SAVED(saved, name, type, ...)                                                                           \
    expect_recorded(saved, name, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}))

static void keeps_only_visible_keys(const test_env *env) {
    float q = 0, out = 0, *cache = counting(2000);
    int32_t q_starts[] = {0, 1}, kv_lens[] = {7}, table[] = {5, 12345, 900, 40, 7};
    const iop_attention_args args = {.struct_size = sizeof args,
                                     .q = iop_tensor_3d(&q, IOP_F32, 1, 1, 1),
                                     .k_cache = iop_tensor_4d(cache, IOP_F32, 1000, 2, 1, 1),
                                     .v_cache = iop_tensor_4d(cache, IOP_F32, 1000, 2, 1, 1),
                                     .block_table = iop_tensor_2d(table, IOP_I32, 1, 5),
                                     .q_starts = iop_tensor_1d(q_starts, IOP_I32, 2),
                                     .kv_lens = iop_tensor_1d(kv_lens, IOP_I32, 1),
                                     .out = iop_tensor_3d(&out, IOP_F32, 1, 1, 1),
                                     .sliding_window = 3,
                                     .chunk = INT64_MAX,
                                     .causal = 1};
    discard_recordings();
    EXPECT_OK(iop_attention(env->ctx, &args, NULL));
    recording *saved = take_recording();
    EXPECT_SAVED(saved, "in.block_table", int32_t, -1, -1, 1, 0, -1);
    EXPECT_SAVED(saved, "in.v_cache", float, 80, 0, 1800, 1801);
    assert_int_equal(table[2], 900);
    replay(saved, env->reference);
    free_recording(saved);
    free(cache);
}

static void keeps_only_used_rows(const test_env *env) {
    float *table = counting(2000), out[6];
    int32_t ids[] = {700, -1, 3};
    const iop_gather_rows_args args = {.struct_size = sizeof args,
                                       .table = iop_tensor_2d(table, IOP_F32, 1000, 2),
                                       .ids = iop_tensor_1d(ids, IOP_I32, 3),
                                       .out = iop_tensor_2d(out, IOP_F32, 3, 2)};
    discard_recordings();
    EXPECT_OK(iop_gather_rows(env->ctx, &args, NULL));
    recording *saved = take_recording();
    EXPECT_SAVED(saved, "in.ids", int32_t, 1, -1, 0);
    EXPECT_SAVED(saved, "in.table", float, 6, 7, 1400, 1401);
    free_recording(saved);
    free(table);
}

/* No call's arguments can describe two formats, so the quantised weight is saved in parts. */
static void keeps_only_used_experts_of_mixed_formats(const test_env *env) {
    float x = 1, out = 0, weights[] = {0.5f, 0.25f}, *gate_up = counting(8), scales[] = {1, 2, 3, 4};
    int8_t down[] = {10, 11, 12, 13};
    int32_t ids[] = {3, 1};
    const iop_weight_part part = {.struct_size = sizeof part,
                                  .weight = iop_tensor_3d(down, IOP_I8, 4, 1, 1),
                                  .scale = iop_tensor_3d(scales, IOP_F32, 4, 1, 1)};
    const iop_pack_args pack = {
        .struct_size = sizeof pack, .parts = &part, .part_count = 1, .format = IOP_FORMAT_INT8, .scale_block = {1, 1}};
    iop_moe_experts_args args = {.struct_size = sizeof args,
                                 .x = iop_tensor_2d(&x, IOP_F32, 1, 1),
                                 .expert_ids = iop_tensor_2d(ids, IOP_I32, 1, 2),
                                 .expert_weights = iop_tensor_2d(weights, IOP_F32, 1, 2),
                                 .gate_up = iop_tensor_3d(gate_up, IOP_F32, 4, 2, 1),
                                 .out = iop_tensor_2d(&out, IOP_F32, 1, 1)};
    EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &args.down));
    discard_recordings();
    EXPECT_OK(iop_moe_experts(env->ctx, &args, NULL));
    recording *saved = take_recording();
    EXPECT_SAVED(saved, "in.expert_ids", int32_t, 1, 0);
    EXPECT_SAVED(saved, "in.gate_up", float, 2, 3, 6, 7);
    EXPECT_SAVED(saved, "in.down.0", int8_t, 11, 13);
    EXPECT_SAVED(saved, "in.down_scale.0", float, 2, 4);
    replay(saved, env->reference);
    free_recording(saved);
    iop_weight_release(env->ctx, &args.down);
    free(gate_up);
}

static iop_status halve_in_place(iop_context *ctx, float values[2]) {
    const iop_tensor both = iop_tensor_1d(values, IOP_F32, 2);
    const iop_scale_add_args args = {.struct_size = sizeof args, .a = both, .out = both, .alpha = iop_given_float(0.5)};
    return iop_scale_add(ctx, &args, NULL);
}

static void saves_each_launch_of_a_graph(const test_env *env) {
    float values[] = {8, 16};
    iop_graph *graph;
    discard_recordings();
    EXPECT_OK(iop_graph_begin(env->ctx, NULL));
    EXPECT_OK(halve_in_place(env->ctx, values));
    EXPECT_OK(iop_graph_end(env->ctx, NULL, &graph));
    EXPECT_OK(iop_graph_launch(env->ctx, graph, NULL));
    assert_int_equal(discard_recordings(), 1);
    EXPECT_OK(iop_graph_launch(env->ctx, graph, NULL));
    recording *saved = take_recording();
    EXPECT_SAVED(saved, "in.a", float, 4, 8);
    EXPECT_SAVED(saved, "out.out", float, 2, 4);
    free_recording(saved);
    iop_graph_destroy(env->ctx, graph);
}

static void leaves_out_refused_calls(const test_env *env) {
    discard_recordings();
    EXPECT_REFUSED(halve_in_place(env->ctx, NULL), IOP_ERR_INVALID, "scale_add");
    assert_int_equal(discard_recordings(), 0);
}

static void writes_numbers_alike_in_any_locale(const test_env *env) {
    if (!setlocale(LC_ALL, "de_DE.ISO-8859-1")) skip();
    assert_string_equal(localeconv()->decimal_point, ",");
    discard_recordings();
    const iop_status status = halve_in_place(env->ctx, (float[]){8, 16});
    setlocale(LC_ALL, "C");
    EXPECT_OK(status);
    recording *saved = take_recording();
    replay(saved, env->reference);
    free_recording(saved);
}

enum { CALLERS = 4, CALLS_EACH = 25 };

static void *call_often(void *ctx) {
    for (int i = 0; i < CALLS_EACH; i++) {
        if (halve_in_place(ctx, (float[]){8, 16}) != IOP_OK) return ctx;
    }
    return NULL;
}

static void loses_no_call_of_any_thread_or_child(const test_env *env) {
    pthread_t threads[CALLERS];
    discard_recordings();
    const pid_t child = fork();
    if (child == 0) _exit(call_often(env->ctx) != NULL);
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call_often, env->ctx), 0);
    for (int i = 0; i < CALLERS; i++) {
        void *failure;
        assert_int_equal(pthread_join(threads[i], &failure), 0);
        assert_null(failure);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(discard_recordings(), (CALLERS + 1) * CALLS_EACH);
}

int main(int argc, char **argv) {
    start_recording();
    ADD_TEST_FOR_EACH(replays, ON_DEFAULT, all_operators);
    ADD_TEST_FOR_EACH(replays_quantized, ON_DEFAULT, quantized_operators);
    ADD_TEST_FOR_EACH(replays_from_a_device, ON_REFERENCE, all_operators);
    ADD_TEST(keeps_only_visible_keys, ON_DEFAULT);
    ADD_TEST(keeps_only_used_rows, ON_DEFAULT);
    ADD_TEST(keeps_only_used_experts_of_mixed_formats, ON_DEFAULT | ON_REFERENCE);
    ADD_TEST(saves_each_launch_of_a_graph, ON_DEFAULT);
    ADD_TEST(leaves_out_refused_calls, ON_DEFAULT);
    ADD_TEST(writes_numbers_alike_in_any_locale, ON_DEFAULT);
    ADD_TEST(loses_no_call_of_any_thread_or_child, ON_DEFAULT);
    const int status = suite_run(argc, argv);
    finish_recording();
    return status;
}
