/* The inside of a communicator, for the files of this folder. */
#ifndef IOP_COMM_COMM_H
#define IOP_COMM_COMM_H

#include <limits.h>

#include "comm/ranks.h"
#include "comm/segment.h"
#include "comm/transport.h"
#include "error.h"
#include "sums.h"

/* Parts of a buffer start at multiples of a cache line. So does the data in a mailbox, behind the signature. */
#define IOP_LINE INT64_C(64)

struct iop_comm {
    iop_context *ctx;
    iop_sum_fn *sum;
    iop_stream_fn *stream; /* NULL unless outboxes are best filled past the caches */
    int32_t rank;
    int32_t ranks;
    int64_t buffer_bytes;
    double timeout;

    iop_ranks local; /* those that share the segment, with this one; the rest are reached through the link */
    iop_segment segment;
    iop_control *controls[IOP_COMM_MAX_RANKS]; /* of the local ranks */
    bool crowded;                              /* they outnumber their CPUs */
    const iop_transport_table *transport;
    iop_link *link; /* NULL without MPI */

    uint32_t rounds; /* so far, of all ranks together */
    uint32_t rounds_with[IOP_COMM_MAX_RANKS];
    uint32_t fault; /* as wait.c encodes it; 0 while the communicator works */

    /* Of the call in progress. */
    iop_call call;
    iop_thread_pool pool;
    iop_signature signature;
    iop_signature theirs[IOP_COMM_MAX_RANKS];
    const char *received[IOP_COMM_MAX_RANKS]; /* what each rank offered this one; valid until the next round */

    char folder[PATH_MAX];
};

static inline iop_ranks iop_everyone(const iop_comm *comm) {
    return iop_first_ranks(comm->ranks);
}

static inline iop_ranks iop_others(const iop_comm *comm) {
    return iop_everyone(comm) & ~iop_only(comm->rank);
}

/* Starts a public function. Fails if the communicator is NULL or broken. */
iop_status iop_comm_enter(const char *name, iop_comm *comm);

#endif
