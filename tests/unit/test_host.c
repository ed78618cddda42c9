/* Choosing threads, for machines that exist only as numbers. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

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

int main(int argc, char **argv) {
    ADD_TEST(quota_limits_the_threads, ON_REFERENCE);
    ADD_TEST(tightest_ancestor_counts, ON_REFERENCE);
    return suite_run(argc, argv);
}
