/* One rank of a job under mpirun: `mpi_ranks SCENARIO HOSTS`. HOSTS has a letter for each rank, and ranks with the same
 * letter take themselves to be on one host. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "disagreements.h"
#include "traffic.h"

static const char *hosts;

static iop_status create(member *self) {
    const char host[] = {hosts[self->rank], '\0'};
    iop_comm_options options = self->options;
    options.host = host;
    return iop_comm_create(self->ctx, &options, &self->comm);
}

static void expect_layout(const member *self) {
    const iop_comm_info info = info_of(self->comm);
    int32_t before = 0, all = 0;
    for (int32_t rank = 0; rank < self->ranks; rank++) {
        all += hosts[rank] == hosts[self->rank];
        before += hosts[rank] == hosts[self->rank] && rank < self->rank;
    }
    assert_true(info.transport == IOP_TRANSPORT_MPI && info.rank == self->rank && info.ranks == self->ranks);
    assert_true(info.local_rank == before && info.local_ranks == all && (info.shared_bytes > 0) == (all > 1));
}

/* The caller's communicator, here a reversed one, and a message of its own that is under way meanwhile. */
static void adopt(member *self) {
    MPI_Comm reversed;
    MPI_Request request;
    int sent = 42, received = 0;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -self->rank, &reversed);
    const int own = self->ranks - 1 - self->rank;
    MPI_Isend(&sent, 1, MPI_INT, (own + 1) % self->ranks, 0, reversed, &request);
    self->options.mpi_comm = &reversed;
    EXPECT_OK(create(self));
    assert_int_equal(info_of(self->comm).rank, own);
    expect_working(self->comm);
    MPI_Recv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert_int_equal(received, 42);
    MPI_Comm_free(&reversed);
    expect_working(self->comm);
    iop_comm_destroy(self->comm);
    EXPECT_REFUSED(create(self), IOP_ERR_INVALID, "MPI_COMM_NULL");
    self->options.mpi_comm = NULL;
}

static void fail_to_create(member *self) {
    if (self->rank == 1) self->options.buffer_bytes *= 2;
    EXPECT_REFUSED(create(self), IOP_ERR_INVALID, "buffer_bytes is", "8192 on rank 1");
    self->options.buffer_bytes = SMALLEST_BUFFER;
    if (hosts[0] != hosts[1]) return;
    self->options.folder = "/dev/null/shm";
    const bool shares = hosts[self->rank] == hosts[0];
    EXPECT_REFUSED(create(self), shares ? IOP_ERR_NO_MEMORY : IOP_ERR_INVALID, shares ? "/dev/null/shm" : "rank 0");
    self->options.folder = NULL;
}

static void work(member *self) {
    adopt(self);
    fail_to_create(self);
    EXPECT_OK(create(self));
    expect_layout(self);
    run_traffic(self->ctx, self->comm, (traffic_plan){1, 400, 2000});
    run_split_traffic(self->ctx, self->comm, (traffic_plan){2, 200, 1000});
    if (self->ranks >= 3) expect_disagreements_refused(self->comm);
    iop_comm_destroy(self->comm);
    self->options.buffer_bytes = 0;
    EXPECT_OK(create(self));
    run_traffic(self->ctx, self->comm, (traffic_plan){3, 40, 100000});
}

/* Rank 1 waits elsewhere until all others have failed. Only rank 0 is impatient. */
static void stall(member *self) {
    EXPECT_OK(create(self));
    if (self->rank == 0) EXPECT_OK(iop_comm_set_timeout(self->comm, 1));
    if (self->rank != 1) EXPECT_REFUSED(iop_comm_barrier(self->comm), IOP_ERR_TIMEOUT, "rank 1 did not arrive");
    MPI_Barrier(MPI_COMM_WORLD);
    iop_comm_destroy(self->comm);

    EXPECT_OK(create(self));
    if (self->rank == 1) iop_comm_abort(self->comm);
    EXPECT_REFUSED(iop_comm_barrier(self->comm), IOP_ERR_PEER, "rank 1 failed and gave up");
    MPI_Barrier(MPI_COMM_WORLD);
}

static void die(member *self) {
    EXPECT_OK(create(self));
    if (self->rank == 1) (void)raise(SIGKILL);
    EXPECT(iop_comm_barrier(self->comm) != IOP_OK, "a barrier passed without rank 1");
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    member self = {.ctx = single_threaded_context(NULL),
                   .options = {.struct_size = sizeof self.options,
                               .buffer_bytes = SMALLEST_BUFFER,
                               .timeout = PATIENCE,
                               .transport = IOP_TRANSPORT_MPI}};
    MPI_Comm_rank(MPI_COMM_WORLD, &self.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &self.ranks);
    EXPECT(argc == 3 && strlen(argv[2]) == (size_t)self.ranks, "usage: mpi_ranks work|stall|die HOSTS");
    hosts = argv[2];
    (strcmp(argv[1], "work") == 0 ? work : strcmp(argv[1], "stall") == 0 ? stall : die)(&self);
    iop_comm_destroy(self.comm);
    iop_context_destroy(self.ctx);
    MPI_Finalize();
    printf("rank %d passed\n", self.rank);
    return EXIT_SUCCESS;
}
