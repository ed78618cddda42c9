/* Choosing kernels, for machines that exist only as numbers. */
#include <errno.h>

#include "cpu_features.h"
#include "support/suite.h"

enum {
    HASWELL = IOP_FEATURE_AVX2,
    ALDER_LAKE = HASWELL | IOP_FEATURE_AVX_VNNI,
    SKYLAKE = HASWELL | IOP_FEATURE_AVX512,
    ICE_LAKE = SKYLAKE | IOP_FEATURE_AVX512_VNNI,
    ZEN_4 = ICE_LAKE | IOP_FEATURE_AVX512_BF16,
    AMX_LEVEL = ZEN_4 | IOP_FEATURE_AMX,
    SAPPHIRE_RAPIDS = AMX_LEVEL | IOP_FEATURE_AVX_VNNI,
    NEOVERSE_N1 = IOP_FEATURE_NEON | IOP_FEATURE_NEON_DOTPROD,
    NEOVERSE_V1 = NEOVERSE_N1 | IOP_FEATURE_NEON_I8MM | IOP_FEATURE_NEON_BF16
};

static const iop_cpuid every_bit = {UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX, UINT32_MAX};
static uint64_t xcr0;
static int xcr0_reads, tile_requests, tile_answer;

static uint64_t read_xcr0(void) {
    xcr0_reads++;
    return xcr0;
}

static int request_tiles(void) {
    tile_requests++;
    return tile_answer;
}

static iop_machine machine_with(uint32_t features, int answer) {
    tile_requests = 0;
    tile_answer = answer;
    return (iop_machine){features, UINT32_MAX, request_tiles};
}

static void features_need_the_system(const test_env *env) {
    static const uint64_t states[][2] = {{0x3, 0},
                                         {0x5, 0},
                                         {0x7, ALDER_LAKE},
                                         {0x600c7, ALDER_LAKE},
                                         {0x600a7, ALDER_LAKE},
                                         {0x60067, ALDER_LAKE},
                                         {0xe7, SAPPHIRE_RAPIDS & ~IOP_FEATURE_AMX},
                                         {0x200e7, SAPPHIRE_RAPIDS & ~IOP_FEATURE_AMX},
                                         {0x400e7, SAPPHIRE_RAPIDS & ~IOP_FEATURE_AMX},
                                         {0x600e7, SAPPHIRE_RAPIDS}};
    (void)env;
    for (size_t i = 0; i < IOP_COUNT(states); i++) {
        xcr0 = states[i][0];
        assert_int_equal(iop_x86_features(every_bit, read_xcr0), states[i][1]);
    }
    iop_cpuid without_osxsave = every_bit;
    without_osxsave.leaf1_ecx &= ~(1U << 27);
    xcr0_reads = 0;
    assert_int_equal(iop_x86_features(without_osxsave, read_xcr0), 0);
    assert_int_equal(xcr0_reads, 0);
}

static void features_need_the_cpu(const test_env *env) {
    const uint32_t all = SAPPHIRE_RAPIDS, wide = SAPPHIRE_RAPIDS & ~ALDER_LAKE;
    iop_cpuid cpuid;
    const struct {
        uint32_t *word;
        int bit;
        uint32_t lost;
    } bits[] = {{&cpuid.leaf1_ecx, 12, all},
                {&cpuid.leaf1_ecx, 28, all},
                {&cpuid.leaf1_ecx, 29, all},
                {&cpuid.leaf7_ebx, 5, all},
                {&cpuid.leaf7_ebx, 16, wide},
                {&cpuid.leaf7_ebx, 17, wide},
                {&cpuid.leaf7_ebx, 30, wide},
                {&cpuid.leaf7_ebx, 31, wide},
                {&cpuid.leaf7_ecx, 11, IOP_FEATURE_AVX512_VNNI},
                {&cpuid.leaf7_edx, 22, IOP_FEATURE_AMX},
                {&cpuid.leaf7_edx, 24, IOP_FEATURE_AMX},
                {&cpuid.leaf7_edx, 25, IOP_FEATURE_AMX},
                {&cpuid.leaf7_1_eax, 4, IOP_FEATURE_AVX_VNNI},
                {&cpuid.leaf7_1_eax, 5, IOP_FEATURE_AVX512_BF16}};
    (void)env;
    xcr0 = 0x600e7;
    for (size_t i = 0; i < IOP_COUNT(bits); i++) {
        cpuid = every_bit;
        *bits[i].word &= ~(1U << bits[i].bit);
        assert_int_equal(iop_x86_features(cpuid, read_xcr0), all & ~bits[i].lost);
    }
}

static void arm_features_come_from_the_capabilities(const test_env *env) {
    const uint64_t asimd = 1 << 1, dotprod = 1 << 20, i8mm = 1 << 13, bf16 = 1 << 14;
    (void)env;
    assert_int_equal(iop_aarch64_features(~asimd, UINT64_MAX), 0);
    assert_int_equal(iop_aarch64_features(~dotprod, ~(i8mm | bf16)), IOP_FEATURE_NEON);
    assert_int_equal(iop_aarch64_features(asimd | dotprod, 0), NEOVERSE_N1);
    assert_int_equal(iop_aarch64_features(asimd, i8mm), IOP_FEATURE_NEON | IOP_FEATURE_NEON_I8MM);
    assert_int_equal(iop_aarch64_features(asimd | dotprod, i8mm | bf16), NEOVERSE_V1);
}

static void expect_choice(iop_machine machine, const char *wanted, const char *name, uint32_t features) {
    iop_isa_choice choice;
    assert_int_equal(iop_choose_isa(machine, wanted, &choice), IOP_OK);
    assert_string_equal(choice.name, name);
    assert_int_equal(choice.features, features);
}

static void expect_refusal(iop_machine machine, const char *wanted, iop_status status, const char *words) {
    iop_isa_choice choice;
    assert_int_equal(iop_choose_isa(machine, wanted, &choice), status);
    EXPECT(strstr(choice.refusal, words), "\"%s\" lacks \"%s\"", choice.refusal, words);
}

static void each_cpu_gets_its_best_level(const test_env *env) {
    static const struct {
        const char *level;
        uint32_t features;
    } cpus[] = {{"generic", 0},       {"avx2", HASWELL}, {"avx_vnni", ALDER_LAKE}, {"avx512", SKYLAKE},
                {"avx512", ICE_LAKE}, {"avx512", ZEN_4}, {"neon", NEOVERSE_N1},    {"neon", NEOVERSE_V1}};
    (void)env;
    for (size_t i = 0; i < IOP_COUNT(cpus); i++) {
        expect_choice(machine_with(cpus[i].features, 0), NULL, cpus[i].level, cpus[i].features);
        assert_int_equal(tile_requests, 0);
    }
    expect_choice(machine_with(SAPPHIRE_RAPIDS, 0), NULL, "amx", AMX_LEVEL);
    assert_int_equal(tile_requests, 1);
}

static void levels_and_extensions_can_be_forced(const test_env *env) {
    const iop_machine x86 = machine_with(SAPPHIRE_RAPIDS, 0), arm = machine_with(NEOVERSE_V1, 0);
    (void)env;
    expect_choice(x86, "generic", "generic", 0);
    expect_choice(x86, "avx2", "avx2", HASWELL);
    expect_choice(x86, "avx_vnni", "avx_vnni", ALDER_LAKE);
    expect_choice(x86, "avx512", "avx512", ZEN_4);
    expect_choice(x86, "avx512+nobf16", "avx512", ICE_LAKE);
    expect_choice(x86, "avx512+nobf16+novnni", "avx512", SKYLAKE);
    expect_choice(arm, "neon+noi8mm+nobf16", "neon", NEOVERSE_N1);
    expect_choice(arm, "neon+nodotprod+noi8mm+nobf16", "neon", IOP_FEATURE_NEON);
    assert_int_equal(tile_requests, 0);
}

static void wrong_choices_are_explained(const test_env *env) {
    static const char *const unknown[] = {"", "avx", "avx5123", "AVX2", "+novnni"};
    iop_machine machine = machine_with(ZEN_4, 0);
    (void)env;
    for (size_t i = 0; i < IOP_COUNT(unknown); i++)
        expect_refusal(machine, unknown[i], IOP_ERR_INVALID, "one of generic, avx2, avx_vnni, avx512, amx, neon");
    expect_refusal(machine, "avx512+", IOP_ERR_INVALID, "expected avx512[+novnni][+nobf16]");
    expect_refusal(machine, "avx512+noi8mm", IOP_ERR_INVALID, "expected avx512[+novnni][+nobf16]");
    expect_refusal(machine, "amx+nobf16", IOP_ERR_INVALID, "expected amx");
    expect_refusal(machine, "amx", IOP_ERR_UNSUPPORTED, "isa amx needs an x86-64 CPU with AMX");
    expect_refusal(machine, "avx_vnni", IOP_ERR_UNSUPPORTED, "AVX-VNNI");
    expect_refusal(machine, "neon", IOP_ERR_UNSUPPORTED, "AArch64");

    machine.features = SAPPHIRE_RAPIDS;
    machine.built = ZEN_4;
    expect_refusal(machine, "amx", IOP_ERR_UNSUPPORTED, "left out of this build");
    expect_choice(machine, NULL, "avx512", ZEN_4);
    assert_int_equal(tile_requests, 0);
}

static void refused_tiles_fall_back(const test_env *env) {
    (void)env;
    expect_choice(machine_with(SAPPHIRE_RAPIDS, ENOSPC), NULL, "avx512", ZEN_4);
    assert_int_equal(tile_requests, 1);
    expect_refusal(machine_with(SAPPHIRE_RAPIDS, ENOSPC), "amx", IOP_ERR_UNSUPPORTED, "signal stack is too small");
    expect_refusal(machine_with(SAPPHIRE_RAPIDS, EINVAL), "amx", IOP_ERR_UNSUPPORTED, "older than 5.16");
    expect_refusal(machine_with(SAPPHIRE_RAPIDS, EPERM), "amx", IOP_ERR_UNSUPPORTED, strerror(EPERM));
}

int main(int argc, char **argv) {
    ADD_TEST(features_need_the_system, ON_REFERENCE);
    ADD_TEST(features_need_the_cpu, ON_REFERENCE);
    ADD_TEST(arm_features_come_from_the_capabilities, ON_REFERENCE);
    ADD_TEST(each_cpu_gets_its_best_level, ON_REFERENCE);
    ADD_TEST(levels_and_extensions_can_be_forced, ON_REFERENCE);
    ADD_TEST(wrong_choices_are_explained, ON_REFERENCE);
    ADD_TEST(refused_tiles_fall_back, ON_REFERENCE);
    return suite_run(argc, argv);
}
