/* Creating a communicator: names, room, privacy, and what is left afterwards. */
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/guarded.h"
#include "support/suite.h"
#include "traffic.h"

enum { NO_NAMESPACE = 77 };

static iop_status create(member *self) {
    return iop_comm_create(self->ctx, &self->options, &self->comm);
}

static void stay_away(member *self) {
    if (self->rank == self->variant) return;
    self->options.timeout = 0.1;
    EXPECT_REFUSED(create(self), IOP_ERR_TIMEOUT, self->variant ? "rank 1 did not come" : "rank 0 did not come",
                   "0.1 s");
    assert_null(self->comm);
}

/* Rank 2 times out first. Only the leader's rolls can have told it who is missing. */
static void stay_away_from_three(member *self) {
    if (self->rank == 1) return;
    if (self->rank == 2) self->options.timeout = 1;
    EXPECT_REFUSED(create(self), IOP_ERR_TIMEOUT, "rank 1 did not come");
}

static void a_rank_that_never_starts_is_named(const test_env *env) {
    (void)env;
    RUN_JOB(stay_away, 2, .creates_itself = true, .variant = 0);
    RUN_JOB(stay_away, 2, .creates_itself = true, .variant = 1);
    RUN_JOB(stay_away_from_three, 3, .creates_itself = true);
}

static void differ(member *self) {
    static const char *const causes[] = {"rank 1 of", "buffer_bytes is 8192 on rank 1", "two processes are rank 0"};
    if (self->rank == 1 && self->variant == 0) self->options.ranks = 3;
    if (self->rank == 1 && self->variant == 1) self->options.buffer_bytes = 2 * SMALLEST_BUFFER;
    if (self->rank == 1 && self->variant == 2) self->options.rank = 0;
    EXPECT_REFUSED(create(self), IOP_ERR_INVALID, causes[self->variant]);
}

/* The last is what two jobs that start under one name look like. */
static void options_that_differ_fail_on_all(const test_env *env) {
    (void)env;
    for (int64_t variant = 0; variant < 3; variant++)
        RUN_JOB(differ, 2, .creates_itself = true, .variant = variant);
}

/* Two jobs, each with its own traffic: first under two names at once, then one after the other under one name. */
static void be_two_jobs(member *self) {
    const int32_t which = self->rank / 2;
    char name[IOP_COMM_NAME_SIZE];
    (void)snprintf(name, sizeof name, "%s/%d", self->options.name, self->variant ? 0 : which);
    iop_comm_options options = self->options;
    options.name = name;
    options.rank = self->rank % 2;
    options.ranks = 2;
    iop_comm *own = NULL;
    if (self->variant && which == 1) EXPECT_OK(iop_comm_barrier(self->comm));
    EXPECT_OK(iop_comm_create(self->ctx, &options, &own));
    if (self->variant && which == 0) EXPECT_OK(iop_comm_barrier(self->comm));
    run_traffic(self->ctx, own, (traffic_plan){(uint64_t)which, 100, 500});
    iop_comm_destroy(own);
}

static void two_jobs_never_meet(const test_env *env) {
    (void)env;
    RUN_JOB(be_two_jobs, 4, .variant = 0);
    RUN_JOB(be_two_jobs, 4, .variant = 1);
    char first[IOP_COMM_NAME_SIZE], second[IOP_COMM_NAME_SIZE];
    EXPECT_OK(iop_comm_unique_name(first));
    EXPECT_OK(iop_comm_unique_name(second));
    assert_string_not_equal(first, second);
}

/* Gives the number of open descriptors, and the status of the last that is a file without a name. */
static int count_descriptors(struct stat *unnamed) {
    DIR *folder = opendir("/proc/self/fd");
    EXPECT(folder, "cannot list the descriptors");
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder)); count++) {
        struct stat found;
        if (fstatat(dirfd(folder), entry->d_name, &found, 0) == 0 && S_ISREG(found.st_mode) && found.st_nlink == 0)
            *unnamed = found;
    }
    closedir(folder);
    return count;
}

static void meet_again_and_again(member *self) {
    struct stat segment = {0};
    const int before = count_descriptors(&segment);
    for (int32_t i = 0; i < 20; i++) {
        EXPECT_OK(create(self));
        expect_working(self->comm);
        count_descriptors(&segment);
        assert_int_equal(segment.st_size, info_of(self->comm).shared_bytes);
        assert_int_equal(segment.st_mode & 0777, 0600);
        assert_true(segment.st_blocks * 512 >= segment.st_size);
        iop_comm_destroy(self->comm);
    }
    self->comm = NULL;
    assert_int_equal(count_descriptors(&segment), before);
}

static void segments_are_private_reserved_and_closed(const test_env *env) {
    (void)env;
    RUN_JOB(meet_again_and_again, 3, .creates_itself = true, .buffer_bytes = SMALLEST_BUFFER);
}

static void lack_a_folder(member *self) {
    self->options.folder = "/dev/null/shm";
    EXPECT_REFUSED(create(self), IOP_ERR_NO_MEMORY, "/dev/null/shm", "Not a directory");
    self->options.folder = NULL;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20});
    EXPECT_REFUSED(create(self), IOP_ERR_NO_MEMORY, "cannot reserve", "File too large");
}

static void a_missing_folder_or_a_file_limit_is_an_error(const test_env *env) {
    (void)env;
    RUN_JOB(lack_a_folder, 2, .creates_itself = true);
}

static uint64_t bytes_in_use(void) {
    struct statvfs usage;
    const char *folder = getenv("IOP_SHM_FOLDER");
    EXPECT(folder && statvfs(folder, &usage) == 0, "cannot read the file system's size");
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize;
}

static void find_no_room(member *self) {
    EXPECT_REFUSED(create(self), IOP_ERR_NO_MEMORY, "cannot reserve 4", "bytes in /tmp/", "for 4 ranks",
                   "No space left");
}

/* A message of four times the file system's size takes no more room than an empty one. */
static void sum_and_die(member *self) {
    float *values = zeroed(3 << 20, sizeof *values);
    EXPECT_OK(sum_floats(self->comm, values, 3 << 20));
    assert_int_equal(bytes_in_use(), info_of(self->comm).shared_bytes);
    EXPECT_OK(iop_comm_barrier(self->comm));
    (void)raise(SIGKILL);
}

static bool write_text(const char *path, const char *format, unsigned id) {
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    return file >= 0 && dprintf(file, format, id) > 0 && close(file) == 0;
}

/* A file system of 3 MiB that only this process and its children see. */
static bool mount_small(const char *folder) {
    const unsigned user = geteuid(), group = getegid();
    const bool apart =
        unshare(CLONE_NEWNS) == 0 ||
        (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/setgroups", "deny", 0) &&
         write_text("/proc/self/uid_map", "0 %u 1", user) && write_text("/proc/self/gid_map", "0 %u 1", group));
    return apart && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", folder, "tmpfs", 0, "size=3m") == 0;
}

static _Noreturn void live_in_small(const char *folder) {
    if (!mount_small(folder)) _exit(NO_NAMESPACE);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setenv("IOP_SHM_FOLDER", folder, 1);
    RUN_JOB(find_no_room, 4, .creates_itself = true);
    assert_int_equal(bytes_in_use(), 0);
    RUN_JOB(sum_and_die, 2, .killed = 3);
    assert_int_equal(bytes_in_use(), 0);
    _exit(EXIT_SUCCESS);
}

static void a_small_file_system_is_an_error_and_a_kill_leaves_nothing(const test_env *env) {
    (void)env;
    char folder[] = "/tmp/inferop-test-XXXXXX";
    EXPECT(mkdtemp(folder), "cannot make a folder");
    (void)fflush(NULL);
    const pid_t child = fork();
    if (child == 0) live_in_small(folder);
    int status = -1;
    waitpid(child, &status, 0);
    rmdir(folder);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NO_NAMESPACE) skip();
    assert_int_equal(status, 0);
}

int main(int argc, char **argv) {
    ADD_TEST(a_rank_that_never_starts_is_named, ON_DEFAULT);
    ADD_TEST(options_that_differ_fail_on_all, ON_DEFAULT);
    ADD_TEST(two_jobs_never_meet, ON_DEFAULT);
    ADD_TEST(segments_are_private_reserved_and_closed, ON_DEFAULT);
    ADD_TEST(a_missing_folder_or_a_file_limit_is_an_error, ON_DEFAULT);
    ADD_TEST(a_small_file_system_is_an_error_and_a_kill_leaves_nothing, ON_DEFAULT);
    return suite_run(argc, argv);
}
