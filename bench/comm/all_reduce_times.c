/* Under mpirun, `all_reduce_times BYTES...` times our all-reduce and MPI's by turns, and prints a line of JSON for each
 * size, in place and not. MPI has no 16-bit floats, so it sums the same bytes as f32. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/tensor_access.h"
#include "inferop/comm.h"

enum { BATCHES = 9, MOST_CALLS = 1000, BATCH_BYTES = 32 << 20 };

typedef enum contender { OURS_F32, OURS_BF16, THEIRS, CONTENDERS } contender;

typedef struct trial {
    iop_comm *comm;
    int rank, ranks;
    char *x, *out;
    int64_t bytes;
} trial;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "all_reduce_times: %s\n", otherwise);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static void require_ok(iop_status status) {
    require(status == IOP_OK, iop_last_error());
}

static iop_tensor view(const trial *t, const char *data, contender who) {
    const int32_t dtype = who == OURS_BF16 ? IOP_BF16 : IOP_F32;
    return iop_tensor_1d(data, dtype, t->bytes / iop_element_bytes(dtype));
}

static void sum(const trial *t, contender who, int64_t calls) {
    const iop_comm_all_reduce_args args = {sizeof args, view(t, t->x, who), view(t, t->out, who)};
    for (int64_t call = 0; call < calls; call++) {
        if (who != THEIRS) {
            require_ok(iop_comm_all_reduce(t->comm, &args, NULL));
        } else {
            MPI_Allreduce(t->x == t->out ? MPI_IN_PLACE : t->x, t->out, (int)args.x.shape[0], MPI_FLOAT, MPI_SUM,
                          MPI_COMM_WORLD);
        }
    }
}

static void check_result(const trial *t, contender who) {
    const iop_tensor x = view(t, t->x, who), out = view(t, t->out, who);
    for (int64_t i = 0; i < x.shape[0]; i++)
        iop_set_float(&x, i, (float)(i % 3 + (t->rank == 0)));
    sum(t, who, 1);
    for (int64_t i = 0; i < out.shape[0]; i++)
        require(iop_float_at(&out, i) == (float)(i % 3 * t->ranks + 1), "a sum is wrong");
}

/* The seconds of one call on the slowest rank. Sums in place soon overflow, which costs nothing. */
static double time_batch(const trial *t, contender who) {
    const int64_t calls = iop_max(2, iop_min(MOST_CALLS, BATCH_BYTES / iop_max(1, t->bytes)));
    memset(t->x, 0x3c, (size_t)t->bytes);
    sum(t, who, 1);
    const double start = MPI_Wtime();
    sum(t, who, calls);
    double seconds = (MPI_Wtime() - start) / (double)calls;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(const trial *t) {
    double seconds[CONTENDERS][BATCHES];
    for (contender who = 0; who < CONTENDERS; who++)
        check_result(t, who);
    for (int batch = 0; batch < BATCHES; batch++) {
        for (contender who = 0; who < CONTENDERS; who++)
            seconds[who][batch] = time_batch(t, who);
    }
    for (contender who = 0; who < CONTENDERS; who++)
        qsort(seconds[who], BATCHES, sizeof(double), ascending);
    if (t->rank != 0) return;
    printf("{\"bytes\": %lld, \"in_place\": %s, \"f32\": %g, \"bf16\": %g, \"mpi\": %g}\n", (long long)t->bytes,
           t->x == t->out ? "true" : "false", seconds[OURS_F32][BATCHES / 2], seconds[OURS_BF16][BATCHES / 2],
           seconds[THEIRS][BATCHES / 2]);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    trial t = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t.ranks);
    iop_context *ctx = NULL;
    require_ok(iop_context_create(&(iop_context_options){sizeof(iop_context_options), "cpu", .threads = 1}, &ctx));
    require_ok(
        iop_comm_create(ctx, &(iop_comm_options){sizeof(iop_comm_options), .transport = IOP_TRANSPORT_MPI}, &t.comm));
    for (int i = 1; i < argc; i++) {
        char *end;
        t.bytes = strtoll(argv[i], &end, 10);
        require(!*end && t.bytes >= 0 && t.bytes <= INT32_MAX && t.bytes % 4 == 0,
                "a size is not a multiple of 4 bytes");
        const size_t room = (size_t)iop_round_up(t.bytes + 1, 4096);
        char *memory = aligned_alloc(4096, 2 * room);
        require(memory, "out of memory");
        t.x = t.out = memory;
        compare(&t);
        t.out = memory + room;
        compare(&t);
        free(memory);
    }
    iop_comm_destroy(t.comm);
    iop_context_destroy(ctx);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
