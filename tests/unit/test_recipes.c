/* The recipes of docs/weights.md. Each test writes a matrix as its publisher's tools do, and runs it through linear. */
#include "support/literals.h"

enum { N = 136, K = 200, M = 3, GROUP = 32, GROUPS = (K + GROUP - 1) / GROUP };

/* What the checkpoint means. */
static double meant[N][K];

/* With `order`, column j of the weight is column order[j] of the checkpoint. */
static void expect_product(const test_env *env, iop_weight_part part, int32_t format, shape block,
                           const int32_t *order) {
    const int64_t columns = part.weight.shape[1] * (part.weight.dtype == IOP_U8 ? 2 : 1);
    rng r = {7};
    float x[M][K], ordered[M][K], out[M][N];
    for (int64_t i = 0; i < M * K; i++)
        x[i / K][i % K] = random_bell(&r);
    for (int64_t i = 0; i < M * K; i++)
        ordered[i / K][i % K] = x[i / K][order ? order[i % K] : i % K];
    part.struct_size = sizeof part;
    const iop_pack_args pack = {.struct_size = sizeof pack,
                                .parts = &part,
                                .part_count = 1,
                                .format = format,
                                .scale_block = {block.sizes[0], block.sizes[1]}};
    iop_linear_args args = {
        .struct_size = sizeof args, .x = iop_tensor_slice(F32(ordered, M, K), 1, 0, columns), .out = F32(out, M, N)};
    EXPECT_OK(iop_pack(env->ctx, &pack, NULL, &args.weight));
    EXPECT_OK(iop_linear(env->ctx, &args, NULL));
    iop_weight_release(env->ctx, &args.weight);
    for (int64_t i = 0; i < M * N; i++) {
        double sum = 0, magnitude = 0;
        for (int64_t k = 0; k < columns; k++) {
            sum += x[i / N][k] * meant[i % N][k];
            magnitude += fabs(x[i / N][k] * meant[i % N][k]);
        }
        EXPECT_NEAR(out[i / N][i % N], sum, 1e-5 * magnitude);
    }
}

/* In spite of its name, weight_scale_inv multiplies. */
static void deepseek_fp8(const test_env *env) {
    static uint8_t weight[N][K];
    const float weight_scale_inv[2][2] = {{0.01f, 0.3f}, {0.002f, 0.05f}};
    rng r = {1};
    for (int64_t i = 0; i < N * K; i++) {
        const int sign = one_in(&r, 2), exponent = (int)random_int(&r, 1, 14), mantissa = (int)random_int(&r, 0, 7);
        weight[i / K][i % K] = (uint8_t)(sign << 7 | exponent << 3 | mantissa);
        meant[i / K][i % K] =
            ldexp((sign ? -1 : 1) * (1 + mantissa / 8.0), exponent - 7) * weight_scale_inv[i / K / 128][i % K / 128];
    }
    const iop_weight_part part = {.weight = VIEW(weight, IOP_FP8_E4M3, N, K), .scale = F32(weight_scale_inv, 2, 2)};
    expect_product(env, part, IOP_FORMAT_FP8, SHAPE(128, 128), NULL);
}

static void compressed_tensors_int8(const test_env *env) {
    static int8_t weight[N][K];
    static uint32_t weight_packed[N][K / 4];
    uint16_t weight_scale[N];
    rng r = {2};
    memset(weight_packed, 0, sizeof weight_packed);
    for (int64_t n = 0; n < N; n++) {
        weight_scale[n] = iop_f32_to_bf16((float)random_uniform(&r, 0.001, 0.01));
        for (int64_t k = 0; k < K; k++) {
            weight[n][k] = (int8_t)random_int(&r, -128, 127);
            weight_packed[n][k / 4] |= (uint32_t)(weight[n][k] + 128) << k % 4 * 8;
            meant[n][k] = weight[n][k] * (double)iop_bf16_to_f32(weight_scale[n]);
        }
    }
    iop_weight_part part = {.weight = VIEW(weight, IOP_I8, N, K), .scale = VIEW(weight_scale, IOP_BF16, N, 1)};
    expect_product(env, part, IOP_FORMAT_INT8, SHAPE(1, K), NULL);

    uint8_t *bytes = part.weight.data = weight_packed;
    for (int64_t i = 0; i < N * K; i++)
        bytes[i] ^= 0x80;
    expect_product(env, part, IOP_FORMAT_INT8, SHAPE(1, K), NULL);
}

static void gpt_oss_mxfp4(const test_env *env) {
    enum { BLOCKS = K / 32 };
    static const double table[16] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    static uint8_t blocks[N][BLOCKS][16], scales[N][BLOCKS];
    rng r = {3};
    for (int64_t n = 0; n < N; n++) {
        for (int64_t b = 0; b < BLOCKS; b++) {
            scales[n][b] = (uint8_t)random_int(&r, 118, 124);
            for (int64_t i = 0; i < 16; i++) {
                blocks[n][b][i] = (uint8_t)random_bits(&r);
                meant[n][b * 32 + 2 * i] = ldexp(table[blocks[n][b][i] & 15], scales[n][b] - 127);
                meant[n][b * 32 + 2 * i + 1] = ldexp(table[blocks[n][b][i] >> 4], scales[n][b] - 127);
            }
        }
    }
    const iop_weight_part part = {.weight = VIEW(blocks, IOP_U8, N, BLOCKS * 16),
                                  .scale = VIEW(scales, IOP_U8, N, BLOCKS)};
    expect_product(env, part, IOP_FORMAT_MXFP4, SHAPE(1, 32), NULL);
}

/* A 4-bit matrix before any packing, the words that a test packs it into, and room for the import. */
static struct {
    uint32_t codes[N][K], zeros[N][GROUPS];
    uint16_t scales[N][GROUPS], scales_by_group[GROUPS][N];
    int64_t g_idx[K];
    uint32_t code_words[N * K / 8], zero_words[N / 8 * GROUPS];
    uint8_t weight[N][K / 2], zero[N][GROUPS];
    float scale[N][GROUPS];
    int32_t order[K];
    iop_weight_part part;
} q;

typedef enum variety { PLAIN = 0, SYMMETRIC = 1, ACT_ORDER = 2, ONE_GROUP = 4 } variety;

static iop_import_int4_args draw_int4(int32_t layout, unsigned kind) {
    const int64_t groups = kind & ONE_GROUP ? 1 : GROUPS;
    rng r = {4 + kind};
    memset(&q, 0, sizeof q);
    for (int64_t k = 0; k < K; k++)
        q.g_idx[k] = kind & ONE_GROUP ? 0 : k / GROUP;
    if (kind & ACT_ORDER) random_shuffle(&r, q.g_idx, K);
    for (int64_t n = 0; n < N; n++) {
        for (int64_t g = 0; g < groups; g++) {
            q.zeros[n][g] = kind & SYMMETRIC ? 8 : (uint32_t)random_int(&r, 0, 15);
            q.scales[n][g] = q.scales_by_group[g][n] = iop_f32_to_f16((float)random_uniform(&r, 0.01, 0.1));
        }
        for (int64_t k = 0; k < K; k++) {
            q.codes[n][k] = (uint32_t)random_int(&r, 0, 15);
            meant[n][k] = ((double)q.codes[n][k] - q.zeros[n][q.g_idx[k]]) * iop_f16_to_f32(q.scales[n][q.g_idx[k]]);
        }
    }
    q.part = (iop_weight_part){.struct_size = sizeof q.part,
                               .weight = VIEW(q.weight, IOP_U8, N, K / 2),
                               .scale = F32(q.scale, N, groups),
                               .zero = VIEW(q.zero, IOP_U8, N, groups)};
    return (iop_import_int4_args){.struct_size = sizeof(iop_import_int4_args),
                                  .scales = VIEW(q.scales_by_group, IOP_F16, groups, N),
                                  .zeros = VIEW(q.zero_words, IOP_I32, groups, N / 8),
                                  .part = &q.part,
                                  .group_size = kind & ONE_GROUP ? -1 : GROUP,
                                  .layout = layout};
}

static void expect_import(const test_env *env, const iop_import_int4_args *args) {
    EXPECT_OK(iop_import_int4(env->ctx, args, NULL));
    expect_product(env, q.part, IOP_FORMAT_INT4, SHAPE(1, args->group_size < 0 ? K : GROUP), args->column_order.data);
}

static iop_import_int4_args write_gptq(int32_t layout, unsigned kind) {
    iop_import_int4_args args = draw_int4(layout, kind);
    for (int64_t n = 0; n < N; n++) {
        for (int64_t k = 0; k < K; k++)
            q.code_words[k / 8 * N + n] |= q.codes[n][k] << k % 8 * 4;
        for (int64_t g = 0; g < GROUPS; g++)
            q.zero_words[g * (N / 8) + n / 8] |= ((q.zeros[n][g] - (layout == IOP_INT4_GPTQ)) & 15) << n % 8 * 4;
    }
    args.codes = VIEW(q.code_words, IOP_I32, K / 8, N);
    args.column_groups = VIEW(q.g_idx, IOP_I64, K);
    if (kind & ACT_ORDER) args.column_order = VIEW(q.order, IOP_I32, K);
    return args;
}

static void gptq(const test_env *env) {
    for (unsigned kind = PLAIN; kind <= (ONE_GROUP | ACT_ORDER | SYMMETRIC); kind++) {
        for (int32_t layout = IOP_INT4_GPTQ; layout <= IOP_INT4_GPTQ_V2; layout++) {
            const iop_import_int4_args args = write_gptq(layout, kind);
            if (kind & SYMMETRIC) assert_int_equal(q.zero_words[0], layout == IOP_INT4_GPTQ ? 0x77777777 : 0x88888888);
            expect_import(env, &args);
        }
    }
}

static void awq(const test_env *env) {
    static const int row_in_nibble[8] = {0, 2, 4, 6, 1, 3, 5, 7};
    iop_import_int4_args args = draw_int4(IOP_INT4_AWQ, PLAIN);
    for (int64_t word = 0; word < N / 8; word++) {
        for (int nibble = 0; nibble < 8; nibble++) {
            const int64_t n = word * 8 + row_in_nibble[nibble];
            for (int64_t k = 0; k < K; k++)
                q.code_words[k * (N / 8) + word] |= q.codes[n][k] << 4 * nibble;
            for (int64_t g = 0; g < GROUPS; g++)
                q.zero_words[g * (N / 8) + word] |= q.zeros[n][g] << 4 * nibble;
        }
    }
    args.codes = VIEW(q.code_words, IOP_I32, K, N / 8);
    expect_import(env, &args);
}

/* Its codes and zero points are signed, and stored plus 8. */
static void compressed_tensors_int4(const test_env *env) {
    for (unsigned kind = PLAIN; kind <= ACT_ORDER; kind++) {
        iop_import_int4_args args = draw_int4(IOP_INT4_COMPRESSED_TENSORS, kind);
        for (int64_t n = 0; n < N; n++) {
            for (int64_t k = 0; k < K; k++)
                q.code_words[n * (K / 8) + k / 8] |= q.codes[n][k] << k % 8 * 4;
            for (int64_t g = 0; g < GROUPS; g++)
                q.zero_words[n / 8 * GROUPS + g] |= q.zeros[n][g] << n % 8 * 4;
        }
        args.codes = VIEW(q.code_words, IOP_I32, N, K / 8);
        args.scales = VIEW(q.scales, IOP_F16, N, GROUPS);
        args.zeros = VIEW(q.zero_words, IOP_I32, N / 8, GROUPS);
        args.column_groups = VIEW(q.g_idx, IOP_I64, K);
        args.column_order = VIEW(q.order, IOP_I32, K);
        if (kind == SYMMETRIC) {
            const iop_weight_part as_stored = {.weight = VIEW(q.code_words, IOP_U8, N, K / 2), .scale = args.scales};
            expect_product(env, as_stored, IOP_FORMAT_INT4, SHAPE(1, GROUP), NULL);
            args.zeros = q.part.zero = (iop_tensor){0};
        }
        expect_import(env, &args);
    }
}

#define EXPECT_NOT_IMPORTED(change, ...)                                                                               \
    do {                                                                                                               \
        iop_import_int4_args args = write_gptq(IOP_INT4_GPTQ, ACT_ORDER);                                              \
        change;                                                                                                        \
        EXPECT_REFUSED(iop_import_int4(env->ctx, &args, NULL), IOP_ERR_INVALID, __VA_ARGS__);                          \
        assert_memory_equal(q.weight, untouched, sizeof q.weight);                                                     \
        assert_memory_equal(q.order, untouched, sizeof q.order);                                                       \
    } while (0)

static void a_wrong_checkpoint_writes_nothing(const test_env *env) {
    static const uint8_t untouched[sizeof q.weight];
    EXPECT_NOT_IMPORTED(args.layout = 4, "layout is 4");
    EXPECT_NOT_IMPORTED(args.layout = IOP_INT4_AWQ, "codes has shape [25, 136]", "expected [200, 17]");
    EXPECT_NOT_IMPORTED(args.group_size = 0, "group_size is 0");
    EXPECT_NOT_IMPORTED(args.group_size = 128, "part.scale", "[136, 2]");
    EXPECT_NOT_IMPORTED(args.zeros = (iop_tensor){0}, "part.zero is given without zeros");
    EXPECT_NOT_IMPORTED(args.column_order = (iop_tensor){0}, "column_order is needed");
    EXPECT_NOT_IMPORTED(args.column_groups.shape[0]--, "column_groups has shape [199]");
    EXPECT_NOT_IMPORTED(q.g_idx[K - 1] = GROUPS, "column_groups[199] is 7", "0 to 6");
    EXPECT_NOT_IMPORTED(q.g_idx[K - 1] = q.g_idx[K - 1] == 0, "more than 32 columns");
    EXPECT_NOT_IMPORTED(q.part.scale.dtype = IOP_BF16, "part.scale has dtype bf16");
    EXPECT_NOT_IMPORTED(q.part.weight.data = q.code_words, "part.weight overlaps codes");
}

int main(int argc, char **argv) {
    ADD_TEST(deepseek_fp8, ON_HOSTS);
    ADD_TEST(compressed_tensors_int8, ON_HOSTS);
    ADD_TEST(compressed_tensors_int4, ON_HOSTS);
    ADD_TEST(gpt_oss_mxfp4, ON_HOSTS);
    ADD_TEST(gptq, ON_HOSTS);
    ADD_TEST(awq, ON_HOSTS);
    ADD_TEST(a_wrong_checkpoint_writes_nothing, ON_DEFAULT);
    return suite_run(argc, argv);
}
