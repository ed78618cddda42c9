/* The sum kernel of each instruction set, bit for bit against scalar code. */
#include <stdlib.h>

#include "isa.h"
#include "sums.h"
#include "support/guarded.h"
#include "support/random.h"
#include "support/suite.h"

enum { MOST_PARTS = 64 };

static uint32_t features_of(const test_env *env) {
    iop_isa_choice choice;
    EXPECT_OK(iop_choose_isa(iop_this_machine(), env->isa, &choice));
    return choice.features;
}

static iop_sum_fn *kernel_of(const test_env *env) {
    iop_sum_fn *kernel = iop_choose_sum(features_of(env));
    EXPECT((kernel == iop_uk_sum_generic) == (features_of(env) == 0), "%s has no kernel of its own", env->isa);
    return kernel;
}

static void expect_scalar_sum(iop_sum_fn *kernel, int32_t dtype, int64_t n, const void *const *parts, int32_t count,
                              void *out) {
    const iop_tensor wanted = iop_tensor_1d(zeroed((size_t)n + 1, 4), dtype, n);
    for (int64_t i = 0; i < n; i++) {
        float sum = -0.0f;
        for (int32_t part = 0; part < count; part++)
            sum += iop_float_at(&(iop_tensor){.data = (void *)parts[part], .dtype = dtype}, i);
        iop_set_float(&wanted, i, isnan(sum) ? iop_f32_from_bits(0x7fc00000) : sum);
    }
    kernel(dtype, n, parts, count, out);
    EXPECT(memcmp(out, wanted.data, (size_t)(n * iop_element_bytes(dtype))) == 0,
           "the sum of %d parts of %" PRId64 " %s differs", count, n, iop_dtype_name(dtype));
    free(wanted.data);
}

static void fill(rng *r, int32_t dtype, int64_t n, void *data) {
    static const float special[] = {0.0f, -0.0f, INFINITY, -INFINITY, NAN, -NAN, 65504, 3e38f, 1e-40f, 0x1p-24f};
    const iop_tensor values = iop_tensor_1d(data, dtype, n);
    for (int64_t i = 0; i < n; i++)
        iop_set_float(&values, i, one_in(r, 50) ? special[random_int(r, 0, IOP_COUNT(special) - 1)] : random_bell(r));
}

static void every_tail_at_both_edges(const test_env *env) {
    iop_sum_fn *kernel = kernel_of(env);
    FOR_EACH_SEED(seed, 600) {
        rng r = {seed};
        const int32_t dtype = IOP_F32 + (int32_t)(seed % 3), count = (int32_t)RANDOM_CHOICE(&r, 1, 2, 2, 3, 4, 9);
        const int64_t n = seed <= 400 ? (int64_t)seed / 3 : random_size(&r, 1000);
        const guard_edge edge = one_in(&r, 3) ? GUARD_BEFORE : GUARD_AFTER;
        guarded memory[10];
        const void *parts[10];
        for (int32_t part = 0; part <= count; part++) {
            memory[part] = guarded_alloc((size_t)(n * iop_element_bytes(dtype)), edge);
            parts[part] = memory[part].bytes;
            if (part < count) fill(&r, dtype, n, memory[part].bytes);
        }
        expect_scalar_sum(kernel, dtype, n, parts, count, memory[count].bytes);
        expect_scalar_sum(kernel, dtype, n, parts, count, memory[random_int(&r, 0, count - 1)].bytes);
        for (int32_t part = 0; part <= count; part++) {
            EXPECT(guarded_slack_is_intact(&memory[part]), "the kernel wrote outside %" PRId64 " elements", n);
            guarded_free(&memory[part]);
        }
    }
}

/* Each code plus its neighbour is a rounding tie. Every NaN is among them, the signalling ones too. */
static void every_16_bit_code(const test_env *env) {
    enum { CODES = 65536 };
    uint16_t *codes = zeroed(CODES + MOST_PARTS, 2), *out = zeroed(CODES, 2);
    const void *parts[MOST_PARTS];
    for (int32_t i = 0; i < CODES + MOST_PARTS; i++)
        codes[i] = (uint16_t)i;
    for (int32_t part = 0; part < MOST_PARTS; part++)
        parts[part] = codes + part;
    for (int32_t dtype = IOP_F16; dtype <= IOP_BF16; dtype++) {
        for (int32_t count = 1; count <= 3; count++)
            expect_scalar_sum(kernel_of(env), dtype, CODES, parts, count, out);
        expect_scalar_sum(kernel_of(env), dtype, 1000, parts, MOST_PARTS, out);
    }
    free(codes);
    free(out);
}

static void streaming_copies(const test_env *env) {
    iop_stream_fn *kernel = iop_choose_stream(features_of(env));
    if (!kernel) {
        skip();
        return; /* the analyser does not know that skip() jumps */
    }
    rng r = {1};
    for (size_t bytes = 0; bytes <= 300; bytes++) {
        guarded from = guarded_alloc(bytes, GUARD_AFTER), to = guarded_alloc(bytes, GUARD_BEFORE);
        for (size_t i = 0; i < bytes; i++)
            from.bytes[i] = (unsigned char)random_bits(&r);
        kernel(to.bytes, from.bytes, (int64_t)bytes);
        EXPECT(memcmp(to.bytes, from.bytes, bytes) == 0 && guarded_slack_is_intact(&to), "%zu bytes differ", bytes);
        guarded_free(&from);
        guarded_free(&to);
    }
}

int main(int argc, char **argv) {
    ADD_TEST(every_tail_at_both_edges, ON_CPU_LEVELS);
    ADD_TEST(every_16_bit_code, ON_CPU_LEVELS);
    ADD_TEST(streaming_copies, ON_CPU_LEVELS);
    return suite_run(argc, argv);
}
