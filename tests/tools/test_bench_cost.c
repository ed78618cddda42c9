/* A limit is only as good as the count of bytes and operations behind it. These are worked out by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "cost.h"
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_counts_only_what_is_visible),
        cmocka_unit_test(an_8_bit_cache_is_half_as_much_to_read),
        cmocka_unit_test(latent_attention_reads_each_row_once),
        cmocka_unit_test(rope_touches_only_its_tokens_rows),
        cmocka_unit_test(dense_operators_touch_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
