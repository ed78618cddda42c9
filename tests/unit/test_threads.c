/* Living in a program that has threads, forks or uses OpenMP itself. Also run under several OMP_ settings. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/literals.h"
#include "support/pool.h"

#ifdef _OPENMP
#include <omp.h>
#endif

enum { DEPTH = 128, TOKENS = 192, COLUMNS = 1024, CALLERS = 16, HANG_SECONDS = 120 };

/* Large enough to start threads. It asserts nothing, since cmocka cannot fail from another thread or process. */
static bool multiplies_ones(iop_context *ctx) {
    float *ones = zeroed(COLUMNS * DEPTH, sizeof *ones), *out = zeroed(TOKENS * COLUMNS, sizeof *out);
    fill_floats(ones, COLUMNS * DEPTH, 1);
    const iop_linear_args a = {.struct_size = sizeof a,
                               .x = F32(ones, TOKENS, DEPTH),
                               .weight = F32(ones, COLUMNS, DEPTH),
                               .out = F32(out, TOKENS, COLUMNS)};
    bool right = iop_linear(ctx, &a, NULL) == IOP_OK;
    for (int64_t i = 0; i < TOKENS * COLUMNS; i++)
        right &= out[i] == DEPTH;
    free(ones);
    free(out);
    return right;
}

static int threads_in_process(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (const struct dirent *entry; tasks && (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    if (tasks) closedir(tasks);
    return count;
}

/* This comes first, while the process has one thread. */
static void thread_count_takes_effect(const test_env *env) {
#ifndef _OPENMP
    skip();
#endif
    if (getenv("OMP_THREAD_LIMIT") || getenv("OMP_DYNAMIC")) skip();
    const int before = threads_in_process();
    EXPECT_OK(iop_context_set_threads(env->ctx, 1));
    assert_true(multiplies_ones(env->ctx));
    assert_int_equal(threads_in_process(), before);
    EXPECT_OK(iop_context_set_threads(env->ctx, 3));
    assert_true(multiplies_ones(env->ctx));
    assert_true(threads_in_process() >= before + 2);
}

static void callers_affinity_is_kept(const test_env *env) {
    cpu_set_t before, after;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    iop_context *ctx = context_like(env, (iop_context_options){.threads = 8});
    assert_true(multiplies_ones(ctx));
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
    iop_context_destroy(ctx);
}

static pid_t fork_child(void) {
    (void)fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) alarm(HANG_SECONDS);
    return child;
}

static int exit_status_of(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    EXPECT(WIFEXITED(status), "the child died of signal %d", WTERMSIG(status));
    return WEXITSTATUS(status);
}

static void child_can_call_after_fork(const test_env *env) {
    EXPECT_OK(iop_context_set_threads(env->ctx, 4));
    assert_true(multiplies_ones(env->ctx));
    const pid_t child = fork_child();
    if (child == 0) {
        iop_context *fresh = NULL;
        const iop_context_options options = {.struct_size = sizeof options, .backend = "cpu", .threads = 4};
        _exit(!(multiplies_ones(env->ctx) && iop_context_create(&options, &fresh) == IOP_OK && multiplies_ones(fresh)));
    }
    assert_int_equal(exit_status_of(child), 0);
    assert_true(multiplies_ones(env->ctx));
}

#define REPORT_THREADS "--exit-with-default-threads"

/* Starts this program anew, with one variable set and perhaps on one CPU. */
static int default_threads_with(char *variable, bool one_cpu) {
    const pid_t child = fork_child();
    if (child == 0) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(sched_getcpu(), &cpus);
        if (one_cpu) sched_setaffinity(0, sizeof cpus, &cpus);
        putenv(variable);
        execl("/proc/self/exe", "test_threads", REPORT_THREADS, (char *)NULL);
        _exit(0);
    }
    const int threads = exit_status_of(child);
    assert_true(threads > 0);
    return threads;
}

static void default_follows_the_affinity_mask(const test_env *env) {
    (void)env;
    assert_int_equal(default_threads_with("OMP_PROC_BIND=false", true), 1);
}

/* OpenMP binds the first thread to one CPU as the program loads, which is no reason to use only that one. */
static void openmp_binding_keeps_the_default(const test_env *env) {
    (void)env;
    assert_int_equal(default_threads_with("OMP_PROC_BIND=true", false),
                     default_threads_with("OMP_PROC_BIND=false", false));
}

/* Where OpenMP binds its threads, the library must not gather them on the caller's CPU. */
static void bound_workers_keep_their_own_cpus(const test_env *env) {
#ifdef _OPENMP
    const int threads = (int)iop_min(4, omp_get_num_places());
    if (omp_get_proc_bind() == omp_proc_bind_false || threads < 2) skip();
    EXPECT_OK(iop_context_set_threads(env->ctx, threads));
    assert_true(multiplies_ones(env->ctx));
    cpu_set_t used;
    CPU_ZERO(&used);
#pragma omp parallel num_threads(threads)
#pragma omp critical
    CPU_SET(sched_getcpu(), &used);
    assert_int_equal(CPU_COUNT(&used), threads);
#else
    (void)env;
    skip();
#endif
}

static void *multiply_repeatedly(void *ctx) {
    for (int round = 0; round < 5; round++)
        if (!multiplies_ones(ctx)) return NULL;
    return ctx;
}

static void callers_can_share_a_context(const test_env *env) {
    pthread_t threads[CALLERS];
    EXPECT_OK(iop_context_set_threads(env->ctx, 2));
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, multiply_repeatedly, env->ctx), 0);
    int right = 0;
    for (int i = 0; i < CALLERS; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        right += result != NULL;
    }
    assert_int_equal(right, CALLERS);
}

static void works_inside_a_parallel_region(const test_env *env) {
#ifdef _OPENMP
    int wrong = 0;
    EXPECT_OK(iop_context_set_threads(env->ctx, 8));
#pragma omp parallel for num_threads(3) reduction(+ : wrong)
    for (int i = 0; i < 4; i++)
        wrong += !multiplies_ones(env->ctx);
    assert_int_equal(wrong, 0);
#else
    (void)env;
    skip();
#endif
}

static void contexts_pool_does_the_work(const test_env *env) {
    static test_pool pool;
    pool_start(&pool, 4);
    iop_context *ctx = context_like(env, (iop_context_options){.pool = &pool.pool});
    assert_true(multiplies_ones(ctx));
    assert_true(pool.most_tasks >= 4);
    iop_context_destroy(ctx);
    pool_stop(&pool);
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], REPORT_THREADS) == 0) {
        iop_host_info host = {.struct_size = sizeof host};
        return iop_host_get_info(&host) == IOP_OK ? (int)iop_min(host.default_threads, 255) : 0;
    }
    ADD_TEST(thread_count_takes_effect, ON_DEFAULT);
    ADD_TEST(callers_affinity_is_kept, ON_DEFAULT);
    ADD_TEST(child_can_call_after_fork, ON_DEFAULT);
    ADD_TEST(default_follows_the_affinity_mask, ON_DEFAULT);
    ADD_TEST(openmp_binding_keeps_the_default, ON_DEFAULT);
    ADD_TEST(bound_workers_keep_their_own_cpus, ON_DEFAULT);
    ADD_TEST(callers_can_share_a_context, ON_DEFAULT);
    ADD_TEST(works_inside_a_parallel_region, ON_DEFAULT);
    ADD_TEST(contexts_pool_does_the_work, ON_DEFAULT);
    return suite_run(argc, argv);
}
