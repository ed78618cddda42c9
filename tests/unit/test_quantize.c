/* iop_quantize and iop_dequantize. What a stored weight means is taken from reference's gather_rows. */
#include <float.h>

#include "support/execute.h"
#include "support/literals.h"
#include "support/pool.h"
#include "support/weights.h"

static iop_weight_part part_of(const iop_gather_rows_args *a) {
    return (iop_weight_part){
        sizeof(iop_weight_part), a->table, a->table_scale, a->table_zero, {a->scale_origin[0], a->scale_origin[1]}};
}

static iop_status dequantize(iop_context *ctx, const iop_weight_part *part, int32_t format, const int64_t *block,
                             iop_tensor out, bool transposed) {
    const iop_dequantize_args args = {sizeof args, part, out, {block[0], block[1]}, format, transposed};
    return iop_dequantize(ctx, &args, NULL);
}

static float at(const iop_tensor *tensor, int64_t row, int64_t column) {
    return iop_float_at(tensor, iop_row_offset(tensor, row) + column);
}

static void expect_matrix_decoded(const test_env *env, const iop_gather_rows_args *stored, const iop_tensor *out,
                                  int64_t matrix, bool transposed) {
    iop_gather_rows_args a = *stored;
    iop_tensor *const tensors[] = {&a.table, &a.table_scale, &a.table_zero};
    for (size_t i = 0; i < IOP_COUNT(tensors); i++)
        if (tensors[i]->rank == 3) *tensors[i] = iop_tensor_select(*tensors[i], 0, matrix);
    const iop_tensor got = out->rank == 3 ? iop_tensor_select(*out, 0, matrix) : *out;
    float want[300] = {0};
    a.out = F32(want, 1, got.shape[transposed ? 0 : 1]);
    for (int64_t row = 0; row < a.table.shape[0]; row++) {
        a.ids = VIEW(&row, IOP_I64, 1);
        EXPECT_OK(iop_gather_rows(env->reference, &a, NULL));
        for (int64_t k = 0; k < a.out.shape[1]; k++) {
            const iop_tensor rounded = VIEW(&(float){0}, out->dtype, 1);
            iop_set_float(&rounded, 0, want[k]);
            EXPECT_NEAR(transposed ? at(&got, k, row) : at(&got, row, k), iop_float_at(&rounded, 0), 0);
        }
    }
}

static void dequantize_gives_what_operators_read(const test_env *env) {
    FOR_EACH_SEED(seed, 100) {
        test_call call;
        call_init(&call, "gather_rows", seed);
        rng *r = &call.rng;
        const int64_t heads = random_int(r, 0, 3), n = random_size(r, 140);
        const int64_t k = iop_round_up(random_size(r, 300), set_random_format(&call, true));
        const bool transposed = one_in(r, 2);
        const int64_t outer = transposed ? k : n, inner = transposed ? n : k;
        set_random_weight(&call, "table", heads ? SHAPE(heads, n, k) : SHAPE(n, k));
        const iop_tensor out =
            blank_tensor(&call, call.dtype, heads ? SHAPE(heads, outer, inner) : SHAPE(outer, inner));
        const iop_gather_rows_args *a = &call.args.gather_rows;
        const iop_weight_part part = part_of(a);
        EXPECT_OK(dequantize(env->ctx, &part, a->format, a->scale_block, out, transposed));
        for (int64_t matrix = 0; matrix < iop_max(heads, 1); matrix++)
            expect_matrix_decoded(env, a, &out, matrix, transposed);
        call_free(&call);
    }
}

/* Values of any size, with outputs in random layouts. The call only owns the memory. */
static iop_quantize_args random_quantization(test_call *call, uint64_t seed, iop_weight_part *part) {
    call_init(call, "gather_rows", seed);
    rng *r = &call->rng;
    const int64_t heads = random_int(r, 0, 3), n = random_size(r, 140);
    const int64_t k = iop_round_up(random_size(r, 300), set_random_format(call, true));
    const iop_gather_rows_args *a = &call->args.gather_rows;
    const double deviation = ldexp(1, (int)random_int(r, call->dtype == IOP_F16 ? -24 : -140, 12));
    iop_quantize_args args = {.struct_size = sizeof args, .part = part, .format = a->format};
    args.values = bell_tensor(call, call->dtype, heads ? SHAPE(heads, n, k) : SHAPE(n, k), deviation);
    args.scale_block[0] = a->scale_block[0];
    args.scale_block[1] = a->scale_block[1] == 6 ? random_int(r, 1, 7) : a->scale_block[1];
    *part = (iop_weight_part){.struct_size = sizeof *part};
    EXPECT_OK(iop_quantize_describe(&args, part));
    part->weight = blank_tensor(call, part->weight.dtype, shape_of(&part->weight));
    if (a->format == IOP_FORMAT_DENSE) return args;
    part->scale =
        blank_tensor(call, part->scale.dtype == IOP_U8 ? IOP_U8 : random_float_type(r), shape_of(&part->scale));
    if (a->format == IOP_FORMAT_INT4 && one_in(r, 2)) part->zero = blank_tensor(call, IOP_U8, shape_of(&part->scale));
    return args;
}

/* The widest gap between the format's codes is a share of the block's largest magnitude, so of the tensor's too. A
 * scale cannot be finer than its type's smallest value. */
static double error_bound(const iop_quantize_args *args) {
    static const double shares[] = {0, 0.51 / 127, 16.1 / 448, 1.04 / 8, 0.5};
    const int32_t dtype = args->part->scale.dtype;
    const double finest = dtype == IOP_F16 ? 0x1p-24 : dtype == IOP_F32 ? 0x1p-149 : 0x1p-127;
    double largest = 0;
    for (int64_t row = 0; row < iop_row_count(&args->values); row++)
        for (int64_t k = 0; k < iop_row_length(&args->values); k++)
            largest = fmax(largest, fabsf(at(&args->values, row, k)));
    return args->format ? shares[args->format] * largest + (args->format == IOP_FORMAT_FP8 ? 17 : 2) * finest : 0;
}

static void quantizing_loses_no_more_than_a_step(const test_env *env) {
    FOR_EACH_SEED(seed, 200) {
        test_call call;
        iop_weight_part part;
        const iop_quantize_args args = random_quantization(&call, seed, &part);
        const iop_tensor back = blank_tensor(&call, IOP_F32, shape_of(&args.values));
        EXPECT_OK(iop_quantize(env->ctx, &args, NULL));
        EXPECT_OK(dequantize(env->ctx, &part, args.format, args.scale_block, back, false));
        const double bound = error_bound(&args);
        for (int64_t row = 0; row < iop_row_count(&back); row++)
            for (int64_t k = 0; k < iop_row_length(&back); k++)
                EXPECT_NEAR(at(&back, row, k), at(&args.values, row, k), bound);
        call_free(&call);
    }
}

static void threads_change_no_code(const test_env *env) {
    FOR_EACH_SEED(seed, 40) {
        test_call calls[2];
        for (int i = 0; i < 2; i++) {
            iop_weight_part part;
            test_pool pool;
            const iop_quantize_args args = random_quantization(&calls[i], seed, &part);
            pool_start_reversed(&pool, i ? 7 : 1);
            EXPECT_OK(iop_quantize(env->ctx, &args, &(iop_exec){.struct_size = sizeof(iop_exec), .pool = &pool.pool}));
            pool_stop(&pool);
        }
        EXPECT(same_memory(&calls[0], &calls[1]), "7 threads gave other bytes than 1");
        call_free(&calls[0]);
        call_free(&calls[1]);
    }
}

/* Two rows of four values, a block each. */
typedef struct small {
    float values[8];
    uint8_t codes[8];
    float scales[2];
    uint8_t zeros[2];
    iop_weight_part part;
    iop_quantize_args args;
} small;

static void set_small(small *s, int32_t format, iop_tensor first_row) {
    memset(s, 0x55, sizeof *s);
    fill_floats(s->values, 8, 0);
    memcpy(s->values, first_row.data, 4 * sizeof(float));
    s->args = (iop_quantize_args){sizeof s->args, F32(s->values, 2, 4), &s->part, {1, 32}, format, 0};
    s->part.struct_size = sizeof s->part;
    EXPECT_OK(iop_quantize_describe(&s->args, &s->part));
    s->part.weight.data = s->codes;
    s->part.scale.data = s->scales;
}

#define EXPECT_BYTES(found, ...)                                                                                       \
    assert_memory_equal(found, ((uint8_t[]){__VA_ARGS__}), sizeof((uint8_t[]){__VA_ARGS__}))

static void codes_are_the_documented_ones(const test_env *env) {
    small s;
    set_small(&s, IOP_FORMAT_INT8, FLOATS(-254, 5, 7, 100));
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0x81, 2, 4, 50, 0, 0, 0, 0);
    EXPECT(s.scales[0] == 2 && s.scales[1] == 0, "int8 scales are %g and %g", s.scales[0], s.scales[1]);

    set_small(&s, IOP_FORMAT_FP8, FLOATS(896, 3, -2, 0));
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0x7e, 0x3c, 0xb8, 0, 0, 0, 0, 0);
    EXPECT_NEAR(s.scales[0], 2, 0);

    set_small(&s, IOP_FORMAT_INT4, FLOATS(16, -14, 2, 0));
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0xf0, 0x87, 0x88, 0x88);
    EXPECT_NEAR(s.scales[0], -2, 0);

    set_small(&s, IOP_FORMAT_INT4, FLOATS(-6, 24, 2, 0));
    s.part.zero = VIEW(s.zeros, IOP_U8, 2, 1);
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0xf0, 0x34, 0, 0);
    EXPECT_BYTES(s.zeros, 3, 0);
    EXPECT_NEAR(s.scales[0], 2, 0);

    set_small(&s, IOP_FORMAT_MXFP4, FLOATS(12, -1, 3, 8));
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0x97, 0x63, 0, 0);
    EXPECT_BYTES(s.scales, 128, 0);

    /* The scale that the largest value's exponent suggests would clip it to 6. */
    set_small(&s, IOP_FORMAT_MXFP4, FLOATS(7.9f, 1, 2, 0));
    EXPECT_OK(iop_quantize(env->ctx, &s.args, NULL));
    EXPECT_BYTES(s.codes, 0x16, 0x02);
    EXPECT_BYTES(s.scales, 128);
}

#define EXPECT_UNTOUCHED(format, change, ...)                                                                          \
    do {                                                                                                               \
        set_small(&s, format, FLOATS(1, 2, 3, 4));                                                                     \
        change;                                                                                                        \
        EXPECT_REFUSED(iop_quantize(env->ctx, &s.args, NULL), IOP_ERR_INVALID, __VA_ARGS__);                           \
        EXPECT_BYTES(s.codes, 0x55, 0x55, 0x55, 0x55);                                                                 \
        EXPECT_BYTES(s.scales, 0x55, 0x55);                                                                            \
    } while (0)

static void unfit_values_write_nothing(const test_env *env) {
    small s;
    for (int32_t format = IOP_FORMAT_INT8; format <= IOP_FORMAT_MXFP4; format++) {
        EXPECT_UNTOUCHED(format, s.values[7] = NAN, "values[1, 3]", "nan");
        EXPECT_UNTOUCHED(format, s.values[5] = -INFINITY, "values[1, 1]", "-inf");
        EXPECT_UNTOUCHED(format, s.values[4] = FLT_MAX, "values[1, 0]", "at most");
    }
    EXPECT_UNTOUCHED(IOP_FORMAT_INT4, (s.values[4] = 6e5f, s.part.scale.dtype = IOP_F16), "600000", "524032");
}

static void bad_arguments_write_nothing(const test_env *env) {
    small s;
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.part = NULL, "part is NULL");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.format = 5, "format is 5");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.format = IOP_FORMAT_FP8, "part.weight", "expected fp8");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.scale_block[1] = 0, "scale_block");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.scale_block[1] = 3, "part.scale", "[2, 2]");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.values.data = NULL, "values.data is NULL");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.values.device_kind = IOP_DEVICE_CUDA, "values", "expected host");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.args.values.shape[0] = 0, "values", "no size of 0");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.weight.shape[1] = 3, "part.weight", "[2, 4]");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.weight.strides[0] = 2, "part.weight", "overlaps itself");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.scale.data = s.values, "part.scale overlaps values");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.scale = (iop_tensor){0}, "part.scale is absent");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.scale_origin[1] = 2, "scale_origin");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT8, s.part.zero = VIEW(s.zeros, IOP_U8, 2, 1), "part.zero", "int8");
    EXPECT_UNTOUCHED(IOP_FORMAT_INT4, s.args.values.shape[1] = 3, "3 columns", "even");
}

static void dequantize_checks_its_output(const test_env *env) {
    small s;
    set_small(&s, IOP_FORMAT_INT4, FLOATS(1, 2, 3, 4));
    const int64_t *block = s.args.scale_block;
    EXPECT_REFUSED(dequantize(env->ctx, &s.part, IOP_FORMAT_INT4, block, s.args.values, true), IOP_ERR_INVALID, "out",
                   "expected [4, 2]");
    EXPECT_REFUSED(dequantize(env->ctx, &s.part, IOP_FORMAT_INT4, block, VIEW(s.values, IOP_I8, 2, 4), false),
                   IOP_ERR_INVALID, "out has dtype i8");
    s.part.weight.data = s.values;
    EXPECT_REFUSED(dequantize(env->ctx, &s.part, IOP_FORMAT_INT4, block, s.args.values, false), IOP_ERR_INVALID,
                   "out overlaps part.weight");
    s.part.weight.layout = IOP_LAYOUT_PACKED;
    EXPECT_REFUSED(dequantize(env->ctx, &s.part, IOP_FORMAT_INT4, block, s.args.values, false), IOP_ERR_INVALID,
                   "handle", "iop_unpack");
    EXPECT_NEAR(s.values[0], 1, 0);
}

int main(int argc, char **argv) {
    ADD_TEST(dequantize_gives_what_operators_read, ON_DEFAULT);
    ADD_TEST(quantizing_loses_no_more_than_a_step, ON_DEFAULT);
    ADD_TEST(threads_change_no_code, ON_DEFAULT);
    ADD_TEST(codes_are_the_documented_ones, ON_DEFAULT);
    ADD_TEST(unfit_values_write_nothing, ON_DEFAULT);
    ADD_TEST(bad_arguments_write_nothing, ON_DEFAULT);
    ADD_TEST(dequantize_checks_its_output, ON_DEFAULT);
    return suite_run(argc, argv);
}
