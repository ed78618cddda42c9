#include "pool.h"

#include "expect.h"

static void *work(void *user) {
    test_pool *p = user;
    const int32_t worker = atomic_fetch_add(&p->next_worker, 1);
    for (;;) {
        pthread_barrier_wait(&p->barrier);
        if (!p->run) return NULL;
        for (int64_t task = atomic_fetch_add(&p->next_task, 1); task < p->tasks;
             task = atomic_fetch_add(&p->next_task, 1))
            p->run(p->job, task, worker);
        pthread_barrier_wait(&p->barrier);
    }
}

static void run_on_workers(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    test_pool *p = user;
    p->most_tasks = iop_max(p->most_tasks, tasks);
    p->tasks = tasks;
    p->run = run;
    p->job = job;
    atomic_store(&p->next_task, 0);
    pthread_barrier_wait(&p->barrier);
    pthread_barrier_wait(&p->barrier);
}

static void run_in_reverse(void *user, int64_t tasks, iop_task_fn *run, void *job) {
    test_pool *p = user;
    p->most_tasks = iop_max(p->most_tasks, tasks);
    for (int64_t done = 0; done < tasks; done++)
        run(job, tasks - 1 - done, (int32_t)(p->pool.threads - 1 - done / 2 % p->pool.threads));
}

void pool_start_reversed(test_pool *p, int64_t threads) {
    *p = (test_pool){.pool = {sizeof p->pool, run_in_reverse, p, threads}};
}

void pool_start(test_pool *p, int64_t threads) {
    EXPECT(threads <= MAX_POOL_THREADS, "a pool has at most %d threads", MAX_POOL_THREADS);
    *p = (test_pool){.pool = {sizeof p->pool, run_on_workers, p, threads}, .started = true};
    assert_int_equal(pthread_barrier_init(&p->barrier, NULL, (unsigned)threads + 1), 0);
    for (int64_t i = 0; i < threads; i++)
        assert_int_equal(pthread_create(&p->threads[i], NULL, work, p), 0);
}

void pool_stop(test_pool *p) {
    if (!p->started) return;
    p->run = NULL;
    pthread_barrier_wait(&p->barrier);
    for (int64_t i = 0; i < p->pool.threads; i++)
        pthread_join(p->threads[i], NULL);
    pthread_barrier_destroy(&p->barrier);
}
