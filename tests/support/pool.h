/* A caller's thread pool, as an engine would bring one. */
#ifndef TEST_POOL_H
#define TEST_POOL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "inferop/context.h"

enum { MAX_POOL_THREADS = 64 };

typedef struct test_pool {
    iop_thread_pool pool; /* what the library is given */
    int64_t most_tasks;   /* in one parallel_for so far */

    pthread_t threads[MAX_POOL_THREADS];
    pthread_barrier_t barrier; /* the workers and the caller meet before and after each job */
    bool started;
    atomic_int next_worker;
    _Atomic(int64_t) next_task;
    int64_t tasks;
    iop_task_fn *run; /* NULL tells the workers to stop */
    void *job;
} test_pool;

void pool_start(test_pool *p, int64_t threads);

/* Claims that many threads, but runs the tasks on the caller's, last first, under changing worker numbers. */
void pool_start_reversed(test_pool *p, int64_t threads);

void pool_stop(test_pool *p);

#endif
