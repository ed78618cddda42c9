/* Every collective is a series of rounds. In a round each rank fills its outbox, publishes it with its signature of the
 * call, and waits until all others have. It then reads their outboxes: in place on its own host, and as copies that
 * the link brought otherwise.
 *
 * A rank's two buffers are the outbox by turns. Nothing closes a round: a rank that has published round n has finished
 * reading round n - 1, so whoever completes round n may fill that buffer again. */
#ifndef IOP_COMM_ROUND_H
#define IOP_COMM_ROUND_H

#include "comm/comm.h"

typedef enum iop_call_kind {
    IOP_CALL_REFUSED, /* the rank joins only to say that it has failed */
    IOP_CALL_CREATE,
    IOP_CALL_SPLIT,
    IOP_CALL_BARRIER,
    IOP_CALL_ALL_REDUCE,
    IOP_CALL_REDUCE_SCATTER,
    IOP_CALL_ALL_GATHER,
    IOP_CALL_ALL_TO_ALL,
    IOP_CALL_BROADCAST,
    IOP_CALL_SEND,
    IOP_CALL_RECEIVE,
    IOP_CALL_MERGE_ATTENTION
} iop_call_kind;

/* For the next round. */
char *iop_outbox(const iop_comm *comm);

/* The most that an outbox can hold for each rank. */
static inline int64_t iop_share_bytes(const iop_comm *comm) {
    return comm->buffer_bytes / comm->ranks / IOP_LINE * IOP_LINE;
}

/* These send comm->signature, and fill in comm->theirs and comm->received. If the signatures differ, they return
 * IOP_ERR_INVALID on all ranks. The first offers everyone the start of the outbox; the second offers rank r the
 * `bytes[r]` from r * stride, with the same stride on all ranks. */
iop_status iop_offer_all(iop_comm *comm, int64_t bytes);
iop_status iop_offer_each(iop_comm *comm, int64_t stride, const int64_t *bytes);

/* A round of two ranks, which offers the bytes at `offset`, the same on both. The outboxes do not change turns. */
iop_status iop_offer_peer(iop_comm *comm, int32_t peer, int64_t offset, int64_t bytes);

/* Joins the call's first round only to fail it, so that no rank waits in vain or pairs up with a later call. Returns
 * `status`, unless that round fails in its own way. */
iop_status iop_refuse(iop_comm *comm, iop_status status);
iop_status iop_refuse_peer(iop_comm *comm, int32_t peer, iop_status status);

#define IOP_TRY_OR_REFUSE(comm, call)                                                                                  \
    do {                                                                                                               \
        const iop_status checked = (call);                                                                             \
        if (checked != IOP_OK) return iop_refuse(comm, checked);                                                       \
    } while (0)

#endif
