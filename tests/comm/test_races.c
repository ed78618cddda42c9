/* The protocol under ThreadSanitizer, which follows C11's rules and not the CPU's. It sees only threads, and knows
 * memory by its address. So the ranks are threads here, and all mappings of one file are made the same one. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "disagreements.h"
#include "support/suite.h"
#include "traffic.h"

enum { MOST_MAPPINGS = 1024, MOST_THREADS = 4 };

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap chooses these names */
void *__real_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset);
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset);
int __wrap_munmap(void *address, size_t size);

void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        ino_t inode;
        void *address;
    } mappings[MOST_MAPPINGS];
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) return __real_mmap(address, size, protection, flags, file, offset);
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < MOST_MAPPINGS && mappings[i].address && mappings[i].inode != status.st_ino)
        i++;
    EXPECT(i < MOST_MAPPINGS, "too many mappings");
    if (!mappings[i].address) mappings[i].address = __real_mmap(address, size, protection, flags, file, offset);
    mappings[i].inode = status.st_ino;
    pthread_mutex_unlock(&lock);
    return mappings[i].address;
}

int __wrap_munmap(void *address, size_t size) {
    (void)address, (void)size;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void *be_rank(void *argument) {
    member *self = argument;
    const traffic_plan plan = {(uint64_t)self->variant, 600, 1500};
    EXPECT_OK(iop_comm_create(self->ctx, &self->options, &self->comm));
    run_traffic(self->ctx, self->comm, plan);
    if (self->ranks == 3) expect_disagreements_refused(self->comm);
    if (self->ranks == 4) run_split_traffic(self->ctx, self->comm, plan);
    if (self->rank == 1) iop_comm_abort(self->comm);
    EXPECT_REFUSED(iop_comm_barrier(self->comm), IOP_ERR_PEER, "rank 1");
    iop_comm_destroy(self->comm);
    return NULL;
}

static void ranks_as_threads(const test_env *env) {
    (void)env;
    FOR_EACH_SEED(seed, 3) {
        const int32_t ranks = 2 + (int32_t)(seed % 3);
        char name[IOP_COMM_NAME_SIZE];
        EXPECT_OK(iop_comm_unique_name(name));
        member members[MOST_THREADS];
        pthread_t threads[MOST_THREADS];
        for (int32_t rank = 0; rank < ranks; rank++) {
            /* With four ranks, buffers this large let sums take two rounds. */
            const iop_comm_options options = {
                sizeof options,      name,         .buffer_bytes = SMALLEST_BUFFER * (ranks == 4 ? 4 : 1),
                .timeout = PATIENCE, .rank = rank, .ranks = ranks};
            members[rank] = (member){single_threaded_context("generic"), NULL, options, rank, ranks, (int64_t)seed};
        }
        for (int32_t rank = 0; rank < ranks; rank++)
            assert_int_equal(pthread_create(&threads[rank], NULL, be_rank, &members[rank]), 0);
        for (int32_t rank = 0; rank < ranks; rank++) {
            pthread_join(threads[rank], NULL);
            iop_context_destroy(members[rank].ctx);
        }
    }
}

int main(int argc, char **argv) {
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* cmocka cannot jump out of another thread */
    ADD_TEST(ranks_as_threads, ON_DEFAULT);
    return suite_run(argc, argv);
}
