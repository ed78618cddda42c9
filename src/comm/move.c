/* The collectives that only move bytes. */
#include "comm/pieces.h"

iop_status iop_comm_barrier(iop_comm *comm) {
    IOP_TRY(iop_comm_enter("comm_barrier", comm));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, NULL));
    comm->signature = (iop_signature){.call = IOP_CALL_BARRIER};
    return iop_offer_all(comm, 0);
}

static iop_status gather(iop_comm *comm, const char *own, char *out, const iop_parts *parts) {
    const int64_t step = comm->buffer_bytes;
    int64_t done = 0;
    do {
        const int64_t bytes = iop_piece_size(parts, comm->rank, done, step);
        if (bytes && comm->ranks > 1) iop_stage(comm, iop_outbox(comm), own + done, bytes);
        IOP_TRY(iop_offer_all(comm, bytes));
        if (bytes) iop_copy(comm, out + parts->starts[comm->rank] + done, own + done, bytes);
        iop_take_parts(comm, out, parts, done, step);
        done += step;
    } while (done < parts->longest);
    return IOP_OK;
}

iop_status iop_comm_all_gather(iop_comm *comm, const iop_comm_all_gather_args *args, const iop_exec *exec) {
    iop_comm_all_gather_args a;
    iop_message x, out;
    iop_parts parts;
    IOP_TRY(iop_comm_enter("comm_all_gather", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, exec));
    IOP_TRY_OR_REFUSE(comm, iop_read_message("x", &a.x, IOP_ANY_TYPE, &x));
    IOP_TRY_OR_REFUSE(comm, iop_read_message("out", &a.out, IOP_ANY_TYPE, &out));
    IOP_TRY_OR_REFUSE(comm, iop_read_own_part(comm, a.counts, &out, &x, &parts));
    comm->signature = (iop_signature){IOP_CALL_ALL_GATHER, a.out.dtype, out.elements, .detail = parts.digest};
    return gather(comm, x.data, out.data, &parts);
}

static iop_status read_broadcast(const iop_comm *comm, const iop_comm_broadcast_args *a, iop_message *x,
                                 iop_message *out) {
    IOP_REQUIRE(a->reserved == 0, "reserved is %d, expected 0", a->reserved);
    IOP_REQUIRE(a->root >= 0 && a->root < comm->ranks, "root is %d, expected 0 to %d", a->root, comm->ranks - 1);
    IOP_TRY(iop_read_message("out", &a->out, IOP_ANY_TYPE, out));
    *x = *out;
    if (!iop_present(&a->x)) return iop_check_absent("x", &a->x);
    if (comm->rank != a->root) return IOP_OK;
    IOP_TRY(iop_read_message("x", &a->x, IOP_ANY_TYPE, x));
    IOP_TRY(iop_check_alike(x, out, 0));
    return iop_check_in_place(x, out, 0);
}

iop_status iop_comm_broadcast(iop_comm *comm, const iop_comm_broadcast_args *args, const iop_exec *exec) {
    iop_comm_broadcast_args a;
    iop_message x, out;
    IOP_TRY(iop_comm_enter("comm_broadcast", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, exec));
    IOP_TRY_OR_REFUSE(comm, read_broadcast(comm, &a, &x, &out));
    iop_parts all_from_root = {.longest = out.bytes};
    for (int32_t rank = a.root; rank < comm->ranks; rank++)
        all_from_root.starts[rank + 1] = out.bytes;
    comm->signature = (iop_signature){IOP_CALL_BROADCAST, a.out.dtype, out.elements, .detail = (uint64_t)a.root};
    return gather(comm, x.data, out.data, &all_from_root);
}

typedef struct shuffle {
    iop_message x, out;
    iop_parts sent, wanted;
} shuffle;

static iop_status read_shuffle(const iop_comm *comm, const iop_comm_all_to_all_args *a, shuffle *s) {
    IOP_TRY(iop_read_message("x", &a->x, IOP_ANY_TYPE, &s->x));
    IOP_TRY(iop_read_message("out", &a->out, IOP_ANY_TYPE, &s->out));
    IOP_TRY(iop_check_alike(&s->out, &s->x, 1));
    IOP_TRY(iop_read_counts(comm, "send_counts", a->send_counts, &s->x, 0, iop_row_bytes(&s->x), &s->sent));
    IOP_TRY(iop_read_counts(comm, "receive_counts", a->receive_counts, &s->out, 0, iop_row_bytes(&s->out), &s->wanted));
    const bool equal = memcmp(s->sent.starts, s->wanted.starts, (size_t)(comm->ranks + 1) * sizeof(int64_t)) == 0;
    return equal ? iop_check_in_place(&s->out, &s->x, 0) : iop_check_apart(&s->out, &s->x);
}

static uint64_t digest_of_part(int32_t from, int32_t to, int64_t bytes) {
    return iop_digest(iop_digest(0, (uint64_t)from * IOP_COMM_MAX_RANKS + (uint64_t)to), (uint64_t)bytes);
}

/* No rank knows all the counts. But each part is added by its sender and subtracted by its receiver. */
static uint64_t balance_of(const iop_comm *comm, const shuffle *s) {
    uint64_t balance = 0;
    for (int32_t rank = 0; rank < comm->ranks; rank++) {
        balance += digest_of_part(comm->rank, rank, iop_part_size(&s->sent, rank)) -
                   digest_of_part(rank, comm->rank, iop_part_size(&s->wanted, rank));
    }
    return balance;
}

/* One more round, which shows everyone all the counts. */
static iop_status explain_imbalance(iop_comm *comm, const shuffle *s) {
    int64_t(*own)[2] = (void *)iop_outbox(comm);
    for (int32_t rank = 0; rank < comm->ranks; rank++) {
        own[rank][0] = iop_part_size(&s->sent, rank);
        own[rank][1] = iop_part_size(&s->wanted, rank);
    }
    IOP_TRY(iop_offer_all(comm, comm->ranks * (int64_t)sizeof *own));
    const int64_t element = iop_element_bytes(comm->signature.dtype);
    for (int32_t from = 0; from < comm->ranks; from++) {
        for (int32_t to = 0; to < comm->ranks; to++) {
            const int64_t sent = ((const int64_t *)(const void *)comm->received[from])[2 * to];
            const int64_t wanted = ((const int64_t *)(const void *)comm->received[to])[2 * from + 1];
            IOP_REQUIRE(sent == wanted, "rank %d sends %" PRId64 " elements to rank %d, which expects %" PRId64, from,
                        sent / element, to, wanted / element);
        }
    }
    return iop_fail(IOP_ERR_INVALID, "the ranks' counts do not match");
}

static iop_status run_shuffle(iop_comm *comm, const shuffle *s) {
    comm->signature = (iop_signature){IOP_CALL_ALL_TO_ALL, s->x.tensor->dtype, .longest = s->sent.longest,
                                      .balance = balance_of(comm, s)};
    const int64_t step = iop_share_bytes(comm);
    IOP_TRY(iop_offer_parts(comm, s->x.data, &s->sent, 0, step));
    int64_t longest = 0;
    uint64_t balance = 0;
    for (int32_t rank = 0; rank < comm->ranks; rank++) {
        longest = iop_max(longest, comm->theirs[rank].longest);
        balance += comm->theirs[rank].balance;
    }
    if (balance != 0) return explain_imbalance(comm, s);
    iop_take_parts(comm, s->out.data, &s->wanted, 0, step);
    for (int64_t done = step; done < longest; done += step) {
        IOP_TRY(iop_offer_parts(comm, s->x.data, &s->sent, done, step));
        iop_take_parts(comm, s->out.data, &s->wanted, done, step);
    }
    iop_copy(comm, s->out.data + s->wanted.starts[comm->rank], s->x.data + s->sent.starts[comm->rank],
             iop_part_size(&s->sent, comm->rank));
    return IOP_OK;
}

iop_status iop_comm_all_to_all(iop_comm *comm, const iop_comm_all_to_all_args *args, const iop_exec *exec) {
    iop_comm_all_to_all_args a;
    shuffle s;
    IOP_TRY(iop_comm_enter("comm_all_to_all", comm));
    IOP_TRY_OR_REFUSE(comm, iop_struct_read("args", args, &a, sizeof a));
    IOP_TRY_OR_REFUSE(comm, iop_read_exec(comm, exec));
    IOP_TRY_OR_REFUSE(comm, read_shuffle(comm, &a, &s));
    return run_shuffle(comm, &s);
}
