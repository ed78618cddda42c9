#include "comm/pieces.h"

#include "cpu/runner.h"

/* Threads divide a piece in blocks of this many bytes. */
#define BLOCK INT64_C(4096)

/* Below this, the fence behind streaming stores costs more than they save. */
#define LEAST_STREAMED_BYTES 4096

enum { TRIAL_BYTES = 32768, TRIAL_ROUNDS = 8, TRIALS = 2 };

typedef struct piece {
    const iop_comm *comm;
    const char *from;
    char *to;
    int64_t bytes;
} piece;

static void copy_blocks(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const piece *p = job;
    memcpy(p->to + first * BLOCK, p->from + first * BLOCK, (size_t)(iop_min(end * BLOCK, p->bytes) - first * BLOCK));
}

void iop_copy(const iop_comm *comm, void *to, const void *from, int64_t bytes) {
    if (bytes > 0 && to != from)
        iop_run_ranges(&comm->call, &(piece){comm, from, to, bytes}, copy_blocks, iop_ceil_div(bytes, BLOCK), BLOCK);
}

static void stream_blocks(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const piece *p = job;
    p->comm->stream(p->to + first * BLOCK, p->from + first * BLOCK, iop_min(end * BLOCK, p->bytes) - first * BLOCK);
}

void iop_stage(const iop_comm *comm, char *to, const void *from, int64_t bytes) {
    if (comm->stream && bytes >= LEAST_STREAMED_BYTES)
        iop_run_ranges(&comm->call, &(piece){comm, from, to, bytes}, stream_blocks, iop_ceil_div(bytes, BLOCK), BLOCK);
    else
        iop_copy(comm, to, from, bytes);
}

/* Passes a message to the rank opposite, over and over. The first rounds still meet the other way's cache lines. */
static iop_status time_rounds(iop_comm *comm, double *fastest) {
    char message[TRIAL_BYTES] = {0};
    for (int32_t round = 0; round < TRIAL_ROUNDS; round += 2) {
        const double start = iop_now();
        for (int32_t turn = 0; turn < 2; turn++) {
            iop_stage(comm, iop_outbox(comm), message, sizeof message);
            IOP_TRY(iop_offer_all(comm, sizeof message));
            iop_copy(comm, message, comm->received[(comm->rank + comm->ranks / 2) % comm->ranks], sizeof message);
        }
        if (round > 0) *fastest = fmin(*fastest, iop_now() - start);
    }
    return IOP_OK;
}

/* Cores that share a cache hand data over fastest in it. Between those that do not, a line's trip through memory can
 * beat taking it from the reader's cache and back. Virtual machines misreport their caches, so this tries both. */
iop_status iop_choose_staging(iop_comm *comm, iop_stream_fn *stream) {
    if (comm->ranks == 1 || comm->local != iop_everyone(comm) || comm->crowded || comm->buffer_bytes < TRIAL_BYTES)
        return IOP_OK;
    double fastest[2] = {INFINITY, INFINITY};
    comm->call = (iop_call){.struct_size = sizeof comm->call, .threads = 1};
    comm->signature = (iop_signature){.call = IOP_CALL_BARRIER};
    for (int32_t trial = 0; trial < 2 * TRIALS; trial++) {
        comm->stream = trial % 2 ? stream : NULL;
        IOP_TRY(time_rounds(comm, &fastest[trial % 2]));
    }
    comm->stream = fastest[1] < fastest[0] ? stream : NULL;
    return IOP_OK;
}

static void add_blocks(const iop_call *call, const void *job, int64_t first, int64_t end, int32_t worker) {
    (void)call, (void)worker;
    const piece *p = job;
    const iop_comm *comm = p->comm;
    const void *terms[IOP_COMM_MAX_RANKS];
    for (int32_t rank = 0; rank < comm->ranks; rank++)
        terms[rank] = (rank == comm->rank ? p->from : comm->received[rank]) + first * BLOCK;
    const int32_t dtype = comm->signature.dtype;
    const int64_t bytes = iop_min(end * BLOCK, p->bytes) - first * BLOCK;
    comm->sum(dtype, bytes / iop_element_bytes(dtype), terms, comm->ranks, p->to + first * BLOCK);
}

void iop_add_received(iop_comm *comm, const char *own, char *out, int64_t bytes) {
    if (bytes > 0) {
        iop_run_ranges(&comm->call, &(piece){comm, own, out, bytes}, add_blocks, iop_ceil_div(bytes, BLOCK),
                       BLOCK * comm->ranks);
    }
}

iop_status iop_offer_parts(iop_comm *comm, const char *data, const iop_parts *parts, int64_t done, int64_t step) {
    int64_t bytes[IOP_COMM_MAX_RANKS];
    IOP_FOR_EACH_RANK(rank, iop_others(comm)) {
        bytes[rank] = iop_piece_size(parts, rank, done, step);
        if (bytes[rank])
            iop_stage(comm, iop_outbox(comm) + rank * step, data + parts->starts[rank] + done, bytes[rank]);
    }
    return iop_offer_each(comm, step, bytes);
}

/* Each rank starts behind itself, so that they do not all read from one NUMA node at once. */
void iop_take_parts(const iop_comm *comm, char *data, const iop_parts *parts, int64_t done, int64_t step) {
    for (int32_t i = 1; i < comm->ranks; i++) {
        const int32_t rank = (comm->rank + i) % comm->ranks;
        const int64_t bytes = iop_piece_size(parts, rank, done, step);
        if (bytes) iop_copy(comm, data + parts->starts[rank] + done, comm->received[rank], bytes);
    }
}
