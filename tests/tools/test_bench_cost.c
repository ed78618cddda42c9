/* A limit is only as good as the count of bytes and operations behind it. These are worked out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "cost.h"
#include "reroute.h"
#include "workloads.h"

#define SMALL_HEADS .q_heads = 6, .kv_heads = 2, .head_size = 8
#define Q_ROW (6 * 8 * 2)      /* bytes of one token's queries, or its results */
#define KV_ROW (2 * 2 * 8 * 2) /* bytes of one token's keys and values */
#define PAIR (6 * 2 * 2 * 8)   /* operations for one query and one key */
#define INDEX 4

static void expect_amount(double found, double expected) {
    assert_int_equal(llround(found), llround(expected));
}

/* Also runs the call, so that a builder cannot make an invalid one unnoticed. */
static void expect_cost(workload w, cost expected) {
    const iop_context_options options = {.struct_size = sizeof options, .backend = "reference"};
    problem why = {0};
    arena memory = {.why = &why};
    assert_int_equal(iop_context_create(&options, &memory.ctx), IOP_OK);
    const call c = w.build(&w, &memory);
    assert_string_equal(why.text, "");
    succeeded(&why, iop_operator_run(memory.ctx, c.op, c.args, NULL));
    const cost found = call_cost(&memory, &c);
    assert_string_equal(why.text, "");
    expect_amount(found.read, expected.read);
    expect_amount(found.written, expected.written);
    expect_amount(found.updated, expected.updated);
    expect_amount(found.operations, expected.operations);
    expect_amount(found.integer_operations, expected.integer_operations);
    arena_release(&memory);
    iop_context_destroy(memory.ctx);
}

/* Of attention with so many sequences, queries, keys that any query sees, and visible pairs. */
static cost attention_cost(int sequences, int queries, int keys, int pairs) {
    return (cost){.read = queries * Q_ROW + keys * KV_ROW + (2 * sequences + 1) * INDEX,
                  .written = queries * Q_ROW,
                  .operations = pairs * PAIR};
}

static void attention_counts_only_what_is_visible(void **state) {
    (void)state;
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .sequences = 3, .context = 50, .head_major = true},
                attention_cost(3, 3, 150, 150));
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .tokens = 20},
                attention_cost(1, 20, 20, 20 * 21 / 2));
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .tokens = 20, .window = 4},
                attention_cost(1, 20, 20, 1 + 2 + 3 + 17 * 4));
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .tokens = 3, .context = 1000, .window = 40},
                attention_cost(1, 3, 42, 3 * 40));
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .sequences = 2, .context = 30, .chunk = 3},
                attention_cost(3, 5, 90, 28 + 29 + 30 + 2 * 30));
}

static void an_8_bit_cache_is_half_as_much_to_read(void **state) {
    (void)state;
    cost expected = attention_cost(1, 1, 50 / 2, 50);
    expected.read += 2 * sizeof(float); /* the scales */
    expect_cost((workload){.build = build_attention, SMALL_HEADS, .context = 50, .cache_dtype = IOP_I8}, expected);
}

static void latent_attention_reads_each_row_once(void **state) {
    (void)state;
    expect_cost((workload){.build = build_mla_attention, .q_heads = 4, .head_size = 32, .context = 40},
                (cost){.read = (4 + 40) * (32 + 64) * 2 + 3 * INDEX,
                       .written = 4 * 32 * 2,
                       .operations = 40 * 4 * 2 * (32 + 64 + 32)});
}

static void rope_touches_only_its_tokens_rows(void **state) {
    (void)state;
    const int position_and_table_row = INDEX + 8 * 4, norms = 2 * 8 * 2;
    expect_cost((workload){.build = build_rope, SMALL_HEADS, .tokens = 5},
                (cost){.read = 5 * position_and_table_row, .updated = 5 * (Q_ROW + KV_ROW / 2.0)});
    expect_cost(
        (workload){.build = build_norm_rope_cache, SMALL_HEADS, .tokens = 5},
        (cost){.read = 5 * (Q_ROW + KV_ROW + position_and_table_row + INDEX) + norms, .written = 5 * (Q_ROW + KV_ROW)});
}

static void dense_operators_touch_everything(void **state) {
    (void)state;
    expect_cost((workload){.build = build_linear, .tokens = 3, .n = 5, .k = 7, .dtype = IOP_F16},
                (cost){.read = (3 + 5) * 7 * 2, .written = 3 * 5 * 2, .operations = 2 * 3 * 5 * 7});
    expect_cost((workload){.build = build_rms_norm, .tokens = 3, .n = 5, .residual = true},
                (cost){.read = (3 + 1) * 5 * 2, .written = 3 * 5 * 2, .updated = 3 * 5 * 2});
    expect_cost((workload){.build = build_gated_activation, .tokens = 3, .n = 5},
                (cost){.read = 2 * 3 * 5 * 2, .written = 3 * 5 * 2});
}

static void quantized_weights_count_their_scales(void **state) {
    (void)state;
    const double rows = 3 * 256 * 2, written = 3 * 5 * 2, operations = 2 * 3 * 5 * 256;
    workload w = {.build = build_linear, .tokens = 3, .n = 5, .k = 256, .format = IOP_FORMAT_INT8};
    expect_cost(w, (cost){.read = rows + 5 * (256 + 4), .written = written, .operations = operations});
    w.activations = IOP_ACTIVATIONS_INT8;
    expect_cost(w, (cost){.read = rows + 5 * (256 + 4), .written = written, .integer_operations = operations});
    w.format = IOP_FORMAT_FP8;
    expect_cost(w, (cost){.read = rows + 5 * 256 + 2 * 4, .written = written, .operations = operations});
    w.format = IOP_FORMAT_MXFP4;
    expect_cost(w, (cost){.read = rows + 5 * (128 + 8), .written = written, .integer_operations = operations});
    w.format = IOP_FORMAT_INT4;
    w.zeros = true;
    expect_cost(w, (cost){.read = rows + 5 * (128 + 2 * 3), .written = written, .integer_operations = operations});
}

#define SMALL_EXPERTS .build = build_moe_experts, .experts = 11, .top_k = 2, .n = 4, .k = 6

static void only_chosen_experts_count(void **state) {
    (void)state;
    const int token = 6 * 2 + 2 * (INDEX + 4), values = 3 * 4 * 6;
    expect_cost((workload){SMALL_EXPERTS, .tokens = 5, .same_experts = true},
                (cost){.read = 5 * token + 2 * values * 2, .written = 5 * 6 * 2, .operations = 5 * 2 * 2 * values});
    expect_cost(
        (workload){SMALL_EXPERTS, .tokens = 200, .format = IOP_FORMAT_INT4, .activations = IOP_ACTIVATIONS_INT8},
        (cost){.read = 200 * token + 11 * (values / 2.0 + (8 + 6) * 2),
               .written = 200 * 6 * 2,
               .integer_operations = 200 * 2 * 2 * values});
    expect_cost((workload){.build = build_moe_route, .tokens = 3, .experts = 16, .top_k = 2, .groups = 4},
                (cost){.read = (3 + 1) * 16 * 4, .written = 3 * 2 * (INDEX + 4)});
}

static void rerouted_calls_share_no_expert(void **state) {
    (void)state;
    problem why = {0};
    arena memory = {.why = &why};
    assert_int_equal(iop_context_create(NULL, &memory.ctx), IOP_OK);
    const call first = build_moe_experts(&(workload){SMALL_EXPERTS, .tokens = 3, .same_experts = true}, &memory);
    assert_int_equal(disjoint_routings(&memory, &first), 5);
    int uses[11] = {0};
    for (size_t index = 0; index < 5; index++) {
        const call c = index ? reroute(&memory, &first, index) : first;
        const int32_t *ids = call_tensor(&c, "expert_ids")->data;
        for (int i = 0; i < 3 * 2; i++)
            assert_int_equal(uses[ids[i]]++, i / 2);
    }
    arena_release(&memory);
    iop_context_destroy(memory.ctx);
}

static void the_absorbed_query_stays_in_floats(void **state) {
    (void)state;
    const int down_rows = 8 + 32 + 64, up_rows = 2 * (128 + 64), weights = down_rows * 16 + up_rows * 8;
    const int w_uk = 2 * 128 * 32, token = 16 * 2 + 2 * INDEX + 64 * 4, norms = (8 + 32) * 2;
    expect_cost((workload){.build = build_mla_preprocess,
                           .tokens = 3,
                           .n = 8,
                           .k = 16,
                           .q_heads = 2,
                           .head_size = 32,
                           .format = IOP_FORMAT_INT8,
                           .quant_mode = IOP_QUANT_PER_TOKEN},
                (cost){.read = weights + (down_rows + up_rows) * 4 + w_uk * 2 + norms + 3 * token,
                       .written = 3 * (2 + 1) * (32 + 64) * 2,
                       .operations = 3 * 2 * w_uk,
                       .integer_operations = 3 * 2 * weights});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_counts_only_what_is_visible),
        cmocka_unit_test(an_8_bit_cache_is_half_as_much_to_read),
        cmocka_unit_test(latent_attention_reads_each_row_once),
        cmocka_unit_test(rope_touches_only_its_tokens_rows),
        cmocka_unit_test(dense_operators_touch_everything),
        cmocka_unit_test(quantized_weights_count_their_scales),
        cmocka_unit_test(only_chosen_experts_count),
        cmocka_unit_test(rerouted_calls_share_no_expert),
        cmocka_unit_test(the_absorbed_query_stays_in_floats),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
