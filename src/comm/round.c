#include "comm/round.h"

#include <string.h>

#include "comm/wait.h"

_Static_assert(sizeof(iop_signature) <= IOP_LINE, "a mailbox has one line for the signature");

typedef struct exchange {
    iop_lane lane;
    iop_ranks peers;
    uint32_t round;
    int64_t start; /* of the offers, behind a region's control */
    int64_t stride;
    const int64_t *each; /* the bytes for each rank; if NULL, `same` */
    int64_t same;
} exchange;

static const char *const call_names[] = {"nothing",    "comm_create",    "comm_split", "barrier",
                                         "all_reduce", "reduce_scatter", "all_gather", "all_to_all",
                                         "broadcast",  "send",           "receive",    "merge_attention"};

static int64_t outbox_start(const iop_comm *comm) {
    return (comm->rounds & 1) * comm->buffer_bytes;
}

static char *buffers_of(const iop_comm *comm, int32_t rank) {
    return (char *)(comm->controls[rank] + 1);
}

char *iop_outbox(const iop_comm *comm) {
    return buffers_of(comm, comm->rank) + outbox_start(comm);
}

static const char *offer(const iop_comm *comm, const exchange *e, int32_t from, int32_t to) {
    return buffers_of(comm, from) + e->start + to * e->stride;
}

static iop_post *post_of(const iop_comm *comm, const exchange *e, int32_t from, int32_t to) {
    iop_control *control = comm->controls[from];
    return &(e->lane == IOP_LANE_ALL ? control->to_all : control->to_peer[to])[e->round & 1];
}

static iop_status swap_with_other_hosts(iop_comm *comm, const exchange *e, iop_ranks remote, double *started) {
    iop_link *link = comm->link;
    IOP_FOR_EACH_RANK(peer, remote) {
        const int64_t bytes = e->each ? e->each[peer] : e->same;
        char *mailbox = link->outgoing + peer * link->mailbox_bytes;
        memcpy(mailbox, &comm->signature, sizeof comm->signature);
        memcpy(mailbox + IOP_LINE, offer(comm, e, comm->rank, peer), (size_t)bytes);
        const iop_status status = comm->transport->swap(link, peer, e->lane, IOP_LINE + bytes);
        if (status != IOP_OK) return iop_give_up(comm, status);
    }
    IOP_TRY(iop_await_link(comm, started));
    IOP_FOR_EACH_RANK(peer, remote) {
        const char *mailbox = link->incoming + peer * link->mailbox_bytes;
        memcpy(&comm->theirs[peer], mailbox, sizeof comm->signature);
        comm->received[peer] = mailbox + IOP_LINE;
    }
    return IOP_OK;
}

static iop_status run_round(iop_comm *comm, const exchange *e) {
    const iop_ranks local = e->peers & comm->local, remote = e->peers & ~comm->local;
    double started = 0;
    if (local) {
        iop_post *own = post_of(comm, e, comm->rank, iop_lowest(local));
        own->signature = comm->signature;
        iop_publish(comm, own, e->round);
    }
    if (remote) IOP_TRY(swap_with_other_hosts(comm, e, remote, &started));
    IOP_FOR_EACH_RANK(peer, local) {
        iop_post *post = post_of(comm, e, peer, comm->rank);
        IOP_TRY(iop_await_post(comm, peer, post, e->round, &started));
        comm->theirs[peer] = post->signature;
        comm->received[peer] = offer(comm, e, peer, comm->rank);
    }
    comm->theirs[comm->rank] = comm->signature;
    comm->received[comm->rank] = offer(comm, e, comm->rank, comm->rank);
    return IOP_OK;
}

static int32_t counterpart(int32_t call) {
    return call == IOP_CALL_SEND ? IOP_CALL_RECEIVE : call == IOP_CALL_RECEIVE ? IOP_CALL_SEND : call;
}

static iop_status check_agreement(const iop_comm *comm, int32_t peer) {
    const iop_signature *ours = &comm->signature, *theirs = &comm->theirs[peer];
    IOP_REQUIRE(theirs->call != IOP_CALL_REFUSED, "the call failed on rank %d, whose own error says why", peer);
    IOP_REQUIRE(theirs->call == counterpart(ours->call), "rank %d called %s, but rank %d called %s", peer,
                call_names[theirs->call], comm->rank, call_names[ours->call]);
    IOP_REQUIRE(theirs->dtype == ours->dtype, "the type is %s on rank %d, but %s on rank %d",
                iop_dtype_name(theirs->dtype), peer, iop_dtype_name(ours->dtype), comm->rank);
    IOP_REQUIRE(theirs->elements == ours->elements, "%s is %" PRId64 " on rank %d, but %" PRId64 " on rank %d",
                ours->call == IOP_CALL_CREATE ? "buffer_bytes" : "the number of elements", theirs->elements, peer,
                ours->elements, comm->rank);
    if (theirs->detail == ours->detail) return IOP_OK;
    IOP_REQUIRE(ours->call != IOP_CALL_BROADCAST, "root is %d on rank %d, but %d on rank %d", (int32_t)theirs->detail,
                peer, (int32_t)ours->detail, comm->rank);
    return iop_fail(IOP_ERR_INVALID, "the shapes or counts on rank %d differ from those on rank %d", peer, comm->rank);
}

static iop_status run_and_compare(iop_comm *comm, const exchange *e) {
    IOP_TRY(run_round(comm, e));
    if (comm->signature.call == IOP_CALL_REFUSED) return IOP_OK;
    IOP_FOR_EACH_RANK(peer, e->peers) {
        IOP_TRY(check_agreement(comm, peer));
    }
    return IOP_OK;
}

static iop_status run_with_all(iop_comm *comm, exchange e) {
    e.lane = IOP_LANE_ALL;
    e.peers = iop_others(comm);
    e.start = outbox_start(comm);
    e.round = ++comm->rounds;
    return run_and_compare(comm, &e);
}

iop_status iop_offer_all(iop_comm *comm, int64_t bytes) {
    return run_with_all(comm, (exchange){.same = bytes});
}

iop_status iop_offer_each(iop_comm *comm, int64_t stride, const int64_t *bytes) {
    return run_with_all(comm, (exchange){.stride = stride, .each = bytes});
}

/* Neither rank can complete a round of all without the other, so both outboxes are at the same turn. */
iop_status iop_offer_peer(iop_comm *comm, int32_t peer, int64_t offset, int64_t bytes) {
    const exchange e = {.lane = IOP_LANE_PAIR,
                        .peers = iop_only(peer),
                        .round = ++comm->rounds_with[peer],
                        .start = outbox_start(comm) + offset,
                        .same = bytes};
    return run_and_compare(comm, &e);
}

iop_status iop_refuse(iop_comm *comm, iop_status status) {
    comm->signature = (iop_signature){.call = IOP_CALL_REFUSED};
    IOP_TRY(iop_offer_all(comm, 0));
    return status;
}

iop_status iop_refuse_peer(iop_comm *comm, int32_t peer, iop_status status) {
    comm->signature = (iop_signature){.call = IOP_CALL_REFUSED};
    IOP_TRY(iop_offer_peer(comm, peer, 0, 0));
    return status;
}
