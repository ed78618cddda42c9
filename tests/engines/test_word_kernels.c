/* The kernels of words.h against their contracts, with every operand beside an inaccessible page. */
#include <stdlib.h>

#include "isa.h"
#include "kernels.h"
#include "support/literals.h"

static const char *const levels[] = {"avx_vnni", "avx512", "amx", "neon+noi8mm", "neon", NULL};

static iop_word_kernels kernels_of(const test_env *env) {
    iop_isa_choice isa;
    if (iop_choose_isa(iop_this_machine(), env->op, &isa) != IOP_OK) skip();
    iop_kernels k;
    iop_kernels_init(&k, isa.features);
    return k.words;
}

/* Memory that a test frees all at once. */
typedef struct buffers {
    guarded all[160];
    int count;
    guard_edge edge;
} buffers;

static void *take(buffers *b, int64_t bytes) {
    b->all[b->count] = guarded_alloc((size_t)bytes, b->edge);
    return b->all[b->count++].bytes;
}

static void free_all(buffers *b) {
    while (b->count > 0) {
        EXPECT(guarded_slack_is_intact(&b->all[--b->count]), "memory beside buffer %d was written", b->count);
        guarded_free(&b->all[b->count]);
    }
}

/* Integers, small enough for the sums of pairs to be exact in any order. */
static int *fill_operand(rng *r, bool quads, void *to, int64_t bytes) {
    const int64_t count = quads ? bytes : bytes / 2;
    int *values = zeroed((size_t)count, sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = (int)random_int(r, -128, 127);
        if (quads)
            ((int8_t *)to)[i] = (int8_t)values[i];
        else
            ((uint16_t *)to)[i] = iop_f32_to_bf16((float)values[i]);
    }
    return values;
}

static iop_word_product random_product(rng *r, buffers *memory) {
    iop_word_product p = {.rows = random_size(r, 100),
                          .columns = IOP_PANEL_COLUMNS * random_int(r, 1, 5),
                          .steps = random_size(r, 19),
                          .accumulate = one_in(r, 2)};
    p.a_bytes = (p.steps + random_int(r, 0, 2)) * IOP_LINE_BYTES;
    p.panel_bytes = p.steps * IOP_STEP_BYTES + random_int(r, 0, 2) * IOP_LINE_BYTES;
    p.c_stride = p.columns + IOP_PANEL_COLUMNS * random_int(r, 0, 1);
    p.c = take(memory, ((p.rows - 1) * p.c_stride + p.columns) * 4);
    static const void *const invalid[] = {NULL, NULL, NULL};
    p.upcoming[0] = (iop_upcoming){invalid, random_int(r, 0, 3), random_size(r, 5000)};
    return p;
}

/* Powers of two, which keep the results exact. */
static void add_scales(rng *r, buffers *memory, iop_word_product *p) {
    float *a_scales = take(memory, (p->rows - 1) * p->a_bytes + 4), *b_scales = take(memory, p->columns * 4);
    for (int64_t row = 0; row < p->rows; row++)
        a_scales[row * p->a_bytes / 4] = ldexpf(1, (int)random_int(r, 0, 1));
    for (int64_t column = 0; column < p->columns; column++)
        b_scales[column] = ldexpf(one_in(r, 2) ? 1 : -1, (int)random_int(r, -1, 0));
    p->a_scales = a_scales;
    p->b_scales = b_scales;
}

static double expected_sum(const iop_word_product *p, int64_t word, const int *a, const int *b, int64_t row,
                           int64_t column) {
    a += row * p->a_bytes / 4 * word;
    b += (column / IOP_PANEL_COLUMNS * p->panel_bytes / 4 + column % IOP_PANEL_COLUMNS) * word;
    int sum = 0;
    for (int64_t line = 0; line < p->steps * IOP_STEP_LINES; line++) {
        for (int64_t i = 0; i < word; i++)
            sum += a[line * word + i] * b[line * IOP_PANEL_COLUMNS * word + i];
    }
    return p->a_scales ? (double)sum * p->a_scales[row * p->a_bytes / 4] * p->b_scales[column] : sum;
}

static void check_product(const iop_word_engine *engine, bool quads, uint64_t seed) {
    rng r = {seed};
    buffers memory = {.edge = seed % 3 ? GUARD_AFTER : GUARD_BEFORE};
    iop_word_product p = random_product(&r, &memory);
    const int64_t a_bytes = (p.rows - 1) * p.a_bytes + p.steps * IOP_LINE_BYTES;
    const int64_t b_bytes = (p.columns / IOP_PANEL_COLUMNS - 1) * p.panel_bytes + p.steps * IOP_STEP_BYTES;
    void *a_memory = take(&memory, a_bytes), *b_memory = take(&memory, b_bytes);
    int *a = fill_operand(&r, quads, a_memory, a_bytes), *b = fill_operand(&r, quads, b_memory, b_bytes);
    p.a = a_memory;
    p.b = b_memory;
    if (quads && one_in(&r, 2)) add_scales(&r, &memory, &p);
    const iop_tensor c = VIEW(p.c, quads && !p.a_scales ? IOP_I32 : IOP_F32, (p.rows - 1) * p.c_stride + p.columns);
    for (int64_t i = 0; p.accumulate && i < c.shape[0]; i++) {
        if (i % p.c_stride < p.columns) set_integer(&c, i, i % 99);
    }

    iop_word_session session;
    p.session = &session;
    if (engine->begin) engine->begin(&session);
    engine->multiply(&p);
    if (engine->end) engine->end(&session);
    for (int64_t i = 0; i < c.shape[0]; i++) {
        const int64_t row = i / p.c_stride, column = i % p.c_stride;
        if (column >= p.columns) {
            EXPECT(is_poison(iop_at(&c, i), 4), "the gap after row %" PRId64 " was written", row);
            continue;
        }
        EXPECT_NEAR(c.dtype == IOP_I32 ? (double)iop_index_at(&c, i) : iop_float_at(&c, i),
                    expected_sum(&p, quads ? 4 : 2, a, b, row, column) + (double)(p.accumulate ? i % 99 : 0), 0);
    }
    free(a);
    free(b);
    free_all(&memory);
}

static void products_are_exact(const test_env *env) {
    const iop_word_kernels w = kernels_of(env);
    if (!w.pairs.multiply && !w.quads.multiply) skip();
    FOR_EACH_SEED(seed, 60) {
        if (w.pairs.multiply) check_product(&w.pairs, false, seed);
        if (w.quads.multiply) check_product(&w.quads, true, seed);
    }
}

/* Bell-shaped, and now and then not finite. */
static const void *random_values(rng *r, buffers *memory, int32_t dtype, int64_t n) {
    const iop_tensor values = VIEW(take(memory, n * iop_element_bytes(dtype)), dtype, n);
    fill_bell(r, &values, 0, n, code_deviation(dtype));
    if (one_in(r, 8)) iop_set_float(&values, random_int(r, 0, n - 1), one_in(r, 2) ? NAN : -INFINITY);
    return values.data;
}

static void expect_same_pairs(const uint16_t *found, const uint16_t *expected, int64_t bytes) {
    for (int64_t i = 0; i < bytes / 2; i++) {
        const float x = iop_bf16_to_f32(found[i]), y = iop_bf16_to_f32(expected[i]);
        EXPECT(x == y || (isnan(x) && isnan(y)), "value %" PRId64 " is %g, expected %g", i, x, y);
    }
}

static const iop_upcoming nothing = {0};

static void check_rows_of_a(const iop_word_kernels *w, rng *r, buffers *memory, int32_t dtype) {
    const int64_t n = random_size(r, 300), bytes = iop_ceil_div(n, IOP_PAIR_DEPTH) * IOP_LINE_BYTES;
    const void *values = random_values(r, memory, dtype, n);
    void *found = take(memory, bytes), *expected = take(memory, bytes);
    w->pair_row(dtype, n, values, found);
    iop_uk_pair_row_generic(dtype, n, values, expected);
    expect_same_pairs(found, expected, bytes);
    if (is_8_bit(dtype)) return;
    const int64_t codes = iop_round_up(n, IOP_QUAD_DEPTH);
    found = take(memory, codes);
    const float scale = w->quad_row(dtype, n, values, found),
                wanted = iop_uk_quad_row_generic(dtype, n, values, expected);
    EXPECT(scale == wanted || (isnan(scale) && isnan(wanted)), "the scale is %g, expected %g", scale, wanted);
    if (!isnan(wanted)) assert_memory_equal(found, expected, (size_t)codes);
}

static void check_columns(const iop_word_kernels *w, rng *r, buffers *memory, int32_t dtype) {
    const int64_t depth = random_size(r, 140), bytes = iop_ceil_div(depth, IOP_PAIR_DEPTH) * IOP_STEP_BYTES;
    const void *columns[IOP_PANEL_COLUMNS];
    for (int i = 0; i < IOP_PANEL_COLUMNS; i++)
        columns[i] = random_values(r, memory, dtype, depth);
    void *found = take(memory, bytes), *expected = take(memory, bytes);
    w->pair_columns(dtype, depth, columns, found, &(iop_upcoming){columns, IOP_PANEL_COLUMNS, depth});
    iop_uk_pair_columns_generic(dtype, depth, columns, expected, &nothing);
    expect_same_pairs(found, expected, bytes);
}

static void check_rows_of_b(const iop_word_kernels *w, rng *r, buffers *memory, int32_t dtype) {
    const int64_t steps = random_int(r, 1, 2), depth = steps * IOP_PAIR_DEPTH, columns = random_size(r, 100);
    const int64_t panel_bytes = (steps + random_int(r, 0, 1)) * IOP_STEP_BYTES;
    const int64_t bytes = (columns - 1) / IOP_PANEL_COLUMNS * panel_bytes + steps * IOP_STEP_BYTES;
    const void *some[5] = {NULL}, *rows[2 * IOP_PAIR_DEPTH];
    for (size_t i = 1; i < IOP_COUNT(some); i++)
        some[i] = random_values(r, memory, dtype, columns);
    for (int64_t i = 0; i < depth; i++)
        rows[i] = some[random_int(r, 0, IOP_COUNT(some) - 1)];
    void *found = take(memory, bytes), *expected = take(memory, bytes);
    w->pair_rows(dtype, depth, columns, rows, found, panel_bytes, &nothing);
    iop_uk_pair_rows_generic(dtype, depth, columns, rows, expected, panel_bytes, &nothing);
    expect_same_pairs(found, expected, bytes);
}

static uint8_t *random_bytes(rng *r, buffers *memory, int64_t count, int low, int high) {
    uint8_t *bytes = take(memory, count);
    for (int64_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_int(r, low, high);
    return bytes;
}

static iop_code_panel random_codes(rng *r, buffers *memory, int32_t format, int64_t steps) {
    iop_code_panel codes = {.plane_bytes = steps * iop_quarter_bytes(format),
                            .group_steps = RANDOM_CHOICE(r, 1, 3, 4, 100),
                            .format = format,
                            .scale_dtype = format == IOP_FORMAT_MXFP4 ? IOP_U8 : random_float_type(r)};
    codes.first_group_steps = random_int(r, 1, codes.group_steps);
    codes.codes = random_bytes(r, memory, IOP_PANEL_PLANES * codes.plane_bytes, 0, 255);
    const int64_t groups = 1 + iop_ceil_div(iop_max(0, steps - codes.first_group_steps), codes.group_steps);
    const int64_t entries = groups * IOP_PANEL_COLUMNS;
    codes.scales = random_bytes(r, memory, entries * iop_element_bytes(codes.scale_dtype), 20, 240);
    const iop_tensor scales = VIEW(codes.scales, codes.scale_dtype, entries);
    if (format != IOP_FORMAT_MXFP4) fill_bell(r, &scales, 0, entries, 1);
    if (format == IOP_FORMAT_INT4 && one_in(r, 2)) codes.zeros = random_bytes(r, memory, entries, 0, 255);
    return codes;
}

static void check_codes(const iop_word_kernels *w, rng *r, buffers *memory, int32_t format) {
    const int64_t steps = random_int(r, 1, IOP_MOST_SLICE_STEPS), bytes = steps * IOP_STEP_BYTES;
    const iop_code_panel codes = random_codes(r, memory, format, steps);
    void *found = take(memory, bytes), *expected = take(memory, bytes);
    w->pair_codes(&codes, steps, found, &nothing);
    iop_uk_pair_codes_generic(&codes, steps, expected, &nothing);
    expect_same_pairs(found, expected, bytes);
    if (format != IOP_FORMAT_INT8) return;
    const int64_t quad_bytes = iop_ceil_div(steps, 2) * IOP_STEP_BYTES;
    found = take(memory, quad_bytes);
    w->quad_codes(&codes, steps, found, &nothing);
    iop_uk_quad_codes_generic(&codes, steps, expected, &nothing);
    assert_memory_equal(found, expected, (size_t)quad_bytes);
}

/* Those are checked against reference through the operators, which tests both. */
static void operands_match_the_generic_ones(const test_env *env) {
    static const int32_t dtypes[] = {IOP_BF16, IOP_F16, IOP_F32, IOP_FP8_E4M3, IOP_I8};
    const iop_word_kernels w = kernels_of(env);
    FOR_EACH_SEED(seed, 120) {
        rng r = {seed};
        buffers memory = {.edge = seed % 3 ? GUARD_AFTER : GUARD_BEFORE};
        const int32_t dtype = dtypes[seed % IOP_COUNT(dtypes)];
        check_rows_of_a(&w, &r, &memory, dtype);
        check_columns(&w, &r, &memory, dtype);
        check_rows_of_b(&w, &r, &memory, dtype);
        check_codes(&w, &r, &memory, IOP_FORMAT_INT8 + (int32_t)(seed % 4));
        free_all(&memory);
    }
}

static void wider_levels_do_not_split(const test_env *env) {
    iop_isa_choice isa;
    if (iop_choose_isa(iop_this_machine(), env->op, &isa) != IOP_OK) skip();
    iop_quantised_kernels k;
    iop_quantised_kernels_init(&k, isa.features);
    assert_true(!k.split_span);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(products_are_exact, ON_REFERENCE, levels);
    ADD_TEST_FOR_EACH(operands_match_the_generic_ones, ON_REFERENCE, levels);
    ADD_TEST_FOR_EACH(wider_levels_do_not_split, ON_REFERENCE, levels);
    return suite_run(argc, argv);
}
