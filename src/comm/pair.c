/* Send and receive: rounds of two ranks, through the two halves of the sender's outbox. */
#include "comm/pieces.h"

static iop_status transfer(iop_comm *comm, int32_t peer, const iop_message *message, bool sends) {
    comm->signature = (iop_signature){.call = sends ? IOP_CALL_SEND : IOP_CALL_RECEIVE,
                                      .dtype = message->tensor->dtype,
                                      .elements = message->elements};
    const int64_t half = comm->buffer_bytes / 2;
    int64_t done = 0;
    do {
        const int64_t bytes = iop_min(half, message->bytes - done), offset = done % comm->buffer_bytes;
        if (sends) iop_stage(comm, iop_outbox(comm) + offset, message->data + done, bytes);
        IOP_TRY(iop_offer_peer(comm, peer, offset, sends ? bytes : 0));
        if (!sends) iop_copy(comm, message->data + done, comm->received[peer], bytes);
        done += half;
    } while (done < message->bytes);
    /* The sender's next call fills the same outbox, so it must hear that the last piece has been read. */
    return comm->local & iop_only(peer) ? iop_offer_peer(comm, peer, 0, 0) : IOP_OK;
}

static iop_status check_and_transfer(iop_comm *comm, const iop_tensor *tensor, int32_t peer, int32_t reserved,
                                     const iop_exec *exec, bool sends) {
    IOP_REQUIRE(peer >= 0 && peer < comm->ranks && peer != comm->rank,
                "peer is %d, expected a rank below %d other than this one, %d", peer, comm->ranks, comm->rank);
    iop_message message;
    iop_status status = iop_read_exec(comm, exec);
    if (status == IOP_OK) status = iop_read_message(sends ? "x" : "out", tensor, IOP_ANY_TYPE, &message);
    if (status == IOP_OK && reserved) status = iop_fail(IOP_ERR_INVALID, "reserved is %d, expected 0", reserved);
    return status == IOP_OK ? transfer(comm, peer, &message, sends) : iop_refuse_peer(comm, peer, status);
}

iop_status iop_comm_send(iop_comm *comm, const iop_comm_send_args *args, const iop_exec *exec) {
    iop_comm_send_args a;
    IOP_TRY(iop_comm_enter("comm_send", comm));
    IOP_TRY(iop_struct_read("args", args, &a, sizeof a));
    return check_and_transfer(comm, &a.x, a.peer, a.reserved, exec, true);
}

iop_status iop_comm_receive(iop_comm *comm, const iop_comm_receive_args *args, const iop_exec *exec) {
    iop_comm_receive_args a;
    IOP_TRY(iop_comm_enter("comm_receive", comm));
    IOP_TRY(iop_struct_read("args", args, &a, sizeof a));
    return check_and_transfer(comm, &a.out, a.peer, a.reserved, exec, false);
}
