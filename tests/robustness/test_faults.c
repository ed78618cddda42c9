/* Each allocation of each public function fails in turn. And memory does not grow over many calls. */
#include <stdio.h>
#include <stdlib.h>

#include "allocator.h"
#include "support/execute.h"
#include "support/literals.h"
#include "support/random_calls.h"
#include "support/weights.h"

/* Uses some functions on a new context, releases what it made, and returns the first failure. */
typedef iop_status scenario_fn(iop_context *ctx, void *data);

#define THEN(call) (status = status == IOP_OK ? (call) : status)

static void fail_each_allocation(const test_env *env, scenario_fn *scenario, void *data) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = env->backend, .threads = 1};
    for (int64_t count = 0;; count++) {
        const int64_t before = live_allocations();
        iop_context *ctx = NULL;
        fail_allocation_after(count);
        iop_status status = iop_context_create(&options, &ctx);
        THEN(scenario(ctx, data));
        const bool failed = stop_failing();
        if (failed) {
            EXPECT_REFUSED(status, IOP_ERR_NO_MEMORY, ": ");
            if (ctx) EXPECT_OK(scenario(ctx, data));
        } else {
            EXPECT_OK(status);
        }
        iop_context_destroy(ctx);
        EXPECT(live_allocations() == before, "allocation %" PRId64 " left %" PRId64 " behind", count,
               live_allocations() - before);
        if (failed) continue;
        assert_true(count > 0);
        return;
    }
}

static iop_status run_call(iop_context *ctx, void *original) {
    test_call call;
    call_clone(original, &call);
    const iop_status status = iop_operator_run(ctx, call.op, &call.args, NULL);
    EXPECT(status == IOP_OK || same_memory(&call, original), "a call without memory wrote");
    call_free(&call);
    return status;
}

static iop_status run_graph(iop_context *ctx, void *original) {
    test_call call;
    call_clone(original, &call);
    char bytes[2] = {0};
    iop_graph *graph = NULL;
    iop_status status = iop_graph_begin(ctx, NULL);
    if (status == IOP_OK) {
        THEN(iop_operator_run(ctx, call.op, &call.args, NULL));
        THEN(iop_device_copy(ctx, bytes, bytes + 1, 1, IOP_COPY_ON_DEVICE, NULL));
        const iop_status ended = iop_graph_end(ctx, NULL, &graph);
        THEN(ended);
    }
    THEN(iop_graph_launch(ctx, graph, NULL));
    iop_graph_destroy(ctx, graph);
    call_free(&call);
    return status;
}

static void operators_and_graphs(const test_env *env) {
    test_call call;
    random_call(&call, env->op, 1, CALL_QUANTIZED);
    fail_each_allocation(env, run_call, &call);
    fail_each_allocation(env, run_graph, &call);
    call_free(&call);
}

static iop_status use_device(iop_context *ctx, void *data) {
    void *memory = NULL, *pinned = NULL, *stream = NULL, *event = NULL;
    iop_status status = iop_device_alloc(ctx, 100, &memory);
    THEN(iop_pinned_alloc(ctx, 100, &pinned));
    THEN(iop_stream_create(ctx, &stream));
    THEN(iop_event_create(ctx, &event));
    iop_event_destroy(ctx, event);
    iop_stream_destroy(ctx, stream);
    iop_pinned_free(ctx, pinned);
    iop_device_free(ctx, memory);
    (void)data;
    return status;
}

static const char *keep_frequencies(void *user, const iop_rope_kind_args *args) {
    (void)user;
    return strstr(args->settings_json, "mine") ? NULL : "the settings are incomplete";
}

static iop_status build_table(iop_context *ctx, void *json) {
    const iop_rope_config config = {.struct_size = sizeof config, .json = json, .head_size = 4, .max_positions = 3};
    iop_rope_table table = {.struct_size = sizeof table};
    iop_status status = iop_rope_register_kind(ctx, "mine", keep_frequencies, NULL);
    THEN(iop_rope_table_create(ctx, &config, &table));
    assert_int_equal(iop_present(&table.cos_sin_table), status == IOP_OK);
    iop_rope_table_release(ctx, &table);
    return status;
}

static iop_status pack_and_unpack(iop_context *ctx, void *data) {
    const iop_pack_args *args = data;
    size_t size;
    iop_tensor handle = {0};
    iop_status status = iop_pack_query(ctx, args, &size);
    THEN(iop_pack(ctx, args, NULL, &handle));
    assert_int_equal(iop_present(&handle), status == IOP_OK);
    THEN(iop_pack_part(ctx, &handle, 0, args->parts, NULL));
    THEN(iop_unpack(ctx, &handle, 0, args->parts, NULL));
    iop_weight_release(ctx, &handle);
    return status;
}

static iop_status convert_weights(iop_context *ctx, void *data) {
    float values[8 * 16] = {1}, scales[8 * 2] = {0};
    uint8_t codes[8 * 8] = {0};
    int32_t words[2 * 8] = {0}, order[16] = {0};
    const iop_weight_part part = {
        .struct_size = sizeof part, .weight = VIEW(codes, IOP_U8, 8, 8), .scale = F32(scales, 8, 2)};
    const iop_quantize_args quantize = {.struct_size = sizeof quantize,
                                        .values = F32(values, 8, 16),
                                        .part = &part,
                                        .scale_block = {1, 8},
                                        .format = IOP_FORMAT_INT4};
    const iop_dequantize_args dequantize = {.struct_size = sizeof dequantize,
                                            .part = &part,
                                            .out = quantize.values,
                                            .scale_block = {1, 8},
                                            .format = IOP_FORMAT_INT4};
    const iop_import_int4_args import = {.struct_size = sizeof import,
                                         .codes = VIEW(words, IOP_I32, 2, 8),
                                         .scales = F32(values, 2, 8),
                                         .column_groups = INDICES(0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1),
                                         .column_order = VIEW(order, IOP_I32, 16),
                                         .part = &part,
                                         .group_size = 8};
    iop_status status = iop_quantize(ctx, &quantize, NULL);
    THEN(iop_dequantize(ctx, &dequantize, NULL));
    (void)data;
    return THEN(iop_import_int4(ctx, &import, NULL));
}

static iop_status communicate(iop_context *ctx, void *data) {
    char name[IOP_COMM_NAME_SIZE];
    float out = 0, lse = 0;
    const iop_comm_options options = {.struct_size = sizeof options, .name = name, .ranks = 1};
    const iop_comm_all_reduce_rms_norm_args norm = {
        .struct_size = sizeof norm, .x = FLOATS(1), .out = F32(&out, 1), .eps = 1};
    const iop_comm_merge_attention_args merge = {.struct_size = sizeof merge,
                                                 .partial_out = F32(&out, 1, 1, 1),
                                                 .partial_lse = F32(&lse, 1, 1),
                                                 .out = F32(&out, 1, 1, 1)};
    iop_placement placement = {.struct_size = sizeof placement};
    iop_comm *comm = NULL, *part = NULL;
    iop_status status = iop_comm_unique_name(name);
    THEN(iop_placement_plan(&(iop_placement_options){.struct_size = sizeof(iop_placement_options), .ranks = 1},
                            &placement));
    THEN(iop_comm_create(ctx, &options, &comm));
    THEN(iop_comm_split(comm, 0, 0, &part));
    THEN(iop_comm_all_reduce_rms_norm(part, &norm, NULL));
    THEN(iop_comm_merge_attention(comm, &merge, NULL));
    iop_comm_destroy(part);
    iop_comm_destroy(comm);
    (void)data;
    return status;
}

static void everything_else(const test_env *env) {
    fail_each_allocation(env, communicate, NULL);
    fail_each_allocation(env, use_device, NULL);
    fail_each_allocation(env, convert_weights, NULL);
    fail_each_allocation(env, build_table, "{\"rope_scaling\": {\"type\": \"mine\", \"x\": [1, NaN]}}");
    fail_each_allocation(env, build_table,
                         "{\"max_position_embeddings\": 8, \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 2}}");
    FOR_EACH_SEED(seed, 6) {
        test_call call;
        weight_parts cut;
        random_call(&call, "moe_experts", seed, CALL_QUANTIZED);
        cut_weight(&call, "down", &cut);
        fail_each_allocation(env, pack_and_unpack, &cut.args);
        call_free(&call);
    }
}

static long resident_kib(void) {
    char line[128];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", 8) == 0) kib = strtol(line + 8, NULL, 10);
    if (status) (void)fclose(status);
    EXPECT(kib >= 0, "cannot read /proc/self/status");
    return kib;
}

static int64_t elements_of(const test_call *call) {
    int64_t elements = 0;
    FOR_EACH_ARG(index, call->op) {
        const iop_tensor *tensor = call_tensor_at(call, index);
        if (tensor) elements += iop_row_count(tensor) * iop_row_length(tensor);
    }
    return elements;
}

/* The smallest of a few random calls, so that a million are quick. */
static void small_call(test_call *call, const char *op) {
    random_call(call, op, 1, 0);
    for (uint64_t seed = 2; seed <= 60; seed++) {
        test_call other;
        random_call(&other, op, seed, 0);
        const test_call larger = elements_of(&other) < elements_of(call) ? *call : other;
        if (elements_of(&other) < elements_of(call)) *call = other;
        other = larger;
        call_free(&other);
    }
}

/* IOP_TEST_EFFORT=10 makes it a million. */
static void mixed_calls_do_not_grow(const test_env *env) {
    static test_call calls[32];
    size_t count = 0;
    for (; all_operators[count]; count++) {
        small_call(&calls[count], all_operators[count]);
        EXPECT_OK(iop_operator_run(env->ctx, calls[count].op, &calls[count].args, NULL));
    }
    const int64_t live = live_allocations();
    const long resident = resident_kib();
    rng r = {1};
    FOR_EACH_SEED(turn, 100000) {
        test_call *call = &calls[random_int(&r, 0, (int64_t)count - 1)];
        iop_op_info info = {.struct_size = sizeof info};
        if (turn % 16 == 0)
            assert_int_equal(iop_operator_query(env->ctx, call->op, turn % 32 ? &call->args : NULL, NULL, &info) ==
                                 IOP_OK,
                             turn % 32 != 0);
        EXPECT_OK(iop_operator_run(env->ctx, call->op, &call->args, NULL));
    }
    assert_int_equal(live_allocations(), live);
    EXPECT(resident_kib() <= resident + 512, "the process grew from %ld to %ld KiB", resident, resident_kib());
    while (count-- > 0)
        call_free(&calls[count]);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(operators_and_graphs, ON_REFERENCE | ON_DEFAULT, all_operators);
    ADD_TEST(everything_else, ON_REFERENCE | ON_DEFAULT);
    ADD_TEST(mixed_calls_do_not_grow, ON_DEFAULT);
    return suite_run(argc, argv);
}
