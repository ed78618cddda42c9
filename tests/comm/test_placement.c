#include <linux/mempolicy.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "job.h"
#include "support/suite.h"

/* As Linux numbers them: the second thread of each core comes after all first ones. */
#define TWO_SOCKETS "pack:2 [numa] l3:1 core:16 pu:2(indexes=2*32:1*2)"
#define SUB_NUMA "pack:2 group:2 [numa] core:8 pu:1"
#define THREE_NODES_A_SOCKET "pack:2 group:3 [numa] core:4 pu:1"
#define WITH_FAR_MEMORY "pack:2 [numa] [numa] core:4 pu:1"

static iop_status plan(const char *topology, const char *cpus, int32_t rank, int32_t ranks, iop_placement *placement) {
    *placement = (iop_placement){.struct_size = sizeof *placement};
    return iop_placement_plan(&(iop_placement_options){sizeof(iop_placement_options), cpus, topology, rank, ranks},
                              placement);
}

/* `wanted` has each rank's "CPUS@NODES", separated by spaces. */
static void expect_plan(const char *topology, const char *cpus, int32_t ranks, const char *wanted) {
    char found[1024] = "";
    for (int32_t rank = 0; rank < ranks; rank++) {
        iop_placement p;
        const iop_status status = plan(topology, cpus, rank, ranks, &p);
        if (status == IOP_ERR_UNSUPPORTED) skip();
        EXPECT_OK(status);
        const size_t used = strlen(found);
        (void)snprintf(found + used, sizeof found - used, "%s%.60s@%.20s%s", rank ? " " : "", p.cpus, p.nodes,
                       p.shared ? "(shared)" : "");
    }
    assert_string_equal(found, wanted);
}

static void two_sockets(const test_env *env) {
    (void)env;
    expect_plan(TWO_SOCKETS, NULL, 1, "0-63@0-1");
    expect_plan(TWO_SOCKETS, NULL, 2, "0-15,32-47@0 16-31,48-63@1");
    expect_plan(TWO_SOCKETS, NULL, 3, "0-7,32-39@0 8-15,40-47@0 16-31,48-63@1");
    expect_plan(TWO_SOCKETS, NULL, 4, "0-7,32-39@0 8-15,40-47@0 16-23,48-55@1 24-31,56-63@1");
    expect_plan(WITH_FAR_MEMORY, NULL, 2, "0-3@0 4-7@2");
    iop_placement p;
    EXPECT_OK(plan(TWO_SOCKETS, NULL, 1, 2, &p));
    assert_int_equal(p.cores, 16);
    assert_int_equal(p.threads, 16);
    assert_int_equal(p.memory_bound, 0);
}

static void sub_numa_clusters(const test_env *env) {
    (void)env;
    expect_plan(SUB_NUMA, NULL, 2, "0-15@0-1 16-31@2-3");
    expect_plan(SUB_NUMA, NULL, 3, "0-7@0 8-15@1 16-31@2-3");
    expect_plan(SUB_NUMA, NULL, 4, "0-7@0 8-15@1 16-23@2 24-31@3");
    expect_plan(SUB_NUMA, NULL, 8, "0-3@0 4-7@0 8-11@1 12-15@1 16-19@2 20-23@2 24-27@3 28-31@3");
    expect_plan(THREE_NODES_A_SOCKET, NULL, 6, "0-3@0 4-7@1 8-11@2 12-15@3 16-19@4 20-23@5");
    expect_plan(THREE_NODES_A_SOCKET, NULL, 4, "0-3@0 4-11@1-2 12-15@3 16-23@4-5");
}

static void restricted_masks(const test_env *env) {
    (void)env;
    expect_plan(TWO_SOCKETS, "16-23", 2, "16-19@1 20-23@1");
    expect_plan(TWO_SOCKETS, "0-11,16-19", 4, "0-3@0 4-7@0 8-11@0 16-19@1");
    expect_plan(TWO_SOCKETS, "3,35,4", 2, "3,35@0 4@0");
    expect_plan(SUB_NUMA, "6-9", 2, "6-7@0 8-9@1");
    expect_plan(SUB_NUMA, "0,31", 3, "0@0(shared) 0@0(shared) 31@3");
}

/* However many ranks there are, every core is used, and by two only if there are too few. */
static void shares_cover_the_machine(const test_env *env) {
    (void)env;
    expect_plan(THREE_NODES_A_SOCKET, "1-21", 1, "1-21@0-5");
    for (int32_t ranks = 1; ranks <= 23; ranks++) {
        int32_t cores = 0, sharers = 0;
        for (int32_t rank = 0; rank < ranks; rank++) {
            iop_placement p;
            EXPECT_OK(plan(THREE_NODES_A_SOCKET, "1-21", rank, ranks, &p));
            assert_true(p.cores >= 1);
            cores += p.cores;
            sharers += p.shared;
        }
        assert_int_equal(cores, iop_max(21, ranks));
        assert_int_equal(sharers, 2 * iop_max(0, ranks - 21));
    }
}

static void wrong_options(const test_env *env) {
    (void)env;
    iop_placement p;
    EXPECT_REFUSED(plan(NULL, NULL, 0, 0, &p), IOP_ERR_INVALID, "ranks is 0");
    EXPECT_REFUSED(plan(NULL, NULL, 2, 2, &p), IOP_ERR_INVALID, "rank is 2");
    static const char *const lists[] = {"", "a", "1,", "3-1", "-1", "0-", "0 1", "99999999999999999999"};
    for (size_t i = 0; i < IOP_COUNT(lists); i++)
        EXPECT_REFUSED(plan(NULL, lists[i], 0, 1, &p), IOP_ERR_INVALID, "cpus is", "expected numbers");
    const iop_placement_options elsewhere = {sizeof elsewhere, .topology = SUB_NUMA, .ranks = 1};
    EXPECT_REFUSED(iop_placement_bind(&elsewhere, NULL), IOP_ERR_INVALID, "only this machine");
    EXPECT_REFUSED(iop_placement_plan(&elsewhere, NULL), IOP_ERR_INVALID, "placement is NULL");
    expect_plan(SUB_NUMA, "0", 1, "0@0");
    EXPECT_REFUSED(plan(SUB_NUMA, "32-40", 0, 1, &p), IOP_ERR_INVALID, "none of those");
    EXPECT_REFUSED(plan("sockets:two", NULL, 0, 1, &p), IOP_ERR_INVALID, "synthetic");
}

static cpu_set_t own_mask(void) {
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    return mask;
}

static void *wait_at(void *barrier) {
    pthread_barrier_wait(barrier);
    return NULL;
}

static void bind_by_the_communicator(member *self) {
    const cpu_set_t before = own_mask();
    pthread_t earlier;
    pthread_barrier_t done;
    pthread_barrier_init(&done, NULL, 2);
    assert_int_equal(pthread_create(&earlier, NULL, wait_at, &done), 0);
    iop_placement planned, p = {.struct_size = sizeof p};
    EXPECT_OK(plan(NULL, NULL, self->rank, self->ranks, &planned));
    self->options.placement = &p;
    EXPECT_OK(iop_comm_create(self->ctx, &self->options, &self->comm));
    assert_string_equal(p.cpus, planned.cpus);

    cpu_set_t masks[2], of_thread, either, both;
    masks[self->rank] = own_mask();
    assert_int_equal(pthread_getaffinity_np(earlier, sizeof of_thread, &of_thread), 0);
    assert_true(CPU_EQUAL(&of_thread, &masks[self->rank]));
    const iop_tensor all = iop_tensor_2d(masks, IOP_U8, 2, sizeof *masks);
    EXPECT_OK(CALL(self->comm, all_gather, .x = iop_tensor_slice(all, 0, self->rank, 1), .out = all));
    CPU_OR(&either, &masks[0], &masks[1]);
    CPU_AND(&both, &masks[0], &masks[1]);
    assert_true(CPU_EQUAL(&either, &before));
    assert_int_equal(CPU_COUNT(&both) > 0, p.shared);
    int policy = MPOL_DEFAULT;
    syscall(SYS_get_mempolicy, &policy, NULL, 0, NULL, 0);
    assert_int_equal(policy != MPOL_DEFAULT, p.memory_bound);
    wait_at(&done);
    pthread_join(earlier, NULL);
}

static void bind_within_one_cpu(member *self) {
    cpu_set_t mask = own_mask();
    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(last, &mask))
        last--;
    CPU_ZERO(&mask);
    CPU_SET(last, &mask);
    assert_int_equal(sched_setaffinity(0, sizeof mask, &mask), 0);
    iop_placement p = {.struct_size = sizeof p};
    EXPECT_OK(iop_placement_bind(
        &(iop_placement_options){sizeof(iop_placement_options), .rank = self->rank, .ranks = 2}, &p));
    const cpu_set_t after = own_mask();
    assert_true(CPU_EQUAL(&after, &mask));
    assert_true(p.shared && p.cores == 1 && p.threads == 1);
    expect_working(self->comm);
}

static void binding_this_machine(const test_env *env) {
    (void)env;
    RUN_JOB(bind_by_the_communicator, 2, .creates_itself = true);
    RUN_JOB(bind_within_one_cpu, 2, .variant = 0);
}

int main(int argc, char **argv) {
    ADD_TEST(two_sockets, ON_DEFAULT);
    ADD_TEST(sub_numa_clusters, ON_DEFAULT);
    ADD_TEST(restricted_masks, ON_DEFAULT);
    ADD_TEST(shares_cover_the_machine, ON_DEFAULT);
    ADD_TEST(wrong_options, ON_DEFAULT);
    ADD_TEST(binding_this_machine, ON_DEFAULT);
    return suite_run(argc, argv);
}
