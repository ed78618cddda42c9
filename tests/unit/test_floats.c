/* Conversions, code by code, and the accuracy of exp and tanh. Expected values come from the formats' definitions. */
#include <float.h>
#include <stdlib.h>

#include "support/literals.h"

typedef struct format {
    int32_t dtype;
    int mantissa_bits;
    int bias;
    int sign;     /* the code of -0 */
    int largest;  /* the last finite code */
    int infinity; /* or -1 */
} format;

static format format_named(const char *name) {
    if (strcmp(name, "f16") == 0) return (format){IOP_F16, 10, 15, 0x8000, 0x7bff, 0x7c00};
    if (strcmp(name, "bf16") == 0) return (format){IOP_BF16, 7, 127, 0x8000, 0x7f7f, 0x7f80};
    return (format){IOP_FP8_E4M3, 3, 7, 0x80, 0x7e, -1};
}

/* As if the format went on past its largest value. */
static double magnitude_of(const format *f, int code) {
    const int exponent = code >> f->mantissa_bits, one = 1 << f->mantissa_bits;
    return ldexp(code % one + (exponent ? one : 0), (exponent ? exponent : 1) - f->bias - f->mantissa_bits);
}

static double value_of(const format *f, int code) {
    const int magnitude = code & (f->sign - 1);
    const double value = magnitude <= f->largest    ? magnitude_of(f, magnitude)
                         : magnitude == f->infinity ? INFINITY
                                                    : NAN;
    return code & f->sign ? -value : value;
}

static void expect_exactly(double found, double expected, double from) {
    EXPECT(isnan(expected) ? isnan(found) : found == expected, "%a became %a, expected %a", from, found, expected);
}

static void every_code_is_read_exactly(const test_env *env) {
    const format f = format_named(env->op);
    const int count = 2 * f.sign;
    uint8_t *codes = zeroed((size_t)count, sizeof(uint16_t));
    float *out = zeroed((size_t)count, sizeof *out);
    for (int code = 0; code < count; code++) {
        if (f.dtype == IOP_FP8_E4M3)
            codes[code] = (uint8_t)code;
        else
            ((uint16_t *)codes)[code] = (uint16_t)code;
    }
    const iop_cache_gather_args a = {.struct_size = sizeof a,
                                     .cache = VIEW(codes, f.dtype, 1, 1, 1, count),
                                     .slots = INDICES(0),
                                     .out = F32(out, 1, 1, count)};
    EXPECT_OK(iop_cache_gather(env->ctx, &a, NULL));
    for (int code = 0; code < count; code++)
        expect_exactly(out[code], value_of(&f, code), code);
    free(codes);
    free(out);
}

/* Each code's value, the tie with the next code, and the floats on both sides of that tie, with both signs. */
static int list_roundings(const format *f, float *values, int *codes) {
    const int overflow = f->infinity < 0 ? f->largest : f->infinity;
    int count = 0;
    for (int code = 0; code <= f->largest; code++) {
        const float tie = (float)((magnitude_of(f, code) + magnitude_of(f, code + 1)) / 2);
        const int next = code < f->largest ? code + 1 : overflow;
        const float inputs[] = {(float)magnitude_of(f, code), nextafterf(tie, 0), tie, nextafterf(tie, INFINITY)};
        const int results[] = {code, code, code % 2 ? next : code, next};
        for (int i = 0; i < 8; i++, count++) {
            values[count] = i < 4 ? inputs[i] : -inputs[i - 4];
            codes[count] = results[i % 4] | (i < 4 ? 0 : f->sign);
        }
    }
    const float special[] = {FLT_MAX, INFINITY, NAN, iop_f32_from_bits(0x7f800001), iop_f32_from_bits(0xffffffff)};
    for (int i = 0; i < 5; i++, count++) {
        values[count] = special[i];
        codes[count] = i < 2 ? overflow : f->sign - 1;
    }
    return count;
}

static void write_through_cache(iop_context *ctx, const float *values, int count, int32_t dtype, void *codes) {
    float unused = 0;
    const iop_kv_write_args a = {.struct_size = sizeof a,
                                 .k = F32(values, 1, 1, count),
                                 .v = F32(values, 1, 1, 1),
                                 .slots = INDICES(0),
                                 .k_cache = VIEW(codes, dtype, 1, 1, 1, count),
                                 .v_cache = F32(&unused, 1, 1, 1, 1)};
    EXPECT_OK(iop_kv_write(ctx, &a, NULL));
}

static void expect_codes(const format *f, const void *found, const int *codes, const float *values, int count) {
    for (int i = 0; i < count; i++) {
        const int code = f->dtype == IOP_FP8_E4M3 ? ((const uint8_t *)found)[i] : ((const uint16_t *)found)[i];
        expect_exactly(value_of(f, code), value_of(f, codes[i]), values[i]);
    }
}

static void values_round_to_nearest_even(const test_env *env) {
    const format f = format_named(env->op);
    const size_t room = 8 * (size_t)f.sign;
    float *values = zeroed(room, sizeof *values);
    int *codes = zeroed(room, sizeof *codes);
    void *found = zeroed(room, sizeof(uint16_t));
    const int count = list_roundings(&f, values, codes);
    write_through_cache(env->ctx, values, count, f.dtype, found);
    expect_codes(&f, found, codes, values, count);
    if (f.dtype != IOP_FP8_E4M3) {
        const iop_scale_add_args a = {.struct_size = sizeof a,
                                      .a = F32(values, count),
                                      .out = VIEW(memset(found, 0, 2 * room), f.dtype, count),
                                      .out_dtype = f.dtype};
        EXPECT_OK(iop_scale_add(env->ctx, &a, NULL));
        expect_codes(&f, found, codes, values, count);
    }
    free(values);
    free(codes);
    free(found);
}

static void int8_rounds_to_even_and_saturates(const test_env *env) {
    enum { HALVES = 600, SPECIAL = 5 };
    float values[SPECIAL + HALVES] = {NAN, INFINITY, -INFINITY, 3e9f, -3e9f};
    int8_t want[SPECIAL + HALVES] = {0, 127, -127, 127, -127}, found[SPECIAL + HALVES];
    for (int i = 0; i < HALVES; i++) {
        const int below = i / 2 - 150, nearest = i % 2 && below % 2 ? below + 1 : below;
        values[SPECIAL + i] = (float)below + (i % 2 ? 0.5f : 0);
        want[SPECIAL + i] = (int8_t)iop_max(-127, iop_min(127, nearest));
    }
    write_through_cache(env->ctx, values, SPECIAL + HALVES, IOP_I8, found);
    assert_memory_equal(found, want, sizeof want);
}

enum { POINTS = 4001 };

static void expect_relative(double found, double expected, double input) {
    EXPECT(fabs(found - expected) <= 1e-5 * fabs(expected), "at %.9g found %.9g, expected %.9g", input, found,
           expected);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void fill_range(float *values, double low, double high) {
    for (int i = 0; i < POINTS; i++)
        values[i] = (float)(low + (high - low) * i / (POINTS - 1));
}

/* Logits (0, x) over values (0, 1) give sigmoid(x), which for a negative x shows exp's relative error. */
static void softmax_exp_is_accurate(const test_env *env) {
    static float x[POINTS], out[POINTS], outs[2 * POINTS], lses[2 * POINTS];
    fill_range(x, -80, 20);
    const iop_tensor keys = iop_tensor_split(ROWS(2, FLOATS(0, 1)), 1, 1);
    const iop_attention_args a = {.struct_size = sizeof a,
                                  .q = F32(x, POINTS, 1, 1),
                                  .q_starts = INDICES(0, POINTS),
                                  .k = keys,
                                  .v = keys,
                                  .kv_starts = INDICES(0, 2),
                                  .out = F32(out, POINTS, 1, 1)};
    EXPECT_OK(iop_attention(env->ctx, &a, NULL));
    for (int i = 0; i < POINTS; i++)
        expect_relative(out[i], sigmoid(x[i]), x[i]);

    fill_floats(outs + POINTS, POINTS, 1);
    memcpy(lses + POINTS, x, sizeof x);
    const iop_merge_attention_args merge = {.struct_size = sizeof merge,
                                            .outs = F32(outs, 2, POINTS, 1, 1),
                                            .lses = F32(lses, 2, POINTS, 1),
                                            .out = F32(memset(out, 0, sizeof out), POINTS, 1, 1)};
    EXPECT_OK(iop_merge_attention(env->ctx, &merge, NULL));
    for (int i = 0; i < POINTS; i++)
        expect_relative(out[i], sigmoid(x[i]), x[i]);
}

static void tanh_is_accurate(const test_env *env) {
    static float x[POINTS], out[POINTS];
    fill_range(x, -20, 20);
    for (int i = 0; i < POINTS; i++)
        x[i] = expf(x[i]) * (i % 2 ? 1.0f : -1.0f);
    const iop_scale_add_args a = {.struct_size = sizeof a, .a = F32(x, POINTS), .out = F32(out, POINTS), .softcap = 1};
    EXPECT_OK(iop_scale_add(env->ctx, &a, NULL));
    for (int i = 0; i < POINTS; i++)
        expect_relative(out[i], tanh((double)x[i]), x[i]);
}

static void activate(iop_context *ctx, int32_t activation, const float *gate, int64_t count, float *out) {
    fill_floats(out, count, 1);
    const iop_gated_activation_args a = {.struct_size = sizeof a,
                                         .gate = F32(gate, count),
                                         .up = F32(out, count),
                                         .out = F32(out, count),
                                         .activation = activation};
    EXPECT_OK(iop_gated_activation(ctx, &a, NULL));
}

static void activations_are_accurate(const test_env *env) {
    static float x[POINTS], out[POINTS];
    fill_range(x, -80, 80);
    activate(env->ctx, IOP_ACTIVATION_SILU, x, POINTS, out);
    for (int i = 0; i < POINTS; i++)
        expect_relative(out[i], x[i] * sigmoid(x[i]), x[i]);

    fill_range(x, -10, 10);
    activate(env->ctx, IOP_ACTIVATION_GELU, x, POINTS, out);
    for (int i = 0; i < POINTS; i++)
        EXPECT_NEAR(out[i], x[i] * (1 + erf(x[i] / sqrt(2))) / 2, 1e-5 * fabsf(x[i]));
    activate(env->ctx, IOP_ACTIVATION_GELU_TANH, x, POINTS, out);
    for (int i = 0; i < POINTS; i++)
        EXPECT_NEAR(out[i], x[i] * (1 + tanh(sqrt(2 / M_PI) * (x[i] + 0.044715 * pow(x[i], 3)))) / 2,
                    1e-5 * fabsf(x[i]));
}

static void activations_survive_huge_gates(const test_env *env) {
    const float gates[] = {100, -100, 1e4f, -1e4f, 1e15f, -1e15f, 1e30f, -1e30f, 3e38f, -3e38f};
    float out[IOP_COUNT(gates)];
    for (int32_t activation = IOP_ACTIVATION_SILU; activation <= IOP_ACTIVATION_GELU_TANH; activation++) {
        activate(env->ctx, activation, gates, IOP_COUNT(gates), out);
        for (size_t i = 0; i < IOP_COUNT(gates); i++)
            EXPECT_NEAR(out[i], fmaxf(gates[i], 0), gates[i] > 0 ? 1e-5 * gates[i] : 1e-5);
    }
}

int main(int argc, char **argv) {
    static const char *const formats[] = {"f16", "bf16", "fp8", NULL};
    ADD_TEST_FOR_EACH(every_code_is_read_exactly, ON_HOSTS, formats);
    ADD_TEST_FOR_EACH(values_round_to_nearest_even, ON_HOSTS, formats);
    ADD_TEST(int8_rounds_to_even_and_saturates, ON_HOSTS);
    ADD_TEST(softmax_exp_is_accurate, ON_HOSTS);
    ADD_TEST(tanh_is_accurate, ON_HOSTS);
    ADD_TEST(activations_are_accurate, ON_HOSTS);
    ADD_TEST(activations_survive_huge_gates, ON_HOSTS);
    return suite_run(argc, argv);
}
