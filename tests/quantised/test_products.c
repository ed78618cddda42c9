/* Quantised products on the cpu, on inputs whose results are exact, and at the extremes of every type. */
#include <stdlib.h>

#include "support/literals.h"

#define MOST_PARTS 3

static const char *const formats[] = {"int8", "fp8", "int4", "mxfp4", NULL};

static int32_t format_of(const test_env *env) {
    int32_t index = 0;
    while (strcmp(formats[index], env->op) != 0)
        index++;
    return IOP_FORMAT_INT8 + index;
}

static bool has_nibbles(int32_t format) {
    return format == IOP_FORMAT_INT4 || format == IOP_FORMAT_MXFP4;
}

/* A weight in parts, each tensor of which ends at an inaccessible page. */
typedef struct weight {
    int32_t format;
    int64_t depth;
    int64_t block[2];
    int64_t rows;
    int64_t part_count;
    iop_weight_part parts[MOST_PARTS];
    guarded memory[3 * MOST_PARTS];
    int64_t memory_count;
} weight;

static int64_t count_of(const iop_tensor *tensor) {
    return tensor->shape[0] * tensor->shape[1];
}

static iop_tensor take_tensor(weight *w, int32_t dtype, int64_t rows, int64_t columns) {
    guarded *memory = &w->memory[w->memory_count++];
    *memory = guarded_alloc((size_t)(rows * columns * iop_element_bytes(dtype)), GUARD_AFTER);
    return VIEW(memory->bytes, dtype, rows, columns);
}

/* `origin` is [row, column]. */
static iop_weight_part add_part(weight *w, int64_t rows, const int64_t *origin, int32_t scale_dtype, bool with_zeros) {
    const int32_t dtype = has_nibbles(w->format) ? IOP_U8 : w->format == IOP_FORMAT_INT8 ? IOP_I8 : IOP_FP8_E4M3;
    const int64_t row_blocks = iop_ceil_div(origin[0] + rows, w->block[0]);
    const int64_t groups = iop_ceil_div(origin[1] + w->depth, w->block[1]);
    iop_weight_part part = {.struct_size = sizeof part, .scale_origin = {origin[0], origin[1]}};
    part.weight = take_tensor(w, dtype, rows, has_nibbles(w->format) ? w->depth / 2 : w->depth);
    part.scale = take_tensor(w, w->format == IOP_FORMAT_MXFP4 ? IOP_U8 : scale_dtype, row_blocks, groups);
    if (with_zeros) part.zero = take_tensor(w, IOP_U8, row_blocks, groups);
    w->rows += rows;
    w->parts[w->part_count++] = part;
    return part;
}

static void free_weight(weight *w) {
    for (int64_t i = 0; i < w->memory_count; i++)
        guarded_free(&w->memory[i]);
}

static void set_scale(const iop_weight_part *part, int64_t index, int exponent) {
    if (part->scale.dtype == IOP_U8)
        ((uint8_t *)part->scale.data)[index] = (uint8_t)(127 + exponent);
    else
        iop_set_float(&part->scale, index, ldexpf(1, exponent));
}

/* Every value is a small multiple of 1/4. */
static void fill_part(rng *r, int32_t format, const iop_weight_part *part) {
    for (int64_t i = 0; i < count_of(&part->weight); i++)
        ((uint8_t *)part->weight.data)[i] =
            (uint8_t)(format == IOP_FORMAT_FP8 ? random_int(r, 0x48, 0x5f) + 128 * random_int(r, 0, 1)
                                               : random_int(r, 0, 255));
    for (int64_t i = 0; i < count_of(&part->scale); i++) {
        set_scale(part, i, (int)random_int(r, -1, 1));
        if (part->zero.data) ((uint8_t *)part->zero.data)[i] = (uint8_t)random_int(r, 0, one_in(r, 8) ? 255 : 15);
    }
}

/* Most are regular enough to be packed: their parts are scaled alike, and their sizes need little padding. */
static weight random_weight(rng *r, int32_t format) {
    const bool regular = !one_in(r, 3), mxfp4 = format == IOP_FORMAT_MXFP4;
    const int64_t depth = regular ? random_int(r, 700, one_in(r, 4) ? 6000 : 1300) : random_size(r, 2200);
    weight w = {.format = format,
                .depth = iop_round_up(depth, mxfp4                 ? 32
                                             : has_nibbles(format) ? 2
                                                                   : 1),
                .block = {1, 32}};
    if (!mxfp4) {
        w.block[0] = RANDOM_CHOICE(r, 1, 1, 1, 5, 128);
        w.block[1] = regular || one_in(r, 2) ? RANDOM_CHOICE(r, 32, 96, 128, 2048, 8192) : random_size(r, 100);
    }
    int64_t rows_left = regular ? 16 * random_int(r, 2, 5) - one_in(r, 3) : random_int(r, 1, 70), origin[2] = {0};
    int32_t dtype = IOP_F32;
    bool with_zeros = false;
    while (rows_left > 0) {
        if (w.part_count == 0 || (!regular && one_in(r, 2))) {
            const int64_t column = one_in(r, 2) && !mxfp4 ? random_int(r, 0, w.block[1] - 1) : 0;
            origin[1] = regular || one_in(r, 2) ? column / 32 * 32 : column;
            dtype = (int32_t)RANDOM_CHOICE(r, IOP_F32, IOP_F16, IOP_BF16);
            with_zeros = format == IOP_FORMAT_INT4 && one_in(r, 2);
        }
        origin[0] = random_int(r, 0, w.block[0] - 1);
        const int64_t rows = w.part_count == MOST_PARTS - 1 || one_in(r, 2) ? rows_left : random_int(r, 1, rows_left);
        const iop_weight_part part = add_part(&w, rows, origin, dtype, with_zeros);
        fill_part(r, format, &part);
        rows_left -= rows;
    }
    return w;
}

static iop_pack_args pack_args_of(const weight *w, bool borrow) {
    return (iop_pack_args){.struct_size = sizeof(iop_pack_args),
                           .parts = w->parts,
                           .part_count = w->part_count,
                           .scale_block = {w->block[0], w->block[1]},
                           .format = w->format,
                           .borrow = borrow};
}

static iop_tensor handle_of(iop_context *ctx, const weight *w, bool borrow) {
    const iop_pack_args args = pack_args_of(w, borrow);
    iop_tensor handle;
    EXPECT_OK(iop_pack(ctx, &args, NULL, &handle));
    return handle;
}

/* The ways to run a product, as bits. */
enum { BORROWED = 1, ROUNDED = 2, WAYS = 4 };

/* The caller frees the result. */
static float *multiply_tensor(iop_context *ctx, const weight *w, int way, iop_tensor x) {
    const int64_t rows = x.shape[0];
    float *out = zeroed((size_t)(rows * w->rows), sizeof *out);
    iop_linear_args a = {.struct_size = sizeof a,
                         .x = x,
                         .weight = handle_of(ctx, w, way & BORROWED),
                         .out = F32(out, rows, w->rows),
                         .out_dtype = IOP_F32,
                         .activations = way & ROUNDED ? IOP_ACTIVATIONS_INT8 : IOP_ACTIVATIONS_FLOAT};
    EXPECT_OK(iop_linear(ctx, &a, NULL));
    iop_weight_release(ctx, &a.weight);
    return out;
}

static float *multiply(iop_context *ctx, const weight *w, int way, int64_t rows, const float *x) {
    return multiply_tensor(ctx, w, way, F32(x, rows, w->depth));
}

/* `tolerance` is relative. */
static void expect_values(const float *found, const float *expected, int64_t count, double tolerance) {
    for (int64_t i = 0; i < count; i++)
        EXPECT(isnan(expected[i]) ? isnan(found[i])
                                  : fabs((double)found[i] - expected[i]) <= tolerance * fabsf(expected[i]),
               "value %" PRId64 " is %.9g, expected %.9g", i, found[i], expected[i]);
}

static void expect_reference_product(const test_env *env, const weight *w, int64_t rows, const float *x,
                                     double tolerance) {
    float *expected = multiply(env->reference, w, BORROWED, rows, x);
    for (int way = 0; way < WAYS; way++) {
        float *found = multiply(env->ctx, w, way, rows, x);
        expect_values(found, expected, rows * w->rows, tolerance);
        free(found);
    }
    free(expected);
}

/* Every 32 values of x begin with +-127, so they round to themselves. Few of the others are large if `spread` is small,
 * which some kernels make use of. */
static void lossless_products_are_exact(const test_env *env) {
    FOR_EACH_SEED(seed, 20) {
        rng r = {seed};
        weight w = random_weight(&r, format_of(env));
        const int64_t rows = random_size(&r, one_in(&r, 4) ? 110 : 14);
        float *x = zeroed((size_t)(rows * w.depth), sizeof *x);
        const int64_t spread = RANDOM_CHOICE(&r, 1, 40, 70, 127);
        for (int64_t i = 0; i < rows * w.depth; i++)
            x[i] = (float)(i % w.depth % 32 ? random_int(&r, -spread, spread) : RANDOM_CHOICE(&r, -127, 127));
        expect_reference_product(env, &w, rows, x, 0);
        free(x);
        free_weight(&w);
    }
}

static void rows_do_not_depend_on_their_batch(const test_env *env) {
    iop_context *ctx = context_like(env, (iop_context_options){.batch_invariant = 1});
    FOR_EACH_SEED(seed, 5) {
        rng r = {seed};
        weight w = random_weight(&r, format_of(env));
        const int64_t rows = random_int(&r, 2, 100), first = random_int(&r, 0, rows - 1);
        const int64_t few = random_size(&r, rows - first);
        float *x = zeroed((size_t)(rows * w.depth), sizeof *x);
        for (int64_t i = 0; i < rows * w.depth; i++)
            x[i] = random_bell(&r);
        for (int way = 0; way < WAYS; way++) {
            float *all = multiply(ctx, &w, way, rows, x), *some = multiply(ctx, &w, way, few, x + first * w.depth);
            expect_values(some, all + first * w.rows, few * w.rows, 0);
            free(all);
            free(some);
        }
        free(x);
        free_weight(&w);
    }
    iop_context_destroy(ctx);
}

/* A last row of large values sends its block to other kernels, which must round and sum the rest alike. */
static void rounding_does_not_depend_on_other_rows(const test_env *env) {
    iop_context *ctx = context_like(env, (iop_context_options){.batch_invariant = 1});
    FOR_EACH_SEED(seed, 12) {
        rng r = {seed};
        weight w = {.format = IOP_FORMAT_INT8, .depth = random_int(&r, 260, 2400), .block = {1, 4096}};
        const iop_weight_part part = add_part(&w, random_int(&r, 1, 48), (const int64_t[]){0, 0}, IOP_F32, false);
        fill_part(&r, w.format, &part);
        const int64_t rows = random_int(&r, 1, 14);
        const iop_tensor x = take_tensor(&w, (int32_t)RANDOM_CHOICE(&r, IOP_F32, IOP_F16, IOP_BF16), rows, w.depth);
        const iop_tensor more = take_tensor(&w, x.dtype, rows + 1, w.depth);
        for (int64_t i = 0; i < count_of(&more); i++)
            iop_set_float(&more, i, i < count_of(&x) ? random_bell(&r) * (i % 97 ? 1.0f : 3.0f) : 1);
        memcpy(x.data, more.data, (size_t)(count_of(&x) * iop_element_bytes(x.dtype)));
        for (int way = ROUNDED; way < WAYS; way++) {
            float *alone = multiply_tensor(ctx, &w, way, x), *together = multiply_tensor(ctx, &w, way, more);
            expect_values(alone, together, rows * w.rows, 0);
            free(alone);
            free(together);
        }
        free_weight(&w);
    }
    iop_context_destroy(ctx);
}

/* Enough work for several rounds of blocks, the last of which are cut finer. */
static void threads_cover_a_wide_weight_alike(const test_env *env) {
    rng r = {1};
    iop_context *alone = context_like(env, (iop_context_options){.threads = 1});
    for (int32_t threads = 2; threads <= 3; threads++) {
        weight w = {.format = IOP_FORMAT_INT4, .depth = 640, .block = {1, 96}};
        const iop_weight_part part = add_part(&w, random_int(&r, 2000, 2400), (const int64_t[]){0, 0}, IOP_F16, true);
        fill_part(&r, w.format, &part);
        const iop_tensor x = take_tensor(&w, IOP_F32, 15, w.depth);
        for (int64_t i = 0; i < count_of(&x); i++)
            iop_set_float(&x, i, random_bell(&r));
        iop_context *shared = context_like(env, (iop_context_options){.threads = threads});
        float *expected = multiply_tensor(alone, &w, ROUNDED, x), *found = multiply_tensor(shared, &w, ROUNDED, x);
        expect_values(found, expected, x.shape[0] * w.rows, 0);
        free(expected);
        free(found);
        iop_context_destroy(shared);
        free_weight(&w);
    }
    iop_context_destroy(alone);
}

static void expect_unpacked(iop_context *ctx, const weight *w, const iop_tensor *handle) {
    weight copy = {.format = w->format, .depth = w->depth, .block = {w->block[0], w->block[1]}};
    for (int64_t i = 0; i < w->part_count; i++) {
        const iop_weight_part *part = &w->parts[i];
        const iop_weight_part to =
            add_part(&copy, part->weight.shape[0], part->scale_origin, part->scale.dtype, iop_present(&part->zero));
        EXPECT_OK(iop_unpack(ctx, handle, i, &to, NULL));
    }
    for (int64_t i = 0; i < w->memory_count; i++)
        assert_memory_equal(copy.memory[i].bytes, w->memory[i].bytes, w->memory[i].size);
    free_weight(&copy);
}

static float *gather_all(iop_context *ctx, const weight *w, const iop_tensor *handle) {
    int32_t *ids = zeroed((size_t)w->rows, sizeof *ids);
    float *out = zeroed((size_t)(w->rows * w->depth), sizeof *out);
    for (int32_t i = 0; i < w->rows; i++)
        ids[i] = i;
    const iop_gather_rows_args a = {.struct_size = sizeof a,
                                    .table = *handle,
                                    .ids = VIEW(ids, IOP_I32, w->rows),
                                    .out = F32(out, w->rows, w->depth)};
    EXPECT_OK(iop_gather_rows(ctx, &a, NULL));
    free(ids);
    return out;
}

static void packing_is_small_and_loses_nothing(const test_env *env) {
    FOR_EACH_SEED(seed, 12) {
        rng r = {seed};
        weight w = random_weight(&r, format_of(env));
        const iop_pack_args args = pack_args_of(&w, false);
        size_t packed_bytes, stored_bytes;
        EXPECT_OK(iop_pack_query(env->ctx, &args, &packed_bytes));
        EXPECT_OK(iop_pack_query(env->reference, &args, &stored_bytes));
        EXPECT(packed_bytes <= stored_bytes + stored_bytes / 20, "%zu bytes became %zu", stored_bytes, packed_bytes);
        iop_tensor packed = handle_of(env->ctx, &w, false), stored = handle_of(env->reference, &w, true);
        expect_unpacked(env->ctx, &w, &packed);
        float *found = gather_all(env->ctx, &w, &packed), *expected = gather_all(env->reference, &w, &stored);
        assert_memory_equal(found, expected, (size_t)(w.rows * w.depth) * sizeof *found);
        free(found);
        free(expected);
        iop_weight_release(env->ctx, &packed);
        iop_weight_release(env->reference, &stored);
        free_weight(&w);
    }
}

/* Row n repeats the byte n, and every scale is 1. One of whole steps has the backend's own layout when it is packed. */
static weight weight_of_every_byte(const test_env *env, int64_t depth, bool with_zeros) {
    const int32_t format = format_of(env);
    weight w = {.format = format, .depth = depth, .block = {1, format == IOP_FORMAT_MXFP4 ? 32 : depth}};
    const iop_weight_part part = add_part(&w, 256, (const int64_t[]){0, 0}, IOP_F32, with_zeros);
    for (int64_t i = 0; i < count_of(&part.weight); i++)
        ((uint8_t *)part.weight.data)[i] = (uint8_t)(i / part.weight.shape[1]);
    for (int64_t i = 0; i < count_of(&part.scale); i++) {
        set_scale(&part, i, 0);
        if (with_zeros) ((uint8_t *)part.zero.data)[i] = (uint8_t)RANDOM_CHOICE(&(rng){(uint64_t)i}, 0, 15, 255);
    }
    iop_tensor handle = handle_of(env->ctx, &w, false);
    assert_non_null(iop_weight_of(&handle)->packed);
    iop_weight_release(env->ctx, &handle);
    return w;
}

/* For fp8 this also reads the subnormals and both NaNs. */
static void extreme_values_do_not_saturate(const test_env *env) {
    enum { DEPTH = 256, MOST_ROWS = 70 };
    static float x[MOST_ROWS][DEPTH];
    for (int row = 0; row < MOST_ROWS; row++)
        fill_floats(x[row], DEPTH, row % 3 ? 127 : -127);
    for (int with_zeros = 0; with_zeros <= (format_of(env) == IOP_FORMAT_INT4); with_zeros++) {
        weight w = weight_of_every_byte(env, DEPTH, with_zeros);
        for (int64_t rows = 1; rows <= 7; rows++)
            expect_reference_product(env, &w, rows, x[0], 0);
        expect_reference_product(env, &w, MOST_ROWS, x[0], 0);
        free_weight(&w);
    }
}

/* A product of bytes sums two neighbours in 16 bits. These pairs sum to just what that can hold, and a few to more. */
static void pairs_at_the_limit_of_16_bits_are_exact(const test_env *env) {
    enum { MOST_DEPTH = 2400, MOST_ROWS = 17 };
    static const float safe[][2] = {{127, 1}, {64, 64}, {1, 127}, {127, -127}, {0, 127}};
    static const float large[][2] = {{127, 2}, {64, 65}, {127, 127}};
    static float x[MOST_ROWS * MOST_DEPTH];
    FOR_EACH_SEED(seed, 10) {
        rng r = {seed};
        const int64_t depth = 2 * random_int(&r, 320, MOST_DEPTH / 2), rows = random_int(&r, 1, MOST_ROWS);
        const int64_t rarity = RANDOM_CHOICE(&r, 5, 20, 20, 1000);
        for (int64_t i = 0; i < rows * depth; i += 2) {
            const float *pair = i % depth % 32 == 0  ? safe[0]
                                : one_in(&r, rarity) ? large[random_int(&r, 0, 2)]
                                                     : safe[random_int(&r, 0, 4)];
            const float sign = (float)RANDOM_CHOICE(&r, -1, 1);
            x[i] = sign * pair[0];
            x[i + 1] = sign * pair[1];
        }
        weight w = {.format = IOP_FORMAT_INT8, .depth = depth, .block = {1, RANDOM_CHOICE(&r, 256, 352, 4096, 4096)}};
        const iop_weight_part part = add_part(&w, random_int(&r, 150, 160), (const int64_t[]){0, 0}, IOP_F32, false);
        for (int64_t i = 0; i < count_of(&part.weight); i++)
            ((int8_t *)part.weight.data)[i] = (int8_t)RANDOM_CHOICE(&r, 127, 127, -128, -128, -1, 5);
        for (int64_t i = 0; i < count_of(&part.scale); i++)
            set_scale(&part, i, (int)random_int(&r, 0, 1));
        expect_reference_product(env, &w, rows, x, 0);
        free_weight(&w);
    }
}

static void zero_tiny_huge_and_nan_rows_keep_to_themselves(const test_env *env) {
    enum { DEPTH = 64, MOST_ROWS = 70 };
    static const float values[] = {0, 6e-38f, 1, 1, -1e30f};
    static float x[MOST_ROWS][DEPTH];
    for (int row = 0; row < MOST_ROWS; row++) {
        for (int k = 0; k < DEPTH; k += 2) /* a byte's two nibbles could cancel, and leave only rounding errors */
            x[row][k] = values[row % 5];
        if (row % 5 == 2) x[row][row % DEPTH] = NAN;
    }
    weight w = weight_of_every_byte(env, DEPTH, false);
    /* Tiny x times the least fp8 is subnormal, and has few digits. */
    const double tolerance = format_of(env) == IOP_FORMAT_FP8 ? 0.003 : 5e-5;
    for (int first = 0; first < 5; first++) {
        expect_reference_product(env, &w, 1, x[first], tolerance);
        expect_reference_product(env, &w, 4, x[first], tolerance);
    }
    expect_reference_product(env, &w, MOST_ROWS, x[0], tolerance);
    free_weight(&w);
}

/* Of the first part. */
static uint8_t *fill_codes(const weight *w, int byte) {
    return memset(w->memory[0].bytes, byte, w->memory[0].size);
}

static void one_fp8_nan_spoils_only_its_column(const test_env *env) {
    enum { DEPTH = 32 };
    float x[5 * DEPTH] = {0};
    weight w = {.format = IOP_FORMAT_FP8, .depth = DEPTH, .block = {1, DEPTH}};
    const iop_weight_part part = add_part(&w, 4 * DEPTH, (const int64_t[]){0, 0}, IOP_F32, false);
    uint8_t *codes = fill_codes(&w, 0x7e);
    for (int64_t row = 0; row < w.rows; row++) {
        set_scale(&part, row, 0);
        if (row % 3) codes[row * DEPTH + row % DEPTH] = row % 3 == 1 ? 0x7f : 0xff;
    }
    for (int64_t rows = 1; rows <= 5; rows++)
        expect_reference_product(env, &w, rows, x, 0);
    free_weight(&w);
}

static void every_mxfp4_scale_is_read(const test_env *env) {
    float x[5][32] = {{127}, {127}, {127}, {127}, {127}};
    weight w = {.format = IOP_FORMAT_MXFP4, .depth = 32, .block = {1, 32}};
    const iop_weight_part part = add_part(&w, 256, (const int64_t[]){0, 0}, IOP_U8, false);
    fill_codes(&w, 0x11);
    for (int code = 0; code < 256; code++)
        set_scale(&part, code, (int)iop_min(code, 248) - 127); /* beyond this, the product overflows */
    expect_reference_product(env, &w, 1, x[0], 0);
    expect_reference_product(env, &w, 5, x[0], 0);
    free_weight(&w);
}

int main(int argc, char **argv) {
    ADD_TEST_FOR_EACH(lossless_products_are_exact, ON_CPU_LEVELS, formats);
    ADD_TEST_FOR_EACH(rows_do_not_depend_on_their_batch, ON_CPU_LEVELS, formats);
    ADD_TEST_FOR_EACH(packing_is_small_and_loses_nothing, ON_CPU_LEVELS, formats);
    ADD_TEST_FOR_EACH(extreme_values_do_not_saturate, ON_CPU_LEVELS, formats);
    ADD_TEST_FOR_EACH(zero_tiny_huge_and_nan_rows_keep_to_themselves, ON_CPU_LEVELS, formats);
    ADD_TEST(pairs_at_the_limit_of_16_bits_are_exact, ON_CPU_LEVELS);
    ADD_TEST(rounding_does_not_depend_on_other_rows, ON_CPU_LEVELS);
    ADD_TEST(threads_cover_a_wide_weight_alike, ON_CPU_LEVELS);
    ADD_TEST(one_fp8_nan_spoils_only_its_column, ON_CPU_LEVELS);
    ADD_TEST(every_mxfp4_scale_is_read, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
