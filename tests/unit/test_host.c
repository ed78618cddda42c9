/* Choosing threads and kernels, for machines that exist only as numbers. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "isa.h"
#include "support/suite.h"
#include "topology.h"

static void quota_limits_the_threads(const test_env *env) {
    (void)env;
    assert_int_equal(iop_default_threads(64, iop_quota_cpus("200000 100000\n")), 2);
    assert_int_equal(iop_default_threads(64, iop_quota_cpus("150000 100000")), 2);
    assert_int_equal(iop_default_threads(64, iop_quota_cpus("1000 100000")), 1);
    assert_int_equal(iop_default_threads(4, iop_quota_cpus("1600000 100000")), 4);
    static const char *const unlimited[] = {"max 100000", "-1\n100000\n", "", "200000", "200000 0", "junk"};
    for (size_t i = 0; i < IOP_COUNT(unlimited); i++)
        assert_int_equal(iop_default_threads(4, iop_quota_cpus(unlimited[i])), 4);
    assert_int_equal(iop_default_threads(0, 0), 1);
}

static void tightest_ancestor_counts(const test_env *env) {
    /* Folders have no text. */
    static const char *const tree[][2] = {{"pod", NULL},
                                          {"pod/cpu.max", "300000 100000\n"},
                                          {"pod/box", NULL},
                                          {"pod/box/cpu.max", "max 100000\n"},
                                          {"pod/small", NULL},
                                          {"pod/small/cpu.max", "100000 100000\n"},
                                          {"old", NULL},
                                          {"old/cpu.cfs_quota_us", "500000\n"},
                                          {"old/cpu.cfs_period_us", "100000\n"}};
    char root[] = "/tmp/inferop-cgroup-XXXXXX", paths[IOP_COUNT(tree)][128];
    (void)env;
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < IOP_COUNT(tree); i++) {
        (void)snprintf(paths[i], sizeof paths[i], "%s/%s", root, tree[i][0]);
        FILE *file = tree[i][1] ? fopen(paths[i], "w") : NULL;
        assert_true(file ? fputs(tree[i][1], file) >= 0 && fclose(file) == 0 : mkdir(paths[i], 0700) == 0);
    }
    const int32_t found[] = {iop_cgroup_cpus(root, "/pod/box"), iop_cgroup_cpus(root, "/pod/small"),
                             iop_cgroup_cpus(root, "/pod/gone"), iop_cgroup_cpus(root, "/old"),
                             iop_cgroup_cpus(root, "/")};
    for (size_t i = IOP_COUNT(tree); i-- > 0;)
        assert_int_equal(remove(paths[i]), 0);
    assert_int_equal(rmdir(root), 0);
    assert_memory_equal(found, ((int32_t[]){3, 1, 3, 5, 0}), sizeof found);
}

static uint64_t xcr0;
static int xcr0_reads;

static uint64_t read_xcr0(void) {
    xcr0_reads++;
    return xcr0;
}

static void features_need_the_cpu_and_the_system(const test_env *env) {
    enum { FMA = 12, OSXSAVE = 27, AVX = 28, F16C = 29, AVX2 = 5 };
    const iop_cpuid everything = {.leaf1_ecx = UINT32_MAX, .leaf7_ebx = UINT32_MAX};
    (void)env;
    xcr0 = 0x7; /* AVX-512's registers are not saved */
    assert_int_equal(iop_x86_features(everything, read_xcr0), IOP_FEATURE_AVX2);
    static const int needed[] = {FMA, AVX, F16C, OSXSAVE};
    for (size_t i = 0; i < IOP_COUNT(needed); i++) {
        iop_cpuid cpuid = everything;
        cpuid.leaf1_ecx &= ~(1U << needed[i]);
        xcr0_reads = 0;
        assert_int_equal(iop_x86_features(cpuid, read_xcr0), 0);
        if (needed[i] == OSXSAVE) assert_int_equal(xcr0_reads, 0);
    }
    assert_int_equal(iop_x86_features((iop_cpuid){.leaf1_ecx = UINT32_MAX, .leaf7_ebx = ~(1U << AVX2)}, read_xcr0), 0);
    xcr0 = 0x3;
    assert_int_equal(iop_x86_features(everything, read_xcr0), 0);
}

int main(int argc, char **argv) {
    ADD_TEST(quota_limits_the_threads, ON_REFERENCE);
    ADD_TEST(tightest_ancestor_counts, ON_REFERENCE);
    ADD_TEST(features_need_the_cpu_and_the_system, ON_REFERENCE);
    return suite_run(argc, argv);
}
